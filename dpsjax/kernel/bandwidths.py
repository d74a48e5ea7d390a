"""The search for the bandwidths of least cross-validated error."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from dpsjax.kernel.criterion import Cells, Criterion

EXPLORED, GROWTH, MOST_CELLS = 2048, 4, 40_000
NARROWEST, WIDEST, SHARPEST = 1e-3, 1e7, 1e-12  # in deviations; and the least discrete bandwidth
FIRST_STEP, TYPICAL_CURVATURE = 0.25, 0.01


@dataclass(frozen=True)
class Scale:
    """The search's coordinates: log(1 + bandwidth ** -2) / 2 if continuous, else the bandwidth's
    share of its range. Both have a slope at the end where a regressor is smoothed away."""

    kinds: np.ndarray
    levels: np.ndarray

    @property
    def continuous(self) -> np.ndarray:
        return self.kinds == "c"

    @property
    def rivals(self) -> np.ndarray:
        return np.maximum(self.levels - 1, 1)

    @property
    def widest(self) -> np.ndarray:
        unordered = np.where(self.kinds == "u", self.rivals / (self.rivals + 1), 1)
        return np.where(self.continuous, np.inf, unordered)

    @property
    def bounds(self) -> np.ndarray:
        ends = np.log1p(np.array([WIDEST, NARROWEST]) ** -2) / 2
        return np.where(self.continuous[:, None], ends, [SHARPEST, 1])

    def bandwidths(self, point: np.ndarray) -> np.ndarray:
        return np.where(self.continuous, np.expm1(2 * point) ** -0.5, point * self.widest)

    def sharpness(self, bandwidths: np.ndarray) -> np.ndarray:
        discrete = np.clip(np.where(self.continuous, 0.5, bandwidths), 1e-300, None)
        rest = np.where(self.kinds == "u", (1 - discrete) * self.rivals, 1)
        return np.where(
            self.continuous, np.maximum(bandwidths, 1e-100) ** -2.0, np.log(rest / discrete)
        )

    def slope(self, point: np.ndarray) -> np.ndarray:
        """Of the sharpness."""
        kept = 1 - np.where(self.kinds == "u", point * self.widest, 0)
        return np.where(self.continuous, 2 * np.exp(2 * point), -1 / (point * kept))

    def narrowed(self, point: np.ndarray, growth: float) -> np.ndarray:
        """For a sample that is so many times larger, at the rate that theory gives."""
        factor = growth ** (2 / (4 + self.continuous.sum()))
        found = np.where(self.continuous, np.log1p(np.expm1(2 * point) * factor) / 2, point)
        return found.clip(*self.bounds.T)


def search(
    cells: Cells, scale: Scale, degree: int, starts: int, seed: int
) -> tuple[np.ndarray, float]:
    """Starts are compared on a draw of cells, and the best is followed into ever larger draws."""
    kinds, count = "".join(scale.kinds), len(cells.mean)
    sizes = [min(count, MOST_CELLS)]
    while sizes[0] > EXPLORED:
        sizes.insert(0, max(sizes[0] // GROWTH, EXPLORED))
    drawn = cells.some(sizes[0])
    objective = _Objective(Criterion(drawn, kinds, degree), scale)
    rule_of_thumb = scale.narrowed(np.where(scale.continuous, np.log(2) / 2, 0.5), sizes[0])
    ends = [
        objective.descend(x, 0.01 / sizes[0]) for x in _starts(rule_of_thumb, scale, starts, seed)
    ]
    point, value = min(ends, key=lambda end: end[1])
    if len(sizes) == 1:
        point, value = objective.descend(point, 1e-13)
        return scale.bandwidths(point), float(np.exp(value))
    for before, size in itertools.pairwise(sizes):
        curvature = objective.curvature(point)
        objective = _Objective(Criterion(cells.some(size), kinds, degree), scale)
        point, value = objective.descend(
            scale.narrowed(point, size / before), 0.3 / size, curvature
        )
    return scale.bandwidths(scale.narrowed(point, count / sizes[-1])), float(np.exp(value))


def _starts(middle: np.ndarray, scale: Scale, count: int, seed: int) -> list[np.ndarray]:
    """After the rule of thumb: each continuous regressor nearly smoothed away, then at random."""
    generator, found = np.random.default_rng(seed), [middle]
    found += [
        np.where(one, 0.01, middle) for one in np.eye(len(middle), dtype=bool)[scale.continuous]
    ]
    while len(found) < count:
        continuous = middle + generator.uniform(-1, 1, len(middle))
        drawn = np.where(scale.continuous, continuous, generator.random(len(middle)))
        found.append(drawn.clip(*scale.bounds.T))
    return found[:count]


@dataclass(frozen=True)
class _Objective:
    criterion: Criterion
    scale: Scale

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The error's logarithm, so that tolerances are relative."""
        error, gradient = self.criterion(self.scale.sharpness(self.scale.bandwidths(point)))
        error += 1e-30  # a perfect fit is possible
        return float(np.log(error)), np.nan_to_num(gradient * self.scale.slope(point) / error)

    def curvature(self, point: np.ndarray) -> np.ndarray:
        steps = np.where(point > 0.5, -0.05, 0.05)
        moved = np.array([self(point + step)[1] for step in np.diag(steps)])
        return np.maximum(np.abs((np.diag(moved) - self(point)[1]) / steps), 1e-4)

    def descend(
        self, start: np.ndarray, gain: float, curvature: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """Until about `gain` is left. With every bound given, the first step is Newton's.

        Without a curvature that step is kept short, lest it leap over the nearest valley.
        """
        evaluate, tolerance = functools.cache(lambda *point: self(np.array(point))), 2 * gain
        if curvature is None:
            steepest = max(
                np.abs(evaluate(*start.round(15))[1]).max() / FIRST_STEP, TYPICAL_CURVATURE
            )
            curvature, tolerance = (
                np.full(len(start), steepest),
                tolerance * TYPICAL_CURVATURE / steepest,
            )
        stretch = np.sqrt(curvature)

        def stretched(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = evaluate(*(point / stretch).round(15))
            return value, gradient / stretch

        found = minimize(
            stretched,
            start * stretch,
            method="L-BFGS-B",
            jac=True,
            bounds=self.scale.bounds * stretch[:, None],
            options={"gtol": np.sqrt(tolerance), "ftol": gain / 100, "maxfun": 100},
        )
        return found.x / stretch, float(found.fun)
