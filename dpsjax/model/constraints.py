"""Constraints that tie several parameters together."""

from collections.abc import Mapping, Sequence

import numpy as np


class Constraint:
    def __init__(self, *names: str) -> None:
        self.names = names


class SumToOne(Constraint):
    """These parameters are probabilities: none is negative, and they sum to 1."""


class Ordered(Constraint):
    """Each of these parameters is at least as large as the one before."""


def refuse_unsound(
    constraints: Sequence[Constraint],
    labels: Mapping[str, list[str]],
    starts: Mapping[str, np.ndarray],
) -> None:
    """`labels` and `starts` are by declared name, with one entry for each type if it differs."""
