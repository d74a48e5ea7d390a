"""Least squares for an experiment's effects, with absorbed strata and robust errors."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import orth

from evaluation import InputError
from evaluation.estimates import Estimate, Linear

Errors = Literal["hc1", "cr1", "cr2"]
FEW_CLUSTERS = 50  # below which CR1 errors are too small
VANISHED = 1e-7


class Regression(NamedTuple):
    effects: list[Estimate]
    residuals: np.ndarray
    residual_variance: float


@dataclass(frozen=True)
class Rows:
    """Each row's positive weight, and the codes of its stratum and any cluster."""

    weight: np.ndarray
    stratum: np.ndarray
    cluster: np.ndarray | None
    errors: Errors

    def where(self, kept: np.ndarray) -> "Rows":
        cluster = None if self.cluster is None else pd.factorize(self.cluster[kept])[0]
        stratum = pd.factorize(self.stratum[kept])[0]
        return replace(self, weight=self.weight[kept], stratum=stratum, cluster=cluster)

    def within_strata(self, values: np.ndarray) -> np.ndarray:
        """Columns less their strata's means. What only rounding leaves becomes zero."""
        shares = self.weight / np.bincount(self.stratum, self.weight)[self.stratum]
        values = values - values[:1]
        left = values - (_by(self.stratum, shares) @ values)[self.stratum]
        return left * (np.abs(left).max(axis=0) > 1e-12 * np.abs(values).max(axis=0))

    def regress(self, outcome: np.ndarray, arms: np.ndarray, controls: np.ndarray) -> Regression:
        root = np.sqrt(self.weight / self.weight.mean())[:, None]
        y, arms, controls = (
            root * self.within_strata(x) for x in (outcome[:, None], arms, controls)
        )
        basis, sizes = orth(_unit_length(controls), VANISHED), np.linalg.norm(arms, axis=0)
        y, arms = (x - basis @ (basis.T @ x) for x in (y[:, 0], arms))
        if not sizes.all() or (np.linalg.svd(arms / sizes, compute_uv=False) < VANISHED).any():
            raise InputError(
                "The treatment does not vary apart from the strata, the controls and any other "
                "arms. Is it constant, or is a copy of it among the controls?"
            )
        count = len(y)
        spare = count - (self.stratum.max() + 1) - basis.shape[1] - arms.shape[1]
        if spare < 1:
            raise InputError(f"The strata and controls leave no residual on {count:,} rows.")
        loadings = np.linalg.pinv(arms / sizes).T / sizes
        slopes = loadings.T @ y
        residuals = y - arms @ slopes
        freedom = np.full(len(slopes), float(spare))
        if self.cluster is None:
            influence = loadings * residuals[:, None] * np.sqrt(count / spare)
        else:
            clusters = self.cluster.max() + 1
            if clusters < 3:
                raise InputError(f"Clustered errors need at least 3 clusters, not {clusters}.")
            if self.errors == "cr2":
                strata = _by(self.stratum, root[:, 0]).T.toarray()
                whole = np.column_stack([_unit_length(strata), basis, orth(arms / sizes)])
                loadings, freedom = _bias_reduced(loadings, whole, self.cluster)
            else:
                loadings = loadings * np.sqrt(clusters / (clusters - 1) * (count - 1) / spare)
                freedom[:] = clusters - 1
            influence = _by(self.cluster, residuals) @ loadings
        effects = [
            Estimate.of(Linear(float(slope), each), float(degrees))
            for slope, each, degrees in zip(slopes, influence.T, freedom, strict=True)
        ]
        return Regression(effects, residuals / root[:, 0], float(residuals @ residuals / spare))


def _by(group: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    """Multiplied into columns, it sums them times `values` in each group."""
    return sparse.csr_array((values, (group, np.arange(len(group)))))


def _unit_length(columns: np.ndarray) -> np.ndarray:
    return columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)


def _bias_reduced(
    loadings: np.ndarray, basis: np.ndarray, cluster: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bell and McCaffrey's loadings, and Satterthwaite's degrees of freedom for each column."""
    adjusted, explained = loadings.copy(), []
    for rows in pd.Series(cluster).groupby(cluster).indices.values():
        directions, sizes, _ = np.linalg.svd(basis[rows], full_matrices=False)
        left = 1 - sizes**2
        stretch = np.where(left > 1e-9, np.maximum(left, 1e-9) ** -0.5, 0) - 1
        adjusted[rows] += (directions * stretch) @ (directions.T @ loadings[rows])
        explained.append(basis[rows].T @ adjusted[rows])
    own = (_by(cluster, np.ones(len(cluster))) @ adjusted**2).T
    parts = np.array(explained).transpose(2, 0, 1)
    covariances = [np.diag(x) - part @ part.T for x, part in zip(own, parts, strict=True)]
    return adjusted, np.array([np.trace(x) ** 2 / np.sum(x**2) for x in covariances])
