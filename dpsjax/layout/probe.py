"""Tries a model's functions on given states: where they lead, and whether they are sound."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from dpsjax.layout.sample import Sample
from dpsjax.model.constraints import ROUNDING
from dpsjax.model.declaration import Model
from dpsjax.model.functions import Inputs, example_inputs
from dpsjax.model.primitives import Primitives
from dpsjax.runtime.compiler import compiled
from dpsjax.runtime.streams import stream
from evaluation.errors import InputError, shortlist

BATCH = 1024  # states a call: one shape, so that it compiles once
WALKERS, STRIDES = 8, 2048


def _try_batch(primitives: Primitives, inputs: Inputs) -> tuple[Any, Any, Any]:
    """Next states, their chances and the best utility; bad indexing in a period, and at the end."""

    def in_period(scalars: Inputs) -> tuple:
        flows = primitives.flows(scalars)
        primitives.outcomes(scalars)  # only for its indexing
        utility, transitions = (jnp.hstack(jax.tree.leaves(x)) for x in flows[:2])
        return primitives.next_states(scalars)[1], transitions, utility.max()

    def checked(function: Any) -> Any:
        def in_turn(given: Inputs) -> Any:
            return jax.lax.map(lambda own: function(Inputs._make([*own, *given[2:]])), given[:2])

        # JAX would clamp an index that is out of range, and so give a wrong value without a word.
        batched = jax.vmap(function, (Inputs(0, 0, None, None, None),))
        over = in_turn if primitives.has_while_loop else batched
        return checkify.checkify(over, checkify.index_checks)(inputs)

    (fault, moves), (terminal_fault, _) = checked(in_period), checked(primitives.terminal_value)
    return moves, fault, terminal_fault


def _walks(primitives: Primitives, inputs: Inputs, favourites: Any) -> list[Any]:
    """Each state variable along some paths: [walker, stride].

    A walker takes its favourite branch, or the next one after it that leads anywhere else.
    """

    def walk(start: list[Any], favourite: Any) -> Any:
        def stride(state: list[Any], _: None) -> tuple[list[Any], list[Any]]:
            leads = primitives.next_states(inputs._replace(state=state))[1]
            leaves = jnp.array([x != now for x, now in zip(leads, state, strict=True)]).any(axis=0)
            wait = (jnp.arange(len(leaves)) - favourite) % len(leaves)
            taken = jnp.where(leaves, wait, len(leaves)).argmin()
            return [x[taken].astype(jnp.int64) for x in leads], [x[taken] for x in leads]

        return jax.lax.scan(stride, start, length=STRIDES)[1]

    return jax.vmap(walk)(inputs.state, favourites)


def _batches(count: int) -> np.ndarray:
    return np.arange(-(-count // BATCH) * BATCH).reshape(-1, BATCH) % count


def _position(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Or -1 off the grid."""
    at = np.searchsorted(grid, values).clip(max=len(grid) - 1)
    return np.where(grid[at] == values, at, -1)


