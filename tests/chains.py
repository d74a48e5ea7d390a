"""Models with no horizon that mix slowly, and their solution by SciPy's sparse solver."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

import dpsjax
from dpsjax import Parameter

PARAMS = {"cost": 2.3, "price": 10.0, "beta": 0.9999}


@dataclass
class Chain:
    """`moves(x, xp)` gives each choice's (probability, next state), with NumPy or JAX as `xp`.

    The first choice costs `cost` times `wear(x, xp)`, and the nth after it n times `price`.
    """

    count: int
    moves: Callable
    wear: Callable

    def utilities(self, x, p, xp):
        others = range(1, len(self.moves(np.int64(0), np)))
        return [-p["cost"] * self.wear(x, xp), *(-n * p["price"] + 0 * x for n in others)]

    def model(self, **changes):
        names = [f"c{n}" for n in range(len(self.moves(np.int64(0), np)))]

        def moves(s, p):
            listed = [[(chance, {"x": x}) for chance, x in each] for each in self.moves(s.x, jnp)]
            return dict(zip(names, listed, strict=True))

        given = {
            "states": {"x": range(self.count)},
            "choices": names,
            "utility": lambda s, p: dict(zip(names, self.utilities(s.x, p, jnp), strict=True)),
            "moves": moves,
            "parameters": {
                "cost": Parameter(2),
                "price": Parameter(9),
                "beta": Parameter(0.9999, lower=0, upper=1 - 1e-9),
            },
        }
        return dpsjax.Model(**given | {"discount": "beta", "periods": None} | changes)

    def rows(self, count=200):
        x = np.linspace(0, self.count - 1, count).astype(int)
        return pd.DataFrame({"x": x, "choice": (np.arange(count) % 7 == 3).astype(int)})

    def matrices(self):
        """Each choice's transition probabilities."""
        x, shape = np.arange(self.count), (self.count, self.count)
        return [
            sum(sparse.csr_array((chance + 0.0 * x, (x, to + 0 * x)), shape) for chance, to in each)
            for each in self.moves(x, np)
        ]

    def solved(self, p, moves=None, ordering="COLAMD"):
        """Values, and log probabilities [choice, state], by Newton steps."""
        moves = moves or self.matrices()
        utility = np.array(self.utilities(np.arange(self.count), p, np))
        values = np.zeros(self.count)
        while True:
            options = utility + p["beta"] * np.array([each @ values for each in moves])
            best = np.logaddexp.reduce(options)
            if np.abs(best - values).max() < 1e-14 * max(np.abs(values).max(), 1000):
                return values, options - best
            system = self.system(np.exp(options - best), p["beta"], moves)
            symmetric = {"SymmetricMode": ordering != "COLAMD"}
            values += splu(system, ordering, 0, options=symmetric).solve(best - values)

    def system(self, chances, discount, moves):
        mixed = sum(sparse.diags_array(x) @ each for x, each in zip(chances, moves, strict=True))
        return (sparse.eye_array(self.count) - discount * mixed).tocsc()

    def loglik(self, solved, rows):
        return solved[1][rows.choice, rows.x].sum()


def buses(count):
    """Rust's model. Finer bins keep his costs over the whole range, so an engine lasts longer."""

    def moves(x, xp):
        steps = list(enumerate([0.39, 0.6, 0.01]))
        return [[(q, xp.minimum(start + n, count - 1)) for n, q in steps] for start in (x, 0)]

    return Chain(count, moves, lambda x, xp: 0.09 * x / count)


def _waves(x, count, xp):
    return xp.sin(7 * x / count) + 0.1 * xp.cos(x / 3)


def walk(count, classes=1, absorbing=False):
    """A random walk within each of some closed classes, which the second choice pushes down."""
    size = count // classes

    def moves(x, xp):
        low = x // size * size
        down, up = xp.maximum(x - 1, low), xp.minimum(x + 1, low + size - 1)
        if absorbing:
            down, up = (xp.where((x == low) | (x == low + size - 1), x, to) for to in (down, up))
        return [[(0.5, down), (0.5, up)], [(0.9, down), (0.1, up)]]

    return Chain(size * classes, moves, lambda x, xp: _waves(x, count, xp))


def cycle(count, stride=1):
    def moves(x, xp):
        return [[(1.0, (x + n * stride) % count)] for n in (1, 2)]

    return Chain(count, moves, lambda x, xp: _waves(x, count, xp))


def plane(count, dimensions=2):
    """A random walk on a grid, which the second choice pushes toward a corner."""
    side = round(count ** (1 / dimensions))
    units = [side**n for n in range(dimensions)]

    def moves(x, xp):
        down = [x - unit * (x // unit % side > 0) for unit in units]
        up = [x + unit * (x // unit % side < side - 1) for unit in units]
        return [[(1 / len(each), to) for to in each] for each in (down + up, down)]

    def wear(x, xp):
        return sum(_waves(x // unit % side, side, xp) for unit in units) / dimensions

    return Chain(side**dimensions, moves, wear)


def space(count):
    return plane(count, 3)


def markets(count):
    """Buses whose costs follow a random walk: every level has its own states of renewal."""
    side = round(count**0.5)

    def moves(x, xp):
        level, miles = x // side, x % side
        levels = [xp.clip(level + n, 0, side - 1) * side for n in (-1, 1)]
        return [
            [(0.25, at + xp.minimum(start + n, side - 1)) for n in (0, 1) for at in levels]
            for start in (miles, 0)
        ]

    return Chain(side**2, moves, lambda x, xp: 0.09 * (x % side) * (x // side + side) / side**2)


def shortcuts(count):
    """A cycle through the states in no order, with rare jumps that would fill any exact factors."""

    def moves(x, xp):
        on, far = (x + 7919 * 13) % count, (x * x + 3 * x + 1) % count
        return [[(1 - 1e-4, on), (1e-4, far)], [(1.0, far)]]

    return Chain(count, moves, lambda x, xp: 0.1 * _waves(x, count, xp))


def fleets_rows():
    return buses(2000).rows().assign(size=lambda rows: 1 + rows.index % 3)


def fleets():
    """The likelihood and gradient of buses of three sizes and two types."""

    def utility(s, p):
        return {"c0": -p["cost"] * s.size * 0.09 * s.x / 2000, "c1": -p["price"]}

    model = buses(2000).model()
    parameters = {**model.parameters, "price": Parameter([4, 10], by_type=True)}
    model = replace(
        model,
        utility=utility,
        parameters=parameters,
        covariates=["size"],
        types=dpsjax.Types(2, first_states=False),
    )
    params = {"cost": 2.3, "price[1]": 4, "price[2]": 10, "beta": 0.9999, "share[2:const]": 0}
    problem = dpsjax.Problem(model, fleets_rows(), choice="choice")
    value, gradient = problem.loglik_and_gradient(params)
    return value, *gradient.values()


if __name__ == "__main__":  # on two virtual devices, which work as a "cpu" or a "gpu" would
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.default_backend = lambda: sys.argv[1]
    print(*fleets())
