"""A model joined to a table: each history's log-likelihood, and its derivatives, over all tiles."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from dpsjax.engine import kernels
from dpsjax.engine.graph import reachable_graph
from dpsjax.engine.model import Model
from dpsjax.engine.precision import checked_tables, in_float64
from dpsjax.engine.primitives import primitives_of
from dpsjax.engine.runner import compiled, spread, workers
from dpsjax.engine.sample import Sample
from dpsjax.engine.tiles import cut_into_tiles, sizes_for_device
from evaluation.errors import InputError, suggestion

ByHistory = Float[np.ndarray, " history"]
Scores = Float[np.ndarray, "history direction"]
Directions = Float[np.ndarray, "direction parameter"]


def _code(kernel: Callable[..., Any]) -> Any:
    return compiled(kernel, hot=kernel in (kernels.logliks, kernels.logliks_and_lane_scores))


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
        self.program = kernels.Program(primitives, self.graph.edges)
        self._tiles = jax.device_put([self.tiling.tile(n) for n in range(self.tiling.count)])
        self.tables = jax.device_put(checked_tables(model.tables))
        self.policy: np.ndarray | None = None
        self._used: set[Callable[..., Any]] = set()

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
        changed.tables = {**self.tables, **jax.device_put(new)}
        return changed

    @in_float64
    def choosing(self, choice: int) -> "Likelihood":
        """As if everyone made this choice, so that the likelihoods are its probabilities."""
        choices = jax.device_put(np.full_like(self.tiling.tiles.choice[0], choice))
        changed = copy.copy(self)
        changed._tiles = [
            tile._replace(choice=choices, outcomes=None, following=None) for tile in self._tiles
        ]
        return changed

    @in_float64
    def with_policy(self, policy: np.ndarray) -> "Likelihood":
        """As if people expected to follow this policy: [tile, choice, item, type, lane]."""
        changed = copy.copy(self)
        placed = zip(self._tiles, jax.device_put(list(policy)), strict=True)
        changed._tiles, changed.policy = [tile._replace(policy=x) for tile, x in placed], policy
        return changed

    @in_float64
    def with_covariate(self, name: str, values: np.ndarray) -> "Likelihood":
        """The covariate has held codes 0, 1, ...; it takes the value of each."""
        covariates, at = (
            self.tiling.tiles.covariates.copy(),
            list(self.model.covariates).index(name),
        )
        covariates[:, at] = values[covariates[:, at].astype(int)]
        changed = copy.copy(self)
        placed = zip(self._tiles, jax.device_put(list(covariates)), strict=True)
        changed._tiles = [tile._replace(covariates=each) for tile, each in placed]
        return changed

    def run(
        self,
        kernel: Callable[..., Any],
        theta: np.ndarray,
        weights: list[Any] | None = None,
        direction: np.ndarray | None = None,
        keep: slice = slice(None),
    ) -> Any:
        """The kernel's outputs, or those to `keep`, with a leading axis of tiles."""
        function, along = _code(kernel), () if direction is None else (direction,)
        self._used.add(kernel)

        def queue(number: int) -> Any:
            weight = [weights[number]] if weights else []
            outputs = function(
                self.program, theta, self.tables, self._tiles[number], *weight, *along
            )
            return outputs[keep] if isinstance(outputs, tuple) else outputs

        def run_part(numbers: range) -> list[Any]:
            return jax.tree.map(np.asarray, list(map(queue, numbers)))

        tiles, size = range(len(self._tiles)), math.ceil(len(self._tiles) / workers())
        parts = spread(run_part, [tiles[begin : begin + size] for begin in tiles[::size]])
        return jax.tree.map(lambda *arrays: np.array(arrays), *itertools.chain(*parts))

    def compile(self, kernel: Callable[..., Any], theta: np.ndarray, *rest: Any) -> None:
        _code(kernel)(self.program, theta, self.tables, self._tiles[0], *rest)

    def logliks(self, theta: np.ndarray) -> ByHistory:
        with_gradient = kernels.logliks_and_lane_scores
        if with_gradient in self._used:  # a wasted gradient costs far less than compiling
            by_slot = self.run(with_gradient, theta, self.weighted(np.zeros(1)).placed)[0]
        else:
            by_slot = self.run(kernels.logliks, theta)
        return self.tiling.gather(np.where(by_slot <= kernels.IMPOSSIBLE, -np.inf, by_slot))

    def log_joint(self, theta: np.ndarray) -> Float[np.ndarray, "history type"]:
        return self.tiling.gather(self.run(kernels.log_joint, theta))

    def scores(self, theta: np.ndarray, directions: Directions) -> Scores:
        def along(direction: np.ndarray) -> ByHistory:
            return self.tiling.gather(self.run(kernels.scores, theta, direction=direction))

        return np.column_stack(spread(along, list(directions)))

    @in_float64
    def weighted(self, weights: ByHistory) -> "WeightedLikelihood":
        return WeightedLikelihood(self, weights, jax.device_put(list(self.tiling.scatter(weights))))


@dataclass(frozen=True)
class WeightedLikelihood:
    """The sum over histories. Other weights, as in a bootstrap, use the same compiled code."""

    likelihood: Likelihood
    weights: ByHistory
    placed: list[Array]

    def loglik(self, theta: np.ndarray) -> float:
        counted = self.weights != 0
        return float(np.sum(self.likelihood.logliks(theta)[counted] * self.weights[counted]))

    def loglik_and_lane_scores(
        self, theta: np.ndarray
    ) -> tuple[float, Float[np.ndarray, "lane parameter"]]:
        """Lanes hold different people, and their scores sum to the gradient."""
        kernel = kernels.logliks_and_lane_scores
        sums, scores = self.likelihood.run(kernel, theta, self.placed, keep=slice(1, None))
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
        self.likelihood.compile(kernels.scores_and_curvature, theta, self.placed[0], theta)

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
