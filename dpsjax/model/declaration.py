"""The declaration of a model."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dpsjax.model.constraints import Constraint, refuse_broken, refuse_unsound
from dpsjax.model.parameter import Parameter
from dpsjax.model.unobserved import Hidden, Types
from evaluation.errors import InputError, refuse_repeats, suggestion

ModelFunction = Callable[[Any, Any], Any]

MOST_COMBINATIONS, MOST_VALUES = 10**18, 10_000_000  # only the reachable ones are solved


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
    `initial` is the state in which everyone starts, for people who are first seen later.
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
    types: Types = field(default_factory=Types)
    constraints: Sequence[Constraint] = ()
    initial: Mapping[str, int | str] | None = None

    def __post_init__(self) -> None:
        own = {x: y for name, each in self.hidden.items() for x, y in each.parameters(name).items()}
        object.__setattr__(self, "parameters", {**self.parameters, **own, **self.parameters})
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
        self._refuse_bad_start()
        refuse_repeats("choices", self.choices)
        refuse_repeats(
            "period, states and covariates", [self.period, *self.states, *self.covariates]
        )
        refuse_repeats("parameters", self.parameter_names)
        labels = {name: self.labels(name) for name in self.parameters}
        refuse_unsound(self.constraints, labels, {name: self.starts(name) for name in labels})

    def _refuse_bad_start(self) -> None:
        if self.initial is None:
            return
        seen = [name for name in self.states if name not in self.hidden]
        needed = [self.period, *seen] if self.stationary else seen
        for name, value in self.initial.items():
            if name in self.hidden:
                raise InputError(f"'{name}' is hidden, so give its start as Hidden(initial=...).")
            if name not in (self.period, *seen):
                hint = suggestion(name, seen)
                raise InputError(f"`initial` names '{name}', which is no state. {hint}")
            if not isinstance(value, str) and value not in self.grids.get(name, [value]):
                raise InputError(f"`initial` has {name} = {value}, which is off its grid.")
        if lacking := [name for name in needed if name not in self.initial]:
            raise InputError(f"`initial` needs a value, or a column, for {', '.join(lacking)}.")

    def _range_of(self, what: str, given: float | str) -> tuple[float, float]:
        if not isinstance(given, str):
            if np.ndim(given) or np.asarray(given).dtype.kind not in "biuf":
                raise InputError(
                    f"`{what}` must be one number or the name of a parameter, not a "
                    f"{type(given).__name__}. To estimate it or let it differ by type, declare a "
                    "Parameter with bounds. It cannot depend on states or covariates."
                )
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
        return self.types.count > 1 or bool(self.hidden)

    @property
    def hidden(self) -> dict[str, Hidden]:
        return {name: each for name, each in self.states.items() if isinstance(each, Hidden)}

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

    def by_label(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """With each name that differs by type spelled out. It has one value, or one for each."""
        found: dict[str, Any] = {}
        for name, value in given.items():
            if name not in self.parameters or not self.parameters[name].by_type:
                found[name] = value
                continue
            labels = self.labels(name)
            several = isinstance(value, Sequence) or np.ndim(value)
            values = list(value) if several else [value] * len(labels)
            if len(values) != len(labels):
                raise InputError(
                    f"'{name}' has {len(values)} values. Give one for all types, or {len(labels)}."
                )
            found.update(zip(labels, values, strict=True))
        return found

    def refuse_broken(self, params: Mapping[str, float]) -> None:
        """Values of every parameter, if they break the constraints."""
        refuse_broken(self.constraints, {x: self.labels(x) for x in self.parameters}, params)

    def in_order(self, params: Mapping[str, Any]) -> list[Any]:
        """The values of `{name: value}`, which must name every parameter and no other.

        The coefficients of first states, which the user never declared, are 0 unless given.
        """
        names = self.parameter_names
        params = dict.fromkeys(self._about_first_states(), 0.0) | self.by_label(params)
        for name in params.keys() - set(names):
            raise InputError(f"The model has no parameter '{name}'. {suggestion(name, names)}")
        if missing := [name for name in names if name not in params]:
            raise InputError(f"No value is given for {', '.join(missing)}.")
        return [params[name] for name in names]

    @property
    def share_columns(self) -> set[str]:
        """Those that the type shares read."""
        added = (x.removeprefix(f"{self.period}*") for x in self.types.added)
        return {*self.types.shares, *added}

    def with_first_states(self, of_types: Sequence[str], of_hidden: Sequence[str]) -> "Model":
        """With these terms in the type shares, and in hidden states' estimated starts."""
        old = self._about_first_states()
        hidden = {name: each.with_terms(of_hidden) for name, each in self.hidden.items()}
        types = replace(self.types, added=tuple(of_types))
        if types == self.types and all(x.terms == self.hidden[y].terms for y, x in hidden.items()):
            return self
        kept = {name: each for name, each in self.parameters.items() if name not in old}
        return replace(self, types=types, states={**self.states, **hidden}, parameters=kept)

    def for_parameters(self, names: Collection[str]) -> "Model":
        """With the terms of first states that these parameters, such as a fit's, have."""

        possible = {*self.variables, *self.covariates}
        possible |= {f"{self.period}*{name}" for name in self.covariates}

        def terms(*prefixes: str) -> list[str]:
            found = (x[len(y) : -1] for y in prefixes for x in names if x.startswith(y))
            return [x for x in dict.fromkeys(found) if re.sub(r"=-?\d+$", "", x) in possible]

        of_types = [x for x in terms("share[2:") if x not in self.types.shares]
        return self.with_first_states(of_types, terms(*(f"{name}[1:" for name in self.hidden)))

    def term(self, term: str, values: Mapping[str, Any]) -> Any:
        """A state or column; the periods since the first; an indicator, such as `place=2`; or the
        product of the periods and a covariate, such as `age*distance`."""
        if term in values:
            counted = term == self.period and self.periods is not None
            return values[term] - (self.grids[term][0] if counted else 0)
        if (covariate := term.removeprefix(f"{self.period}*")) != term:
            return self.term(self.period, values) * values[covariate]
        name, _, level = term.rpartition("=")
        return values[name] == int(level)

    def _about_first_states(self) -> list[str]:
        owners = [("share", range(2, self.types.count + 1), self.types.added)]
        owners += [(name, range(1, x.count), x.terms) for name, x in self.hidden.items()]
        return [f"{name}[{k}:{x}]" for name, levels, terms in owners for k in levels for x in terms]
