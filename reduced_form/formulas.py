"""What a regressor learned, as steps of plain arithmetic that need no scikit-learn to apply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

Step = dict[str, Any]  # its "form", and that form's arguments
LEAF = -1
CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda x: x,
    "exp": np.exp,
    "logistic": expit,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
}


@dataclass(frozen=True)
class Formula:
    steps: list[Step]

    def predict(self, terms: np.ndarray) -> np.ndarray:
        for step in self.steps:
            terms = applied(step, terms)
        return terms[:, 0]


def applied(step: Step, X: np.ndarray) -> np.ndarray:
    arguments = {name: each for name, each in step.items() if name != "form"}
    return FORMS[step["form"]](X, **arguments)


def _linear(X: np.ndarray, slopes: np.ndarray, constants: np.ndarray, curve: str) -> np.ndarray:
    return CURVES[curve](X @ slopes + constants)


def _products(X: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return np.column_stack([np.prod(X[:, row > 0] ** row[row > 0], axis=1) for row in powers])


def _trees(X: np.ndarray, roots: np.ndarray, links: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The sum of the trees' leaves.

    A node's `links` are its column and its two children. Its number is its cut, or a leaf's value.
    """
    column, children = links[:, 0], links[:, 1:]
    if ((column != LEAF) & (children.min(axis=1) <= np.arange(len(links)))).any():
        raise ValueError("a tree leads back to an earlier node")
    total = np.zeros(len(X))
    for root in roots:
        node, rows = np.full(len(X), root), np.arange(len(X))
        while len(rows := rows[column[node[rows]] != LEAF]):
            at = node[rows]
            node[rows] = children[at, (X[rows, column[at]] > numbers[at]) * 1]
        total += numbers[node]
    return total[:, None]


FORMS: dict[str, Callable[..., np.ndarray]] = {
    "linear": _linear,
    "products": _products,
    "trees": _trees,
}
