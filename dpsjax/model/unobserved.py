"""What people know of themselves and we never see: their type, and hidden states."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dpsjax.model.constraints import ROUNDING
from dpsjax.model.parameter import Parameter
from evaluation.errors import InputError

LEAVING = 0.2  # the start for the chance that a hidden state changes


@dataclass(frozen=True)
class Types:
    """Unobserved types, whose shares are a multinomial logit in a constant and some columns.

    The state in which someone is first seen says something of their type. So where first states
    differ, they join the `shares`, unless those name a state or the period already, or
    `first_states` is false.
    """

    count: int = 1
    shares: Sequence[str] = ()
    first_states: bool = True
    added: tuple[str, ...] = field(default=(), repr=False)  # the terms that joined

    @property
    def terms(self) -> tuple[str, ...]:
        return ("const", *self.shares, *self.added) if self.count > 1 else ()

    @property
    def parameter_names(self) -> list[str]:
        return [f"share[{k}:{term}]" for k in range(2, self.count + 1) for term in self.terms]


@dataclass(frozen=True, eq=False)
class Hidden(Sequence[int]):
    """A Markov state with the values 0 to `count - 1`, which is in no column of the data.

    `transition` is a matrix with a row for each present value, or a function `(s, p)` that gives
    that matrix, or the probabilities of the next values, or either of those for each choice.
    `initial` is the probabilities of the first value, or a function `(s, p)` that gives them.
    Whichever is left out is estimated, with parameters such as `health[0->1]`, a probability, and
    `health[1:const]`, a coefficient of a multinomial logit.
    """

    count: int  # type: ignore[assignment]
    transition: Any = None
    initial: Any = None
    terms: tuple[str, ...] = field(default=(), repr=False)  # first states, in an estimated start

    def __post_init__(self) -> None:
        if not isinstance(self.count, int | np.integer) or self.count < 2:
            raise InputError(f"Hidden needs its number of values, 2 or more, not {self.count!r}.")
        for name, shape in ("transition", (self.count,) * 2), ("initial", (self.count,)):
            if (given := getattr(self, name)) is not None and not callable(given):
                object.__setattr__(self, name, _probabilities(name, given, shape))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: Any) -> Any:
        return range(self.count)[index]

    @property
    def key(self) -> tuple:
        """All that it adds to a model's compiled code, other than by its functions."""
        given = self.transition, self.initial
        forms = (x.tobytes() if isinstance(x, np.ndarray) else x is None for x in given)
        return self.count, self.terms, *forms

    def parameters(self, name: str) -> dict[str, Parameter]:
        found: dict[str, Parameter] = {}
        if self.transition is None:
            chance = Parameter(LEAVING / (self.count - 1), lower=0, upper=1, scale=LEAVING)
            found |= {f"{name}[{a}->{b}]": chance for a, b in itertools.permutations(self, 2)}
        if self.initial is None:
            found |= {f"{name}[{k}:const]": Parameter(scale=1) for k in self[1:]}
            found |= {f"{name}[{k}:{term}]": Parameter() for k in self[1:] for term in self.terms}
        return found

    def with_terms(self, terms: Sequence[str]) -> "Hidden":
        return replace(self, terms=tuple(terms) if self.initial is None else ())


def _probabilities(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        found = np.array(given, dtype=float)
    except (TypeError, ValueError):
        found = np.zeros(0)
    if found.shape != shape:
        raise InputError(
            f"A hidden state's `{name}` must be numbers in the shape {shape}, or a function (s, p)."
        )
    if not ((found >= 0).all() and np.allclose(found.sum(axis=-1), 1, rtol=0, atol=ROUNDING)):
        where = "Each row of a" if found.ndim > 1 else "A"
        raise InputError(f"{where} hidden state's `{name}` must be non-negative and sum to 1.")
    return found
