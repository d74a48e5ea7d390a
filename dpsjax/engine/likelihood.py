"""A model joined to a table: each history's log-likelihood, and its derivatives, over all tiles."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from dpsjax.engine import kernels
from dpsjax.engine.devices import sizes_for_device
from dpsjax.engine.graph import reachable_graph
from dpsjax.engine.model import Model
from dpsjax.engine.precision import checked_tables, in_float64
from dpsjax.engine.primitives import Primitives, primitives_of
from dpsjax.engine.runner import Runner
from dpsjax.engine.sample import Sample
from dpsjax.engine.threads import spread
from dpsjax.engine.tiles import Tiling, cut_into_tiles
from evaluation.errors import InputError, suggestion

ByHistory = Float[np.ndarray, " history"]
Scores = Float[np.ndarray, "history direction"]
Directions = Float[np.ndarray, "direction parameter"]


class Likelihood:
    """Parameters, weights and tables are all arguments of the compiled code."""

    def __init__(self, model: Model, sample: Sample, score_moves: bool = False) -> None:
        self.model, self.sample = model, sample
        primitives = primitives_of(model)
        self.graph = reachable_graph(model, primitives, sample)
        sizes = sizes_for_device()
        tiling = cut_into_tiles(sample, self.graph, model.types.count, sizes, score_moves)
        program = kernels.Program(primitives, self.graph.edges)
        self.runner = Runner.of(model, program, tiling, checked_tables(model.tables))

    @property
    def primitives(self) -> Primitives:
        return self.runner.program.primitives

    @property
    def tiling(self) -> Tiling:
        return self.runner.tiling

    def with_tables(self, tables: Mapping[str, Any]) -> "Likelihood":
        """The same people under other tables, with nothing compiled again."""
        new, known = checked_tables(tables), self.runner.tables
        for name, table in new.items():
            if name not in known:
                raise InputError(f"The model has no table '{name}'. {suggestion(name, known)}")
            old = known[name]
            if table.shape != old.shape or (table.astype(old.dtype) != table).any():
                raise InputError(
                    f"Table '{name}' needs {old.dtype} values in the shape {old.shape}."
                )
            new[name] = table.astype(old.dtype)
        return self._on(self.runner.with_tables(new))

    def choosing(self, choice: int) -> "Likelihood":
        """As if everyone made this choice, so that the likelihoods are its probabilities."""
        choices = np.full_like(self.tiling.tiles.choice, choice)
        return self._on(self.runner.with_tiles(choice=choices, outcomes=None, following=None))

    def with_policy(self, policy: np.ndarray) -> "Likelihood":
        """As if people expected to follow this policy: [tile, choice, item, type, lane]."""
        return self._on(self.runner.with_tiles(policy=policy))

    def with_covariate(self, name: str, values: np.ndarray) -> "Likelihood":
        """The covariate has held codes 0, 1, ...; it takes the value of each."""
        covariates = self.tiling.tiles.covariates.copy()
        at = list(self.model.covariates).index(name)
        covariates[:, at] = values[covariates[:, at].astype(int)]
        return self._on(self.runner.with_tiles(covariates=covariates))

    def _on(self, runner: Runner) -> "Likelihood":
        changed = copy.copy(self)
        changed.runner = runner
        return changed

    def logliks(self, theta: np.ndarray) -> ByHistory:
        with_gradient = kernels.logliks_and_lane_scores
        if with_gradient in self.runner.used:  # a wasted gradient costs far less than compiling
            no_weights = self.weighted(np.zeros(1)).placed
            by_slot = self.runner.run(with_gradient, theta, no_weights, hot=True)[0]
        else:
            by_slot = self.runner.run(kernels.logliks, theta, hot=True)
        return self.tiling.gather(np.where(by_slot <= kernels.IMPOSSIBLE, -np.inf, by_slot))

    def log_joint(self, theta: np.ndarray) -> Float[np.ndarray, "history type"]:
        return self.tiling.gather(self.runner.run(kernels.log_joint, theta))

    def scores(self, theta: np.ndarray, directions: Directions) -> Scores:
        def along(direction: np.ndarray) -> ByHistory:
            return self.tiling.gather(self.runner.run(kernels.scores, theta, None, direction))

        return np.column_stack(spread(along, list(directions)))

    @in_float64
    def weighted(self, weights: ByHistory) -> "WeightedLikelihood":
        return WeightedLikelihood(
            self, weights, self.runner.layout.place(self.tiling.scatter(weights))
        )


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
        sums, scores = self.likelihood.runner.sums_and_lane_scores(theta, self.placed)
        return float(sums.sum()), scores.swapaxes(1, 2).reshape(-1, len(theta))

    def scores_and_hessian(
        self, theta: np.ndarray, directions: Directions
    ) -> tuple[Scores, Float[np.ndarray, "direction direction"]]:
        run, gather = self.likelihood.runner.run, self.likelihood.tiling.gather

        def along(direction: np.ndarray) -> tuple[ByHistory, np.ndarray]:
            scores, changes = run(kernels.scores_and_curvature, theta, self.placed, direction)
            return gather(scores), directions @ changes.sum(axis=(0, 2))

        scores, hessian = map(np.column_stack, zip(*spread(along, list(directions)), strict=True))
        return scores, (hessian + hessian.T) / 2

    def compile_hessian(self, theta: np.ndarray) -> None:
        self.likelihood.runner.compile(kernels.scores_and_curvature, theta, self.placed, theta)

    def pure(self, theta: Array) -> Array:
        """The sum as plain JAX, to be traced and differentiated by the caller."""
        of, tiling = self.likelihood.runner, self.likelihood.tiling

        @jax.checkpoint
        def of_tile(arguments: tuple) -> Array:
            tile, weights = arguments
            return kernels.weighted_sum(
                kernels.logliks(of.program, theta, of.tables, tile), weights
            )

        return jax.lax.map(of_tile, (tiling.tiles, tiling.scatter(self.weights))).sum()
