"""Kernel-weighted local fits, in tiles of bounded size.

Every kernel is exp(-sharpness * distance): the distance is half the squared gap for a continuous
regressor, 1 between unequal categories, and the gap between ordered ones.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import dynamic_slice_in_dim
from jaxtyping import Array, Float

from dpsjax.runtime.compiler import compiled, on_cpu
from dpsjax.runtime.logs import exp_of_negative
from dpsjax.runtime.threads import parallel_map

UNDERFLOW = 1e-150
RIDGE = 1e-14  # beside a point's second moments, of which rounding leaves a hundredth of this


class Shape(NamedTuple):
    kinds: str
    degree: int
    chunk: int


class Sources(NamedTuple):
    """The rows that are averaged, padded to a power of two so that few sizes compile."""

    points: Float[Array, "regressor row"]
    group: Float[Array, " row"]
    terms: Float[Array, "row term"]  # the first is the weight
    chunks: Any


def tile_sizes() -> tuple[int, int]:
    """Of queries and of sources. On a CPU, a tile of weights stays in a core's cache."""
    return (256, 256) if on_cpu() else (4096, 4096)


def distance(kind: str, left: Any, right: Any) -> Any:
    gap = left - right
    return gap * gap / 2 if kind == "c" else (gap != 0) * 1.0 if kind == "u" else abs(gap)


def moments(points: np.ndarray, outcome: np.ndarray, kinds: str, degree: int) -> np.ndarray:
    """What a local fit needs the weighted sums of: b b' and b y, with b the constant and slopes."""
    basis = np.column_stack([np.ones(len(outcome)), *points[_sloped(kinds, degree)]])
    first, second = np.triu_indices(basis.shape[1])
    return np.column_stack([basis[:, first] * basis[:, second], basis * outcome[:, None]])


def sources(points: np.ndarray, group: np.ndarray, terms: np.ndarray) -> Sources:
    chunk = tile_sizes()[1]
    more = max(1 << (len(group) - 1).bit_length(), 8 * chunk if on_cpu() else chunk) - len(group)
    padded = (
        np.pad(points, ((0, 0), (0, more))),
        np.pad(group, (0, more)),
        np.pad(terms, ((0, more), (0, 0))),
    )
    with jax.enable_x64(True):
        return Sources(*jax.device_put((*padded, -(-len(group) // chunk))))


def in_tiles(*arrays: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """Along the first axis. The last tile repeats its last row."""
    size, count = tile_sizes()[0], len(arrays[0])
    rows = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    return [tuple(array[tile] for array in arrays) for tile in rows]


def smooth(
    kinds: str, degree: int, sharpness: np.ndarray, given: Sources, at: np.ndarray
) -> np.ndarray:
    """The fit at each row of `at`."""
    shape, kernel = Shape(kinds, degree, tile_sizes()[1]), compiled(_smooth, hot=True)
    found = parallel_map(
        lambda tile: np.asarray(kernel(shape, sharpness, given, *tile)), in_tiles(at)
    )
    return np.concatenate(found)[: len(at)]


def _smooth(shape: Shape, sharpness: Array, given: Sources, at: Array) -> Array:
    nobody = jnp.full(len(at), -1.0)
    sums = weighted_sums(shape, sharpness, given, at, nobody, jnp.zeros(len(at)))
    return local_fit(shape, sums, at)[0]


def weighted_sums(
    shape: Shape, sharpness: Array, given: Sources, at: Array, group: Array, own: Array
) -> Float[Array, "query term"]:
    """Over the sources outside each query's group.

    Where a query is far from all of them, its sums are in units of its largest kernel, unless it
    has a weight of its `own`.
    """

    def chunk(number: Any) -> tuple[Array, ...]:
        pairs = (given.points, 1), (given.group, 0), (given.terms, 0)
        return tuple(
            dynamic_slice_in_dim(x, number * shape.chunk, shape.chunk, axis) for x, axis in pairs
        )

    def fold(step: Callable[[Array, Array, Array], Array], start: Array) -> Array:
        # Each round slices the next one's chunk. Fused with its use, a slice stops vectorisation.
        def advance(number: Array, carried: tuple) -> tuple:
            found, (points, groups, terms) = carried
            pairs = zip(shape.kinds, sharpness, at.T, points, strict=True)
            total = sum(s * distance(kind, x[:, None], other) for kind, s, x, other in pairs)
            exponents = jnp.where(group[:, None] == groups, jnp.inf, total)
            return step(found, exponents, terms), chunk(number + 1)

        return jax.lax.fori_loop(0, given.chunks, advance, (start, chunk(0)))[0]

    def sums(offset: Array) -> Array:
        def add(total: Array, exponents: Array, terms: Array) -> Array:
            return total + exp_of_negative(jnp.minimum(offset[:, None] - exponents, 0)) @ terms

        return fold(add, jnp.zeros((len(at), given.terms.shape[1])))

    def rescaled() -> Array:
        def lower(least: Array, exponents: Array, terms: Array) -> Array:
            return jnp.minimum(least, jnp.where(terms[:, 0] > 0, exponents, jnp.inf).min(axis=1))

        return sums(fold(lower, jnp.where(own > 0, 0, jnp.inf)))

    plain = sums(jnp.zeros(len(at)))
    return jax.lax.cond(jnp.min(plain[:, 0] + own) < UNDERFLOW, rescaled, lambda: plain)


def local_fit(shape: Shape, sums: Array, at: Array) -> tuple[Array, Array]:
    """The fitted value, and how much it would move with a row of unit weight at the query."""
    sloped = _sloped(shape.kinds, shape.degree)
    size, means = len(sloped) + 1, sums / sums[:, :1]
    level = means[:, -size]
    if not sloped:
        return level, 1 / sums[:, 0]
    place = np.zeros((size, size), dtype=int)
    place[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    second, centre = means[:, np.maximum(place, place.T)], means[:, 1:size]
    ridge = RIDGE * jnp.trace(second, axis1=1, axis2=2)[:, None, None] * np.eye(size - 1)
    covariance = second[:, 1:, 1:] - centre[:, :, None] * centre[:, None] + ridge
    offset = at[:, np.array(sloped)] - centre
    reach = jnp.linalg.solve(covariance, offset[..., None])[..., 0]
    rise = jnp.sum(reach * (means[:, 1 - size :] - centre * level[:, None]), axis=1)
    return level + rise, (1 + jnp.sum(reach * offset, axis=1)) / sums[:, 0]


def _sloped(kinds: str, degree: int) -> list[int]:
    return [at for at, kind in enumerate(kinds) if kind == "c" and degree]
