"""The model confidence set of Hansen, Lunde and Nason (2011), from estimates and covariance."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from evaluation.errors import InputError

Statistic = Literal["range", "max"]
ROUNDING = 1e-13  # relative to the terms of a difference


@dataclass(frozen=True)
class ConfidenceSet:
    p_values: pd.Series  # in order of elimination, so the best rule is last
    level: float

    @property
    def included(self) -> list[str]:
        """The rules that cannot be told apart from the best, the best first."""
        return list(self.p_values.index[self.p_values > 1 - self.level][::-1])


def model_confidence_set(
    welfare: pd.Series,
    covariance: pd.DataFrame,
    statistic: Statistic = "range",
    *,
    level: float = 0.95,
    degrees_of_freedom: float | pd.DataFrame = np.inf,
    draws: int = 100_000,
    seed: int = 0,
) -> ConfidenceSet:
    """Higher welfare is better. `degrees_of_freedom` is one number, or one for each pair."""
    refuse_level(level)
    if statistic not in ("range", "max") or draws < 1:
        raise InputError('The statistic is "range" or "max", and draws must be positive.')
    names = welfare.index
    if not names.is_unique or not set(names) == set(covariance.index) == set(covariance.columns):
        raise InputError("The covariance must have one row and one column for each rule's name.")
    names = pd.Index(sorted(names, key=lambda name: (-welfare[name], str(name))))
    values, matrix = welfare[names].to_numpy(float), covariance.loc[names, names].to_numpy(float)
    if not (np.isfinite(values).all() and np.isfinite(matrix).all()):
        raise InputError("Welfare and its covariance must be finite numbers.")
    freedom = pd.DataFrame(degrees_of_freedom, index=names, columns=names).to_numpy(float)

    twin = _first_twins(values, matrix)
    rounds = list(_eliminations(values, matrix, freedom, list(np.unique(twin)), statistic))
    noise, found = _gaussian(matrix, draws, seed), np.ones(len(names))
    # From the last round back, the range only gains the pairs of that round's loser.
    null = np.zeros(draws)
    for loser, score, weights in reversed(rounds):
        if statistic == "range":
            null = np.maximum(
                null, np.abs(weights[weights[:, loser] != 0] @ noise).max(axis=0, initial=0)
            )
        else:
            null = (weights @ noise).max(axis=0)
        found[loser] = np.mean(null >= score)
    losers = [loser for loser, *_ in rounds]
    found[losers] = np.maximum.accumulate(found[losers])
    p_values = pd.Series(found[twin], names, name="p_value")
    return ConfidenceSet(p_values[::-1].sort_values(kind="stable"), level)


def refuse_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95, not {level}.")


def _eliminations(
    values: np.ndarray,
    matrix: np.ndarray,
    freedom: np.ndarray,
    left: list[int],
    statistic: Statistic,
) -> Iterator[tuple[int, float, np.ndarray]]:
    """Each round's loser and statistic, and its contrasts' weights over their errors."""
    while len(left) > 1:
        losers, against = _contrasts(left, len(values), statistic)
        gaps, errors = against @ values, _errors(against, matrix)
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.nan_to_num(gaps / errors, posinf=np.inf, neginf=-np.inf)
        # Each t becomes the normal score of equal rarity, which gives few clusters their tails.
        rivals = np.where(against > 0, freedom[losers], np.inf).min(axis=1)
        scores = np.where(np.isinf(rivals), t, -ndtri(stdtr(rivals, -t)))
        loser = losers[np.lexsort((t, scores))[-1]]
        yield loser, scores.max(), against / np.where(errors > 0, errors, np.inf)[:, None]
        left.remove(loser)


def _contrasts(left: list[int], count: int, statistic: Statistic) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate for elimination, and the weights that give how far it trails."""
    unit = np.eye(count)
    if statistic == "max":
        return np.array(left), unit[left].mean(axis=0) - unit[left]
    better, worse = np.array(list(itertools.combinations(left, 2))).T
    return worse, unit[better] - unit[worse]


def _errors(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    variance = np.sum(weights @ covariance * weights, axis=-1)
    noise = ROUNDING * (weights**2 @ np.diag(covariance))
    return np.sqrt(np.where(variance > noise, variance, 0))


def _first_twins(values: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """For each rule, the first that has the same welfare whatever the sample."""
    unit = np.eye(len(values))
    certain = _errors(unit[:, None] - unit, covariance) == 0
    return (certain & np.isclose(values[:, None], values, rtol=ROUNDING, atol=0)).argmax(axis=1)


def _gaussian(covariance: np.ndarray, draws: int, seed: int) -> np.ndarray:
    sizes, basis = np.linalg.eigh(covariance)
    asymmetry = np.abs(covariance - covariance.T).max()
    if max(-sizes.min(), asymmetry) > 1e-8 * np.abs(sizes).max():
        raise InputError("The covariance is not symmetric and positive semidefinite.")
    root = basis * np.sqrt(sizes.clip(0)) @ basis.T
    return root @ np.random.default_rng(seed).standard_normal((len(sizes), draws))
