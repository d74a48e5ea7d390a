"""The cross-validated squared error of a kernel regression, and its gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpsjax.kernel import smoothing
from dpsjax.kernel.smoothing import Shape, Sources
from dpsjax.runtime.compiler import compiled
from dpsjax.runtime.threads import parallel_map
from evaluation import columns


class Cells(NamedTuple):
    """Rows that share their regressors, their weight and any cluster, merged without loss."""

    points: Float[np.ndarray, "cell regressor"]
    mean: np.ndarray
    variance: np.ndarray
    rows: np.ndarray
    weight: np.ndarray  # of each of its rows
    cluster: np.ndarray  # -1 where there are none

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, weight: np.ndarray, cluster: np.ndarray) -> "Cells":
        cell, example = columns.distinct_rows([*X.T, weight, cluster], len(y))
        rows = np.bincount(cell)
        mean = np.bincount(cell, y) / rows
        variance = np.bincount(cell, (y - mean[cell]) ** 2) / rows
        return cls(X[example], mean, variance, rows * 1.0, weight[example], cluster[example])

    def some(self, count: int) -> "Cells":
        """A smaller draw lies within a larger one."""
        drawn = np.sort(np.random.default_rng(0).permutation(len(self.mean))[:count])
        return Cells(*(each[drawn] for each in self))


class Criterion:
    """Each row is predicted without itself, or without its cluster.

    A distance is a sum of products of a function of the query and one of the source. So the sums
    that the gradient needs come from the same matrix product as the fit's own.
    """

    def __init__(self, cells: Cells, kinds: str, degree: int) -> None:
        self._shape = Shape(kinds, degree, smoothing.tile_sizes()[1])
        count, total = len(cells.mean), cells.rows * cells.weight
        clustered = cells.cluster.max() >= 0
        group = (cells.cluster if clustered else np.arange(count)) * 1.0
        moments = smoothing.moments(cells.points.T, cells.mean, kinds, degree)
        of_source, of_query = _factors(cells.points, kinds)
        terms = (of_source[:, :, None] * moments[:, None] * total[:, None, None]).reshape(count, -1)
        self._sources = smoothing.sources(cells.points.T, group, terms)
        # Without clusters, a row's twins stay in, and its own outcome is taken out of their mean.
        twins = (total - cells.weight) * (not clustered)
        pull = cells.weight * (twins > 0)
        share = np.r_[total / total.sum(), np.zeros(-count % smoothing.tile_sizes()[0])]
        tiles = smoothing.in_tiles(
            cells.points,
            group,
            twins[:, None] * moments,
            of_query,
            cells.mean,
            cells.variance,
            pull,
        )
        with jax.enable_x64(True):
            self._tiles = jax.device_put(list(zip(tiles, np.split(share, len(tiles)), strict=True)))

    def __call__(self, sharpness: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = compiled(_tile, hot=True)
        parts = parallel_map(
            lambda tile: np.asarray(kernel(self._shape, sharpness, self._sources, *tile)),
            self._tiles,
        )
        total = np.sum(parts, axis=0)
        return float(total[0]), total[1:]


def _tile(shape: Shape, sharpness: Array, given: Sources, queries: tuple, share: Array) -> Array:
    at, group, twins, of_query, mean, variance, pull = queries
    sums = smoothing.weighted_sums(shape, sharpness, given, at, group, twins[:, 0])
    sums = sums.reshape(len(at), -1, twins.shape[1])

    def error(own_sums: Array) -> Array:
        fitted, leverage = smoothing.local_fit(shape, own_sums + twins, at)
        stretch = 1 + jnp.where(pull > 0, pull * leverage, 0)
        return share @ ((mean - fitted) ** 2 + variance * stretch**2)

    value, slope = jax.value_and_grad(error)(sums[:, 0])
    gradient = -jnp.einsum("qrf,qfm,qm->r", of_query, sums, slope)
    return jnp.append(value, gradient)


def _factors(points: np.ndarray, kinds: str) -> tuple[np.ndarray, np.ndarray]:
    """Arrays [row, factor] and [row, regressor, factor] whose products are the distances."""
    of_source, blocks = [np.ones(len(points))], []
    for values, kind in zip(points.T, kinds, strict=True):
        start = len(of_source)
        if kind == "c":
            of_source += [values, values**2]
            blocks.append({0: values**2 / 2, start: -values, start + 1: 0.5})
        else:
            first, *others = np.unique(values)
            of_source += [values == level for level in others]
            base = smoothing.distance(kind, values, first)
            further = (smoothing.distance(kind, values, level) - base for level in others)
            blocks.append({0: base, **dict(enumerate(further, start))})
    of_query = np.zeros((len(points), len(kinds), len(of_source)))
    for regressor, block in enumerate(blocks):
        for factor, values in block.items():
            of_query[:, regressor, factor] = values
    return np.column_stack(of_source), of_query
