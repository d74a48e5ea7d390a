"""A model joined to a table: each history's log-likelihood, and its derivatives, over all tiles."""

import copy
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from dpsjax.engine import kernels
from dpsjax.engine.batching import Batcher
from dpsjax.engine.compiler import compiled, on_cpu
from dpsjax.engine.devices import Kernel, Layout
from dpsjax.engine.graph import reachable_graph
from dpsjax.engine.model import Model
from dpsjax.engine.precision import checked_tables, in_float64
from dpsjax.engine.primitives import Primitives, primitives_of
from dpsjax.engine.sample import Sample
from dpsjax.engine.threads import among_others, cores, spread
from dpsjax.engine.tiles import cut_into_tiles, sizes_for_device
from evaluation.errors import InputError, suggestion

ByHistory = Float[np.ndarray, " history"]
Scores = Float[np.ndarray, "history direction"]
Directions = Float[np.ndarray, "direction parameter"]

CALLS_A_PART = 16  # few enough that a core which falls idle finds some left


class Likelihood:
    """Parameters, weights and tables are all arguments of the compiled code."""

    @in_float64
    def __init__(self, model: Model, sample: Sample, score_moves: bool = False) -> None:
        self.model, self.sample = model, sample
        primitives = primitives_of(model)
        self.graph = reachable_graph(model, primitives, sample)
        self.tiling = cut_into_tiles(
            sample, self.graph, model.types.count, sizes_for_device(), score_moves
        )
        self._used: set[Kernel] = set()
        self._place(primitives, checked_tables(model.tables))

    def _place(self, primitives: Primitives, tables: Mapping[str, np.ndarray]) -> None:
        self.program = kernels.Program(primitives, self.graph.edges)
        self._layout = Layout.of(self.tiling.count)
        self.tables = self._layout.everywhere(tables)
        self._tiles = self._layout.place(self.tiling.tiles)
        self._batcher = self._new_batcher()

    def __getstate__(self) -> dict[str, Any]:
        """For another process, which traces the model anew and has devices of its own."""
        kept = {name: getattr(self, name) for name in ("model", "sample", "graph", "tiling")}
        traced = self.program.primitives.digests
        return kept | {"_used": self._used, "tables": jax.device_get(self.tables), "traced": traced}

    @in_float64
    def __setstate__(self, state: dict[str, Any]) -> None:
        traced, primitives = state.pop("traced"), primitives_of(state["model"])
        if primitives.digests != traced:
            raise InputError(
                "In another process the model's functions compute something else. Have a global "
                "that they read, or the code of their module, changed since the Problem was made?"
            )
        vars(self).update(state)
        self._place(primitives, state["tables"])

    def __copy__(self) -> "Likelihood":
        same = object.__new__(Likelihood)
        vars(same).update(vars(self))
        return same

    @in_float64
    def with_tables(self, tables: Mapping[str, Any]) -> "Likelihood":
        """The same people under other tables, with nothing compiled again."""
        new = checked_tables(tables)
        for name, table in new.items():
            if name not in self.tables:
                hint = suggestion(name, self.tables)
                raise InputError(f"The model has no table '{name}'. {hint}")
            old = self.tables[name]
            if table.shape != old.shape or (table.astype(old.dtype) != table).any():
                raise InputError(
                    f"Table '{name}' needs {old.dtype} values in the shape {old.shape}."
                )
            new[name] = table.astype(old.dtype)
        changed = copy.copy(self)
        changed.tables = {**self.tables, **self._layout.everywhere(new)}
        return changed

    def choosing(self, choice: int) -> "Likelihood":
        """As if everyone made this choice, so that the likelihoods are its probabilities."""
        choices = np.full_like(self.tiling.tiles.choice, choice)
        return self._with(choice=choices, outcomes=None, following=None)

    def with_policy(self, policy: np.ndarray) -> "Likelihood":
        """As if people expected to follow this policy: [tile, choice, item, type, lane]."""
        return self._with(policy=policy)

    def with_covariate(self, name: str, values: np.ndarray) -> "Likelihood":
        """The covariate has held codes 0, 1, ...; it takes the value of each."""
        covariates, at = (
            self.tiling.tiles.covariates.copy(),
            list(self.model.covariates).index(name),
        )
        covariates[:, at] = values[covariates[:, at].astype(int)]
        changed = self._with(covariates=covariates)
        changed._batcher = self._batcher  # each call of a batch brings its own covariates
        return changed

    @in_float64
    def _with(self, **fields: Any) -> "Likelihood":
        changed = copy.copy(self)
        changed.tiling = replace(self.tiling, tiles=self.tiling.tiles._replace(**fields))
        placed = zip(self._tiles, self._layout.place(fields), strict=True)
        changed._tiles = [tile._replace(**new) for tile, new in placed]
        changed._batcher = changed._new_batcher()
        return changed

    def _new_batcher(self) -> Batcher:
        run = compiled(kernels.lane_scores_together, hot=True)
        return Batcher(functools.partial(run, self.program, self._tiles[0]), self.tiling.together)

    def run(
        self,
        kernel: Kernel,
        theta: np.ndarray,
        weights: list[Array] | None = None,
        *further: Any,
        keep: slice = slice(None),
        hot: bool = False,
    ) -> Any:
        """The kernel's outputs, or those to `keep`, with a leading axis of tiles."""
        code = self._layout.code(kernel, hot)
        self._used.add(kernel)

        def queue(number: int) -> Any:
            outputs = self._call(code, theta, number, weights, further)
            return outputs[keep] if isinstance(outputs, tuple) else outputs

        def run_part(numbers: range) -> list[Any]:
            return jax.tree.map(np.asarray, list(map(queue, numbers)))

        calls = range(len(self._tiles))
        size = min(math.ceil(len(calls) / cores()), CALLS_A_PART) if on_cpu() else len(calls)
        parts = spread(run_part, [calls[begin : begin + size] for begin in calls[::size]])
        return self._layout.joined(list(itertools.chain(*parts)))

    def compile(self, kernel: Kernel, theta: np.ndarray, weights: Any, *further: Any) -> None:
        self._call(self._layout.code(kernel, hot=False), theta, 0, weights, further)

    def _call(self, code: Kernel, theta: Any, number: int, weights: Any, further: tuple) -> Any:
        placed = self._tiles[number], *([weights[number]] if weights else ())
        return code(self.program, theta, self.tables, placed, further)

    @in_float64
    def sums_and_lane_scores(self, theta: np.ndarray, weights: list[Array]) -> Sequence[np.ndarray]:
        if self.tiling.together > 1 and among_others():
            call = theta, self.tables, self._tiles[0].covariates, weights[0]
            return [each[None] for each in self._batcher(call)]
        return self.run(
            kernels.logliks_and_lane_scores, theta, weights, keep=slice(1, None), hot=True
        )

    def logliks(self, theta: np.ndarray) -> ByHistory:
        with_gradient = kernels.logliks_and_lane_scores
        if with_gradient in self._used:  # a wasted gradient costs far less than compiling
            by_slot = self.run(with_gradient, theta, self.weighted(np.zeros(1)).placed, hot=True)[0]
        else:
            by_slot = self.run(kernels.logliks, theta, hot=True)
        return self.tiling.gather(np.where(by_slot <= kernels.IMPOSSIBLE, -np.inf, by_slot))

    def log_joint(self, theta: np.ndarray) -> Float[np.ndarray, "history type"]:
        return self.tiling.gather(self.run(kernels.log_joint, theta))

    def scores(self, theta: np.ndarray, directions: Directions) -> Scores:
        def along(direction: np.ndarray) -> ByHistory:
            return self.tiling.gather(self.run(kernels.scores, theta, None, direction))

        return np.column_stack(spread(along, list(directions)))

    @in_float64
    def weighted(self, weights: ByHistory) -> "WeightedLikelihood":
        return WeightedLikelihood(self, weights, self._layout.place(self.tiling.scatter(weights)))


