"""Constraints that tie several parameters together."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evaluation.errors import InputError, suggestion

ROUNDING = 1e-9  # in a probability, as in one that is 1 less the others

Labels = Mapping[str, list[str]]  # by declared name, with one for each type if it differs


class Relation(NamedTuple):
    """A weighted sum of parameters that is at least `limit`, or exactly that."""

    weights: dict[str, float]
    limit: float
    exact: bool = False

    def holds(self, params: Mapping[str, float]) -> bool:
        terms = [weight * params[name] for name, weight in self.weights.items()]
        excess = sum(terms) - self.limit
        return (abs(excess) if self.exact else -excess) <= ROUNDING * max(map(abs, terms))


class Constraint(ABC):
    def __init__(self, *names: str) -> None:
        if not names or not all(isinstance(name, str) for name in names):
            kind = type(self).__name__
            raise InputError(f'{kind} takes the names of parameters, as in {kind}("a", "b").')
        self.names = names

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.names))})"

    def groups(self, labels: Labels) -> list[list[str]]:
        """The labels that it ties together: one group, or one within each type."""
        known = {**{x: [x] for each in labels.values() for x in each}, **labels}
        for name in self.names:
            if name not in known:
                raise InputError(f"{self} names no parameter '{name}'. {suggestion(name, known)}")
        columns = [known[name] for name in self.names]
        return [[each[k % len(each)] for each in columns] for k in range(max(map(len, columns)))]

    @abstractmethod
    def relations(self, group: list[str]) -> list[Relation]: ...


class SumToOne(Constraint):
    """These parameters are probabilities: none is negative, and they sum to 1.

    With names that differ by type, as in `SumToOne("stay", "leave")`, that holds within each type.
    """

    def groups(self, labels: Labels) -> list[list[str]]:
        groups = super().groups(labels)
        if len(self.names) < 2:
            raise InputError(f"{self} needs two or more parameters. Name the last probability too.")
        return groups

    def relations(self, group: list[str]) -> list[Relation]:
        total = Relation(dict.fromkeys(group, 1.0), 1.0, exact=True)
        return [total, *(Relation({name: 1.0}, 0.0) for name in group)]


class Ordered(Constraint):
    """Each of these parameters is at least as large as the one before.

    One name that differs by type, as in `Ordered("taste")`, orders the types. Several such names
    are ordered within each type.
    """

    def groups(self, labels: Labels) -> list[list[str]]:
        groups, name = super().groups(labels), self.names[0]
        if len(self.names) > 1:
            return groups
        if labels.get(name, [name]) == [name]:
            raise InputError(f"{self} needs two or more parameters, or one with `by_type=True`.")
        return [labels[name]]

    def relations(self, group: list[str]) -> list[Relation]:
        return [Relation({low: -1.0, high: 1.0}, 0.0) for low, high in itertools.pairwise(group)]


def refuse_broken(
    constraints: Sequence[Constraint],
    labels: Labels,
    params: Mapping[str, float],
    remedy: str = "Change them together.",
) -> None:
    """`params` has a value for every label."""
    for constraint in constraints:
        for group in constraint.groups(labels):
            if not all(relation.holds(params) for relation in constraint.relations(group)):
                values = ", ".join(f"{name} = {params[name]:.10g}" for name in group)
                raise InputError(f"The values {values} break {constraint}. {remedy}")


def refuse_unsound(
    constraints: Sequence[Constraint], labels: Labels, starts: Mapping[str, np.ndarray]
) -> None:
    """`starts` are by declared name, like `labels`."""
    if not isinstance(constraints, Sequence) or not all(
        isinstance(each, Constraint) for each in constraints
    ):
        raise InputError('`constraints` must be a list, such as [SumToOne("a", "b")].')
    for constraint in constraints:
        if any(len(set(group)) < len(group) for group in constraint.groups(labels)):
            raise InputError(f"{constraint} names a parameter twice.")
    values = {x: y for name in labels for x, y in zip(labels[name], starts[name], strict=True)}
    refuse_broken(constraints, labels, values, "Give those parameters starts that obey it.")
