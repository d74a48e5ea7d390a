"""A parameter's declaration."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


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