class Probe:
    """It uses the starting values, and in turn the people with each covariate's extremes.

    `values` are [variable, node]: the period and states as the user's functions see them.
    """

    def __init__(self, model: Model, primitives: Primitives, sample: Sample) -> None:
        self._model, self._primitives = model, primitives
        self.branches = primitives.shape.branches
        self._grids = {name: np.asarray(grid) for name, grid in model.states.items()}
        people = sample.covariates
        extremes = np.resize([0, *people.argmin(axis=1), *people.argmax(axis=1)], BATCH)
        inputs = example_inputs(model)
        tables = jax.device_put(inputs.tables)  # or every call would copy them
        self._inputs = inputs._replace(covariates=list(people[:, extremes]), tables=tables)

    def arrivals(self, values: np.ndarray) -> np.ndarray:
        """Each next state's position: [branch, node]."""
        model, count = self._model, values.shape[1]
        batches = self._try(values, terminal=False)
        next_states, chances, best = jax.tree.map(lambda *x: np.concatenate(x)[:count], *batches)
        if (best == -np.inf).any():
            raise InputError(
                f"No choice is available at {self._place(values[:, best.argmin()])}. Moves are "
                "followed even after an unavailable choice, so cap them or allow a choice there."
            )
        by_choice = np.split(chances.T, np.cumsum(self.branches)[:-1])
        for choice, branches in zip(model.choices, by_choice, strict=True):
            wrong = ~(np.abs(branches.sum(axis=0) - 1) < ROUNDING) | (
                np.min(branches, axis=0) < -ROUNDING
            )
            if wrong.any():
                given = branches[:, wrong.argmax()]
                shown = f"[{shortlist(given.tolist(), 8)}], whose sum is {given.sum():.10g}"
                shown += f" and least {given.min():.3g}"
                raise InputError(
                    f"After '{choice}' at {self._place(values[:, wrong.argmax()])}, `moves` gives "
                    f"the probabilities {shown}. They must be non-negative and sum to 1."
                )
        for (name, grid), following in zip(self._grids.items(), next_states, strict=True):
            wrong = _position(grid, following) < 0
            if wrong.any():
                raise InputError(
                    f"From {self._place(values[:, wrong.any(axis=1).argmax()])}, `moves` leads to "
                    f"{name} = {following[wrong][0]}, which is off its grid. Widen the grid, or "
                    "cap the move with jnp.minimum."
                )
        return self._encoded(next_states, chances.T.shape)

    def unchecked_arrivals(self, values: np.ndarray) -> np.ndarray:
        """The same for states that may never be reached, and negative where off the grid."""
        count, run = values.shape[1], compiled(_try_batch)
        batches = [
            run(self._primitives, self._inputs._replace(state=list(values[:, nodes])))[0][0]
            for nodes in _batches(count)
        ]
        return self._encoded(jax.tree.map(lambda *x: np.concatenate(x)[:count], *batches))

    def ahead(self, states: np.ndarray, turn: int) -> np.ndarray:
        """Some that these states lead to, up to many moves on. Each `turn` tries other paths."""
        generator = stream(0, "walks", turn)
        starts = [x.astype(np.int64) for x in self.decoded(generator.choice(states, WALKERS))]
        covariates = [each[0] for each in self._inputs.covariates]
        inputs = self._inputs._replace(state=starts, covariates=covariates)
        favourites = np.resize(generator.permutation(sum(self.branches)), WALKERS)
        paths = self._encoded(
            jax.device_get(compiled(_walks)(self._primitives, inputs, favourites))
        )
        return paths[np.logical_and.accumulate(paths >= 0)]  # until each leaves the grid

    def decoded(self, states: np.ndarray) -> list[np.ndarray]:
        """Each state variable's values, from positions in the product of the grids."""
        grids = list(self._grids.values())
        positions = np.unravel_index(states, list(map(len, grids))) if grids else ()
        return [grid[position] for grid, position in zip(grids, positions, strict=True)]

    def _encoded(self, next_states: list[np.ndarray], shape: Any = ()) -> np.ndarray:
        arrivals = np.zeros(shape, dtype=np.int64)
        for grid, following in zip(self._grids.values(), next_states, strict=True):
            at = _position(grid, following.T)
            arrivals = np.where((at < 0) | (arrivals < 0), -1, arrivals * len(grid) + at)
        return arrivals

    def check_terminal(self, values: np.ndarray) -> None:
        self._try(values, terminal=True)

    def _try(self, values: np.ndarray, terminal: bool) -> list[Any]:
        def attempt(nodes: np.ndarray) -> tuple[Any, bool]:
            inputs = self._inputs._replace(state=list(values[:, nodes]))
            moves, *faults = compiled(_try_batch)(self._primitives, inputs)
            return moves, faults[terminal].get() is not None

        found = []
        for nodes in _batches(values.shape[1]):
            moves, faulty = attempt(nodes)
            if faulty:
                node = next(node for node in nodes if attempt(np.full(BATCH, node))[1])
                raise InputError(
                    f"The model reads beyond the end of an array at {self._place(values[:, node])}"
                    ". Lengthen the array, or cap the index with jnp.minimum."
                )
            found.append(moves)
        return found

    def _place(self, values: np.ndarray) -> str:
        return ", ".join(
            f"{name} = {x}" for name, x in zip(self._model.variables, values, strict=True)
        )
