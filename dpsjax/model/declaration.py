"""What a user declares: a model, its parameters and its unobserved types."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpsjax.model.constraints import Constraint, refuse_unsound
from evaluation.errors import InputError, refuse_repeats, suggestion

ModelFunction = Callable[[Any, Any], Any]

MOST_COMBINATIONS, MOST_VALUES = 10**18, 10_000_000  # only the reachable ones are solved


@dataclass(frozen=True)
class Parameter:
    """One parameter, or with `by_type` one for each unobserved type.

    `scale` is the size of a change that matters, about one unit of utility; by default it is
    measured at the start. It sets the spread of random starts, and of a prior around `prior_mean`.
    An intercept's `term_means` are the mean terms of other parameters in its index: its prior is
    then on the index at those means, and does not depend on where a covariate has its zero.
    """

    start: float | Sequence[float] = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    scale: float | None = None
    prior_mean: float = 0.0
    term_means: Mapping[str, float] = field(default_factory=dict)
    by_type: bool = False
    fixed: bool = False


@dataclass(frozen=True)
class Types:
    """Unobserved types, whose shares are a multinomial logit in a constant and some columns."""

    count: int = 1
    shares: Sequence[str] = ()

    @property
    def terms(self) -> tuple[str, ...]:
        return ("const", *self.shares) if self.count > 1 else ()

    @property
    def parameter_names(self) -> list[str]:
        return [f"share[{k}:{term}]" for k in range(2, self.count + 1) for term in self.terms]


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A dynamic discrete choice model with logit shocks.

    Each function takes `(s, p)` for one person in one state. `s` has the period, states and
    covariates by name, and `s.tables`; `p` has the parameters by name.

    - `utility` returns `{choice: utility}`; minus infinity makes a choice unavailable.
    - `moves` returns `{choice: next}` or `{choice: [(probability, next), ...]}`, where `next`
      holds the states that change.
    - `terminal` returns the value of the state reached after the last period.
    - each of `outcomes` returns `{choice: distribution}`, for the choices under which it is seen.

    `periods=None` is an infinite horizon. `discount` and `shock_scale` may name parameters.
    """

    states: Mapping[str, Sequence[int]]
    choices: Sequence[str]
    periods: Sequence[int] | None
    parameters: Mapping[str, Parameter]
    utility: ModelFunction
    discount: float | str
    moves: ModelFunction | None = None
    terminal: ModelFunction | None = None
    outcomes: Mapping[str, ModelFunction] = field(default_factory=dict)
    shock_scale: float | str = 1.0
    period: str = "period"
    covariates: Sequence[str] = ()
    tables: Mapping[str, Any] = field(default_factory=dict)
    types: Types = Types()
    constraints: Sequence[Constraint] = ()

    def __post_init__(self) -> None:
        if self.stationary and (self.terminal or not self.states):
            raise InputError("With no horizon, a model needs a state, and has no `terminal`.")
        size = math.prod(map(len, self.grids.values()))
        if size > MOST_COMBINATIONS or max(map(len, self.grids.values())) > MOST_VALUES:
            raise InputError(
                f"The states and periods make {size:,} combinations. The limit is "
                f"{MOST_COMBINATIONS:.0e}, with at most {MOST_VALUES:,} values of each."
            )
        for name, grid in self.grids.items():
            values = np.asarray(grid)
            if values.dtype.kind not in "iu" or not values.size or (np.diff(values) <= 0).any():
                raise InputError(f"The values of '{name}' must be whole numbers, increasing.")
        if self.periods is not None and (np.diff(self.periods) != 1).any():
            raise InputError("Periods must be consecutive, such as range(6, 18).")
        if not self.parameters:
            raise InputError("A model needs at least one parameter.")
        if len(self.choices) < 2:
            raise InputError("A model needs at least two choices.")
        lowest, highest = self._range_of("discount", self.discount)
        if not 0 <= lowest <= highest <= 1 or (self.stationary and highest == 1):
            raise InputError(
                f"The discount factor is {self.discount}; it must lie in [0, 1], and below 1 with "
                "no horizon. A parameter needs such bounds."
            )
        if not self._range_of("shock_scale", self.shock_scale)[0] > 0:
            raise InputError(
                "shock_scale must be positive. A parameter needs such a `lower` bound."
            )
        if self.types.count < 1:
            raise InputError("A model needs at least one type.")
        if self.types.count > 1 and not any(p.by_type for p in self.parameters.values()):
            raise InputError("The types do not differ: give some parameter `by_type=True`.")
        refuse_repeats("choices", self.choices)
        refuse_repeats(
            "period, states and covariates", [self.period, *self.states, *self.covariates]
        )
        refuse_repeats("parameters", self.parameter_names)
        labels = {name: self.labels(name) for name in self.parameters}
        refuse_unsound(self.constraints, labels, {name: self.starts(name) for name in labels})

    def _range_of(self, what: str, given: float | str) -> tuple[float, float]:
        if not isinstance(given, str):
            return given, given
        if given not in self.parameters:
            raise InputError(
                f"`{what}` names no parameter '{given}'. {suggestion(given, self.parameters)}"
            )
        declared, starts = self.parameters[given], self.starts(given)
        return (starts.min(), starts.max()) if declared.fixed else (declared.lower, declared.upper)

    @property
    def stationary(self) -> bool:
        return self.periods is None

    @property
    def mixture(self) -> bool:
        """Whether people differ in ways that are never seen, which makes for many local maxima."""
        return self.types.count > 1

    @property
    def grids(self) -> dict[str, Sequence[int]]:
        """The period's values, if there is a horizon, and then the states'."""
        return {**({} if self.periods is None else {self.period: self.periods}), **self.states}

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.grids)

    @property
    def parameter_names(self) -> list[str]:
        """Every estimated quantity, in the order of the parameter vector."""
        own = [label for name in self.parameters for label in self.labels(name)]
        return own + self.types.parameter_names

    def labels(self, name: str) -> list[str]:
        if not self.parameters[name].by_type:
            return [name]
        return [f"{name}[{k}]" for k in range(1, self.types.count + 1)]

    def starts(self, name: str) -> np.ndarray:
        """A parameter's start for each of its labels."""
        start, count = np.atleast_1d(self.parameters[name].start), len(self.labels(name))
        if len(start) not in (1, count):
            raise InputError(f"Parameter '{name}' has {len(start)} starts; it needs {count}.")
        return np.broadcast_to(start, count).astype(float)

    def in_order(self, params: Mapping[str, Any]) -> list[Any]:
        """The values of `{name: value}`, which must name every parameter and no other."""
        names = self.parameter_names
        for name in params.keys() - set(names):
            raise InputError(f"The model has no parameter '{name}'. {suggestion(name, names)}")
        if missing := [name for name in names if name not in params]:
            raise InputError(f"No value is given for {', '.join(missing)}.")
        return [params[name] for name in names]
