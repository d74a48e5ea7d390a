"""The forward filter: the joint probability of each cell of a trellis and all that was seen before.

That is linear in the cells before, so it is one triangular system, and its derivatives are solves
of that system or its transpose, as for values. Each cell is counted in units of its likeliest path,
so that neither a long history nor an unlikely outcome underflows.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from dpsjax.layout.trellis import CERTAIN
from dpsjax.layout.trellis_tiles import TileTrellis
from dpsjax.solver.choices import rows
from dpsjax.solver.observations import IMPOSSIBLE

ByCell = Float[Array, "cell type"]
ByArc = Float[Array, "block arc type"]

RAREST = 1e-30  # a move with no chance still gets a unit, since its derivative need not be zero
UNCHECKED = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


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

    def sweep(turn: Callable[[ByCell, Array], ByCell], carried: ByCell, back: bool) -> ByCell:
        return lax.scan(
            lambda x, block: (turn(x, block), None), carried, jnp.arange(len(source)), reverse=back
        )[0]

    logs = lax.stop_gradient(log_options + rows(jnp.log(chances.clip(RAREST)), trellis.move))

    def likeliest(best: ByCell, block: Array) -> ByCell:
        return best.at[target[block]].max(rows(best, source[block]) + logs[block], **UNCHECKED)

    unit = sweep(likeliest, jnp.where(start > 0, 0, IMPOSSIBLE), back=False)
    before, after = rows(unit, source) + log_options, rows(unit, target)
    possible = (before > IMPOSSIBLE / 2) | jnp.isnan(before)
    weight = jnp.exp(jnp.where(possible, before - after, -jnp.inf)) * rows(chances, trellis.move)

    def carrying(give: Array, get: Array) -> Callable[[ByCell, Array], ByCell]:
        return lambda x, k: x.at[get[k]].add(weight[k] * rows(x, give[k]), **UNCHECKED)

    amount = lax.custom_linear_solve(
        lambda x: x.at[target].add(-weight * rows(x, source), **UNCHECKED),
        start,
        solve=lambda _, right: sweep(carrying(source, target), right, back=False),
        transpose_solve=lambda _, right: sweep(carrying(target, source), right, back=True),
    )
    return Filtered(unit, amount)
