"""A model together with the steps that build it from data."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dpsjax.model.declaration import Model
from dpsjax.model.frozen import frozen
from evaluation.errors import InputError


class Declared(NamedTuple):
    specification: "Specification"  # with its first stages run
    frame: pd.DataFrame  # with the columns that they add
    model: Model


class Specification(ABC):
    """Stands wherever a `Model` does. Write `declare`; the rest is optional.

    Whatever `declare` estimates from the data, such as transition shares, is estimated again under
    other weights, for the standard errors and in every bootstrap draw. Put such numbers in the
    model's `tables`, and nothing compiles again.
    """

    TIMES_DRAWN = "times drawn"  # in a bootstrap draw, the column that counts each row

    default_prior: float | None = None
    fit_class: Any = None  # a subclass of `Fit`, with methods of its own
    has_first_stage = True  # as far as is known without running it
    _type_count: int | None = None
    _parameter_names: tuple[str, ...] | None = None  # which say what depends on first states

    @abstractmethod
    def declare(self, frame: pd.DataFrame, weights: np.ndarray) -> Model:
        """The model for these rows. `weights` count each row, and may be zero."""

    def first_stage(self, frame: pd.DataFrame, weights: np.ndarray) -> Self:
        """Estimates what `with_columns` needs, and returns the specification that knows it."""
        return self

    def with_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Any rows, with the columns that the first stage adds, such as a predicted wage."""
        return frame

    @property
    def added_columns(self) -> Mapping[str, Sequence[str]]:
        """The columns that decide each added covariate. Naming them makes draws far quicker."""
        return {}

    def influence(
        self, frame: pd.DataFrame, weights: np.ndarray, unit: np.ndarray, shift: np.ndarray
    ) -> tuple[Any, np.ndarray] | None:
        """How each sampled unit moves the first stage. Without this it is run again to find out.

        `unit` numbers each row's cluster or person, whose being sampled moves the row's weight by
        `shift`. Return a sparse `[unit, sum]` of what that adds to some sums, and `[sum, number]`,
        the slopes of the first stage's numbers. Units of other data may follow the sample's own.
        """
        return None

    def shifted(self, model: Model, change: np.ndarray) -> tuple[Self, Model]:
        """Both, with `change` added to the numbers that `influence` speaks of."""
        raise InputError(f"{type(self).__name__} has an `influence`, so it needs `shifted` too.")

    def for_people(self, frame: pd.DataFrame, weights: np.ndarray, person: str | None) -> Self:
        """With any defaults that depend on who is in the sample. Draws keep them."""
        return self

    def for_parameters(self, names: Collection[str]) -> Self:
        """To be solved at values of these, which may settle what the data otherwise would."""
        changed = copy.copy(self)
        changed._parameter_names = tuple(names)
        return changed

    def check(self, frame: pd.DataFrame, fixed: Collection[str]) -> None:  # noqa: B027
        """Raises `InputError` if these rows cannot identify the parameters that are not `fixed`."""

    def without_data(self) -> Model:
        """The model, where it needs no first stage."""
        raise InputError(f"{type(self).__name__} is built from data, so give those as `frame`.")

    def quantities(self, fit: Any) -> Mapping[str, float]:
        """Numbers to report at each maximum and in each draw, from a `Fit` that stands there."""
        return {}

    def quantity_errors(self, fit: Any) -> Mapping[str, float | None] | None:
        """Their standard errors. By default they come from numerical derivatives."""
        return None

    def warnings(self, fit: Any) -> list[str]:
        """Further reasons to distrust the `Fit`."""
        return []

    def with_types(self, count: int) -> Self:
        changed = copy.copy(self)
        changed._type_count = count
        return changed

    def state(self, model: Model) -> dict[str, Any] | None:
        """All that `from_state` needs, as JSON values and arrays, and none of the rows."""
        return None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> tuple[Self, Model]:
        raise InputError(f"{cls.__name__} has no `from_state`, so give its Model to Fit.load.")

    def declared_on(
        self, frame: pd.DataFrame, weights: np.ndarray, person: str | None = None
    ) -> Declared:
        found = self.unfrozen_on(frame, weights, person)
        return found._replace(frame=found.frame.copy(), model=frozen(found.model))

    def unfrozen_on(
        self, frame: pd.DataFrame, weights: np.ndarray, person: str | None = None
    ) -> Declared:
        """Runs every step, on a copy, since draws run side by side. It traces nothing."""
        fitted = copy.deepcopy(self).for_people(frame, weights, person).first_stage(frame, weights)
        frame = fitted.with_columns(frame)
        model = fitted.declare(frame, weights)
        if not isinstance(model, Model):
            raise InputError(f"{type(self).__name__}.declare must return a dpsjax.Model.")
        model = _with_types(model, self._type_count)
        if self._parameter_names is not None:
            model = model.for_parameters(self._parameter_names)
        return Declared(fitted, frame, model)


class AsDeclared(Specification):
    """A model that takes nothing from the data."""

    has_first_stage = False

    def __init__(self, model: Model | None) -> None:
        self._model = model and frozen(model)

    def __deepcopy__(self, _: Any) -> Self:
        return self  # it has no first stage to change it

    def declare(self, frame: pd.DataFrame, weights: np.ndarray) -> Model:
        return self.without_data()

    def without_data(self) -> Model:
        if self._model is None:
            raise InputError(
                "A file holds no code, so give the model: Fit.load(path, model=model)."
            )
        return self._model


def specification_of(model: Model | Specification) -> Specification:
    if not isinstance(model, Model | Specification):
        raise InputError(f"Give a dpsjax.Model or a Specification, not {type(model).__name__}.")
    return model if isinstance(model, Specification) else AsDeclared(model)


def _with_types(model: Model, count: int | None) -> Model:
    if count is None:
        return model
    parameters = dict(model.parameters)
    for name in (name for name, each in parameters.items() if each.by_type):
        old = model.starts(name)
        starts = np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(old)), old)
        parameters[name] = replace(parameters[name], start=starts.tolist())
    return replace(model, parameters=parameters, types=replace(model.types, count=count))
