"""A model and the data to estimate it on."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from dpsjax.estimators.likelihood import LikelihoodCriterion
from dpsjax.estimators.panel import about_the_panel, joined
from dpsjax.estimators.sampling_error import Units
from dpsjax.estimators.two_step import likelihood_gradient, with_first_stage
from dpsjax.layout.people import filled_within, row_weights
from dpsjax.model.declaration import Model
from dpsjax.optimise.estimate import Estimate, estimate
from dpsjax.optimise.multistart import Multistart, Progress
from dpsjax.optimise.objective import Objective
from dpsjax.optimise.settings import EstimationSettings
from dpsjax.optimise.space import parameter_space
from dpsjax.results.data import Columns, Data
from dpsjax.results.fit import Fit
from dpsjax.results.quantities import completed
from dpsjax.results.specification import Declared, Specification, specification_of
from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.scheduler import workers_at
from dpsjax.runtime.threads import in_background
from dpsjax.runtime.workers import Scheduler
from dpsjax.settings import plain_errors
from dpsjax.solver.unsolved import refuse_unsolved
from evaluation import columns
from evaluation.errors import InputError


class Problem:
    """A model, or a `Specification`, joined to the data that will estimate it.

    The named arguments are columns. Further keywords are those of `[estimation]`.

    With `person`, a person's rows share one type. `weights` are sampling weights, and `frequency`
    counts identical people. The `moves` between a person's consecutive rows are checked against
    the model; or they are also scored, as terms of the likelihood; or they are ignored. By default
    they are scored if their probabilities read a parameter. Skipped periods, and choices or states
    that are missing, are summed over.
    """

    @one_blas_thread()
    def __init__(
        self,
        model: Model | Specification,
        frame: pd.DataFrame,
        *,
        choice: str,
        person: str | None = None,
        cluster: str | None = None,
        weights: str | None = None,
        frequency: str | None = None,
        moves: Literal["check", "score", "ignore"] | None = None,
        **settings: Any,
    ) -> None:
        with plain_errors("Problem"):
            self.settings = EstimationSettings(**settings)
        frame = filled_within(frame, person, [cluster, weights, frequency])
        counted = np.multiply(*row_weights(frame, weights, frequency))
        specification, frame, model = specification_of(model).declared_on(frame, counted, person)
        specification.check(frame, model.by_label(self.settings.fixed))
        named = Columns(choice, person, cluster, weights, frequency)
        self._moves, self.frame = moves, frame.drop(columns=list(model.hidden), errors="ignore")
        self.columns, self._likelihood, self._people = joined(model, self.frame, named, moves)
        self.model, self._sample = self._likelihood.model, self._likelihood.sample
        self.specification = specification.for_parameters(self.model.parameter_names)
        self._criterion = LikelihoodCriterion(self._likelihood, self._people.weights)
        self._weighted = self._criterion.weighted

    @property
    def parameter_names(self) -> list[str]:
        return self.model.parameter_names

    def loglik(self, params: Mapping[str, float]) -> float:
        """The weighted sum over people, without the prior."""
        return self._weighted.loglik(self._theta(params))

    def loglik_and_gradient(self, params: Mapping[str, float]) -> tuple[float, dict[str, float]]:
        theta = self._theta(params)
        value, lane_scores = self._criterion.value_and_scores(theta, np.full(len(theta), True))
        return value, dict(zip(self.parameter_names, lane_scores.sum(axis=0).tolist(), strict=True))

    def information(self, params: Mapping[str, float]) -> np.ndarray:
        """Minus the exact Hessian of `loglik`, in the order of `parameter_names`."""
        theta = self._theta(params)
        return -self._weighted.scores_and_hessian(theta, np.eye(len(theta)))[1]

    @functools.cached_property
    def loglik_function(self) -> Callable[[Mapping[str, Any]], jax.Array]:
        """`loglik` as a pure JAX function of `{name: value}`, for NumPyro or your own objective."""

        def loglik(params: Mapping[str, Any]) -> jax.Array:
            if not jax.config.read("jax_enable_x64"):
                raise InputError(
                    "This function needs float64. Call it within `with jax.enable_x64():`, "
                    'or after `jax.config.update("jax_enable_x64", True)`.'
                )
            return self._weighted.pure(jnp.array(self.model.in_order(params), dtype=float))

        return loglik

    @one_blas_thread()
    def fit(
        self,
        *,
        checkpoint: str | Path | None = None,
        progress: Progress | None = None,
        scheduler: Scheduler = None,
        first_stage_errors: bool = True,
        **settings: Any,
    ) -> Fit:
        """Keywords override the problem's settings. Finished starts are kept in `checkpoint`.

        With a `scheduler`, a Dask client or its address, the starts run on that cluster.
        Without `first_stage_errors`, the errors take any first stage as known, which saves time.
        """
        with plain_errors("fit"):
            chosen = EstimationSettings(**{**dict(self.settings), **settings})
        priors = {"none": None, "default": self.specification.default_prior}
        prior = priors[chosen.prior] if isinstance(chosen.prior, str) else chosen.prior
        objective = self._objective(chosen, prior)
        if chosen.estimator == "npl":  # its probabilities belong to one maximum
            chosen = chosen.model_copy(update={"starts": 1})
        folder = Path(checkpoint) if checkpoint else None
        weighted = cast(LikelihoodCriterion, objective.criterion).weighted
        prepare = functools.partial(weighted.compile_hessian, objective.space.given)
        with workers_at(scheduler) as workers, in_background(prepare):
            multistart = Multistart(chosen.optimizer, workers, folder, progress)
            found = estimate(objective, self._people, chosen, multistart)
        if first_stage_errors:
            found = self._with_first_stage(found, Objective(self._criterion, objective.space))
        found = replace(
            found, warnings=found.warnings + about_the_panel(self._likelihood, self._people, found)
        )
        data = Data(self.model, self.frame, self.columns, self._likelihood)
        return completed(Fit.of((self.specification, self.model, self.columns, found), data))

    def declared_again(self) -> Model:
        """What the specification makes of the same rows now."""
        counted = self.columns.row_weights(self.frame)
        return self.specification.declared_on(self.frame, counted).model

    def with_model(self, model: Model | Specification) -> "Problem":
        """The same data and settings, less those about parameters of particular types."""
        settings = self.settings.model_dump(exclude_unset=True)
        typed = {
            x
            for name, each in self.model.parameters.items()
            if each.by_type
            for x in self.model.labels(name)
        }
        typed |= set(self.model.types.parameter_names)
        for key in settings.keys() & {"start", "fixed", "bounds"}:
            settings[key] = {name: x for name, x in settings[key].items() if name not in typed}
        named: Any = dict(zip(Columns._fields[:5], self.columns, strict=False))
        return Problem(model, self.frame, **named, moves=self._moves, **settings)

    def _with_first_stage(self, found: Estimate, objective: Objective) -> Estimate:
        """By the likelihood's derivatives, which those of a pseudo-likelihood approach."""
        declared, people = Declared(self.specification, self.frame, self.model), self._people
        gradient = likelihood_gradient(declared, self.columns, people.weights, self._likelihood)
        return with_first_stage(found, declared, objective, Units.of(people), gradient)

    def _objective(self, chosen: EstimationSettings, prior: float | None) -> Objective:
        def of(criterion: LikelihoodCriterion) -> Objective:
            space = parameter_space(criterion, chosen.start, chosen.fixed, chosen.bounds, prior)
            self._refuse_impossible_start(objective := Objective(criterion, space))
            return objective

        if (chosen.estimator, chosen.start_from) == ("likelihood", "declared"):
            return of(self._criterion)
        from dpsjax.estimators import choice_probabilities  # scikit-learn, which others can spare

        return choice_probabilities.objective_of(chosen, self._criterion, self._people, of)

    def _theta(self, params: Mapping[str, float]) -> np.ndarray:
        return np.array(self.model.in_order(params), dtype=float)

    def _refuse_impossible_start(self, objective: Objective) -> None:
        space = objective.space
        if np.isfinite(objective(space.point(space.given)).value):
            return
        refuse_unsolved(self._likelihood, space.given)
        logliks = self._likelihood.logliks(space.given)[self._sample.history_of_row]
        columns.refuse_rows(
            self.frame,
            ~np.isfinite(logliks),
            "At the starting values, the observed choice is unavailable or has no finite utility, "
            "or what followed it is impossible,",
            "Check those rows, and the model's functions where they lead, or try other starts.",
        )
        raise InputError(
            "At the starting values the likelihood's gradient is not finite. Look for a square "
            "root or logarithm of zero, also in the branch of a jnp.where that is not taken."
        )
