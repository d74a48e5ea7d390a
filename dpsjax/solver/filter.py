"""The forward filter: the joint probability of each cell of a trellis and all that was seen before.

That is linear in the cells before, so it is one triangular system, and its derivatives are solves
of that system or its transpose, as for values. Each cell is counted in units of its likeliest path,
so that neither a long history nor an unlikely outcome underflows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from dpsjax.layout.trellis import CERTAIN
from dpsjax.layout.trellis_tiles import TileTrellis
from dpsjax.solver.choices import rows
from dpsjax.solver.observations import IMPOSSIBLE

ByCell = Float[Array, "cell type"]
ByArc = Float[Array, "block arc type"]
T = TypeVar("T")

FEW_BLOCKS = 150  # with more, paths may be so many that their sum overflows the likeliest
RAREST = 1e-30  # a move with no chance still gets a unit, since its derivative need not be zero
UNCHECKED: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Filtered(NamedTuple):
    log_unit: ByCell
    amount: ByCell

    def log_at(self, cells: Array) -> ByCell:
        amount = rows(self.amount, cells)
        found = rows(self.log_unit, cells) + jnp.log(jnp.where(amount <= 0, 1, amount))
        return jnp.where(amount <= 0, IMPOSSIBLE, found)


def forward(
    trellis: TileTrellis, log_options: ByArc, chances: Float[Array, "move type"]
) -> Filtered:
    """An arc's probability is that of its option, which is given in logs, times its move's."""
    source, target = trellis.source, trellis.target
    start = jnp.zeros((len(trellis.cells), log_options.shape[-1])).at[CERTAIN].set(1)
    logs = log_options + rows(jnp.log(chances.clip(RAREST)), trellis.move)
    unit = _log_units(trellis, lax.stop_gradient(logs), start)
    before, after = rows(unit, source) + log_options, rows(unit, target)
    possible = (before > IMPOSSIBLE / 2) | jnp.isnan(before)
    weight = jnp.exp(jnp.where(possible, before - after, -jnp.inf)) * rows(chances, trellis.move)

    def carrying(give: Array, get: Array) -> Callable[[ByCell, Array], ByCell]:
        return lambda x, k: x.at[get[k]].add(weight[k] * rows(x, give[k]), **UNCHECKED)

    amount = lax.custom_linear_solve(
        lambda x: x.at[target].add(-weight * rows(x, source), **UNCHECKED),
        start,
        solve=lambda _, right: _sweep(trellis, carrying(source, target), right),
        transpose_solve=lambda _, right: _sweep(trellis, carrying(target, source), right, True),
    )
    return Filtered(unit, amount)


def _log_units(trellis: TileTrellis, logs: ByArc, start: ByCell) -> ByCell:
    """The log probability of each cell's likeliest path; or, which takes longer, of all of them."""
    source, target, best = trellis.source, trellis.target, jnp.where(start > 0, 0, IMPOSSIBLE)

    def likeliest(best: ByCell, k: Array) -> ByCell:
        return best.at[target[k]].max(rows(best, source[k]) + logs[k], **UNCHECKED)

    def summed(carried: tuple[ByCell, ByCell], k: Array) -> tuple[ByCell, ByCell]:
        (best, times), to = carried, target[k]
        arriving = rows(best, source[k]) + jnp.log(rows(times, source[k])) + logs[k]
        old, best = rows(best, to), best.at[to].max(arriving, **UNCHECKED)
        new = rows(best, to)
        times = times.at[to].set(rows(times, to) * jnp.exp(old - new), **UNCHECKED)
        return best, times.at[to].add(jnp.exp(arriving - new), **UNCHECKED)

    if len(source) <= FEW_BLOCKS:
        return _sweep(trellis, likeliest, best)
    best, times = _sweep(trellis, summed, (best, jnp.ones_like(start)))
    return best + jnp.log(times)


def _sweep(
    trellis: TileTrellis, turn: Callable[[T, Array], T], carried: T, back: bool = False
) -> T:
    blocks = jnp.arange(len(trellis.source))
    return lax.scan(lambda x, k: (turn(x, k), None), carried, blocks, reverse=back)[0]