@dataclass(frozen=True)
class WeightedLikelihood:
    """The sum over histories. Other weights, as in a bootstrap, use the same compiled code."""

    likelihood: Likelihood
    weights: ByHistory
    placed: list[Array]

    def __reduce__(self) -> tuple:
        return Likelihood.weighted, (self.likelihood, self.weights)

    def loglik(self, theta: np.ndarray) -> float:
        counted = self.weights != 0
        return float(np.sum(self.likelihood.logliks(theta)[counted] * self.weights[counted]))

    def loglik_and_lane_scores(
        self, theta: np.ndarray
    ) -> tuple[float, Float[np.ndarray, "lane parameter"]]:
        """Lanes hold different people, and their scores sum to the gradient."""
        sums, scores = self.likelihood.sums_and_lane_scores(theta, self.placed)
        return float(sums.sum()), scores.swapaxes(1, 2).reshape(-1, len(theta))

    def scores_and_hessian(
        self, theta: np.ndarray, directions: Directions
    ) -> tuple[Scores, Float[np.ndarray, "direction direction"]]:
        run, gather = self.likelihood.run, self.likelihood.tiling.gather

        def along(direction: np.ndarray) -> tuple[ByHistory, np.ndarray]:
            scores, changes = run(kernels.scores_and_curvature, theta, self.placed, direction)
            return gather(scores), directions @ changes.sum(axis=(0, 2))

        scores, hessian = map(np.column_stack, zip(*spread(along, list(directions)), strict=True))
        return scores, (hessian + hessian.T) / 2

    def compile_hessian(self, theta: np.ndarray) -> None:
        self.likelihood.compile(kernels.scores_and_curvature, theta, self.placed, theta)

    def pure(self, theta: Array) -> Array:
        """The sum as plain JAX, to be traced and differentiated by the caller."""
        of, tiling = self.likelihood, self.likelihood.tiling

        @jax.checkpoint
        def of_tile(arguments: tuple) -> Array:
            tile, weights = arguments
            return kernels.weighted_sum(
                kernels.logliks(of.program, theta, of.tables, tile), weights
            )

        return jax.lax.map(of_tile, (tiling.tiles, tiling.scatter(self.weights))).sum()
