"""A model joined to a table: each history's log-likelihood, and its derivatives, over all tiles."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Float

from dpsjax.runtime.precision import in_float64
from dpsjax.runtime.threads import parallel_map
from dpsjax.solver import kernels
from dpsjax.solver.solver import Solver

ByHistory = Float[np.ndarray, " history"]
Scores = Float[np.ndarray, "history direction"]
Directions = Float[np.ndarray, "direction parameter"]


class Likelihood(Solver):
    """Of rows that have choices."""

    @classmethod
    def of_making(cls, choice: int, solver: Solver) -> "Likelihood":
        """Of one choice in every row, whatever was chosen there, and of nothing else."""
        asked, found = np.full_like(solver.tiling.tiles.choice, choice), cls.__new__(cls)
        vars(found).update(vars(solver))
        return found._on(solver.runner.with_tiles(choice=asked, outcomes=None, following=None))

    def with_policy(self, policy: np.ndarray) -> "Likelihood":
        """As if people expected to follow this policy: [tile, choice, item, type, lane]."""
        return self._on(self.runner.with_tiles(policy=policy))

    def logliks(self, theta: np.ndarray) -> ByHistory:
        with_gradient = kernels.logliks_and_lane_scores
        if with_gradient in self.runner.used:  # a wasted gradient costs far less than compiling
            no_weights = self.placed(np.zeros(1))
            by_slot = self.runner.run(with_gradient, theta, no_weights, hot=True)[0]
        else:
            by_slot = self.runner.run(kernels.logliks, theta, hot=True)
        return self.tiling.gather(np.where(by_slot <= kernels.IMPOSSIBLE, -np.inf, by_slot))

    def log_joint(self, theta: np.ndarray) -> Float[np.ndarray, "history type"]:
        return self.tiling.gather(self.runner.run(kernels.log_joint, theta))

    def scores(self, theta: np.ndarray, directions: Directions) -> Scores:
        def along(direction: np.ndarray) -> ByHistory:
            return self.tiling.gather(self.runner.run(kernels.scores, theta, None, direction))

        return np.column_stack(parallel_map(along, list(directions)))

    def weighted(self, weights: ByHistory) -> "WeightedLikelihood":
        return WeightedLikelihood(self, weights, self.placed(weights))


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

        scores, hessian = map(
            np.column_stack, zip(*parallel_map(along, list(directions)), strict=True)
        )
        return scores, (hessian + hessian.T) / 2

    def compile_hessian(self, theta: np.ndarray) -> None:
        self.likelihood.runner.compile(kernels.scores_and_curvature, theta, self.placed, theta)

    @in_float64
    def pure(self, theta: Array) -> Array:
        """The sum as plain JAX, to be traced and differentiated by the caller."""
        of, tiling = self.likelihood.runner, self.likelihood.tiling
        tables = jax.device_get(of.tables)  # ours lie on our mesh, and the caller may have another

        @jax.checkpoint
        def of_tile(arguments: tuple) -> Array:
            tile, weights = arguments
            return kernels.weighted_sum(kernels.logliks(of.program, theta, tables, tile), weights)

        return jax.lax.map(of_tile, (tiling.tiles, tiling.scatter(self.weights))).sum()
