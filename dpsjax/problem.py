"""A model and the data to estimate it on."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from dpsjax.blas import one_blas_thread
from dpsjax.engine.likelihood import Likelihood, WeightedLikelihood
from dpsjax.engine.misfits import gaps_in, refuse_misfits
from dpsjax.engine.model import Model
from dpsjax.engine.primitives import refuse_unused
from dpsjax.engine.sample import read_sample
from dpsjax.engine.threads import meanwhile
from dpsjax.engine.workers import Scheduler, workers_at
from dpsjax.estimation.climbers import Climbers, Progress
from dpsjax.estimation.estimate import estimate
from dpsjax.estimation.objective import Objective
from dpsjax.estimation.people import read_people, row_weights
from dpsjax.estimation.settings import EstimationSettings
from dpsjax.estimation.space import parameter_space
from dpsjax.fit import Columns, Data, Fit
from dpsjax.schooling.fit import DEFAULT_PRIOR, SchoolingFit
from dpsjax.schooling.model import SchoolingModel
from dpsjax.settings import plain_errors
from evaluation import columns
from evaluation.collinearity import refuse_collinear
from evaluation.errors import InputError


class Problem:
    """The named arguments are columns. Further keywords are those of `[estimation]`.

    With `person`, a person's rows share one type. `weights` are sampling weights, and `frequency`
    counts identical people. The `moves` between a person's consecutive rows are checked against
    the model; or they are also scored, as terms of the likelihood; or they are ignored.
    """

    @one_blas_thread()
    def __init__(
        self,
        model: Model | SchoolingModel,
        frame: pd.DataFrame,
        *,
        choice: str,
        person: str | None = None,
        cluster: str | None = None,
        weights: str | None = None,
        frequency: str | None = None,
        moves: Literal["check", "score", "ignore"] = "check",
        **settings: Any,
    ) -> None:
        with plain_errors("Problem"):
            self.settings = EstimationSettings(**settings)
        if isinstance(model, SchoolingModel):
            model = model.with_wage_equation(frame)
            frame = model.settings.with_wage_level(frame)
        self.frame = frame.copy()
        self.columns = Columns(choice, person, cluster, weights, frequency, moves)
        self.schooling = model if isinstance(model, SchoolingModel) else None
        if isinstance(model, SchoolingModel):
            sampling, copies = row_weights(frame, weights, frequency)
            model = model.declare(frame, sampling * copies, self.settings.fixed)
        self.model = model
        if choice in (*model.variables, *model.covariates, *model.types.shares):
            raise InputError(f"Column '{choice}' is the choice, so it cannot also explain it.")
        self._sample = read_sample(model, frame, choice, person)
        self._people = read_people(self._sample, frame, weights, frequency, cluster)
        terms = self._sample.share_terms[1:, self._people.history_weights > 0]
        refuse_collinear(dict(zip(model.types.terms[1:], terms, strict=True)), "the type shares")
        self._likelihood = Likelihood(model, self._sample, score_moves=moves == "score")
        refuse_unused(model, self._likelihood.primitives)
        refuse_misfits(self._likelihood, frame, moves)
        self._weighted = self._likelihood.weighted(self._people.history_weights)

    @property
    def parameter_names(self) -> list[str]:
        return self.model.parameter_names

    def loglik(self, params: Mapping[str, float]) -> float:
        """The weighted sum over people, without the prior."""
        return self._weighted.loglik(self._theta(params))

    def loglik_and_gradient(self, params: Mapping[str, float]) -> tuple[float, dict[str, float]]:
        value, lane_scores = self._weighted.loglik_and_lane_scores(self._theta(params))
        return value, dict(zip(self.parameter_names, lane_scores.sum(axis=0).tolist(), strict=True))

    def information(self, params: Mapping[str, float]) -> np.ndarray:
        """Minus the exact Hessian of `loglik`, in the order of `parameter_names`."""
        return -self._weighted.scores_and_hessian(self._theta(params), np.eye(len(params)))[1]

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
        **settings: Any,
    ) -> Fit:
        """Keywords override the problem's settings. Finished starts are kept in `checkpoint`.

        With a `scheduler`, a Dask client or its address, the starts run on that cluster.
        """
        with plain_errors("fit"):
            chosen = EstimationSettings(**{**dict(self.settings), **settings})
        priors = {"none": None, "default": DEFAULT_PRIOR if self.schooling else None}
        prior = priors[chosen.prior] if isinstance(chosen.prior, str) else chosen.prior
        objective = self._objective(chosen, prior)
        if chosen.estimator == "npl":  # its probabilities belong to one maximum
            chosen = chosen.model_copy(update={"starts": 1})
        folder = Path(checkpoint) if checkpoint else None
        prepare = functools.partial(objective.weighted.compile_hessian, objective.space.given)
        with workers_at(scheduler) as workers, meanwhile(prepare):
            climbers = Climbers(chosen.optimizer, workers, folder, progress)
            found = estimate(objective, self._people, chosen, climbers)
        found = replace(found, warnings=found.warnings + gaps_in(self._likelihood))
        fit = Fit(self.model, self.columns, found, Data(self.frame, self._likelihood))
        return SchoolingFit.of(fit, self.schooling) if self.schooling else fit

    def with_model(self, model: Model | SchoolingModel) -> "Problem":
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
        return Problem(model, self.frame, **self.columns._asdict(), **settings)

    def _objective(self, chosen: EstimationSettings, prior: float | None) -> Objective:
        def of(weighted: WeightedLikelihood) -> Objective:
            space = parameter_space(weighted, chosen.start, chosen.fixed, chosen.bounds, prior)
            self._refuse_impossible_start(objective := Objective(weighted, space))
            return objective

        if (chosen.estimator, chosen.start_from) == ("likelihood", "declared"):
            return of(self._weighted)
        from dpsjax.estimation import choice_probabilities  # scikit-learn, which others can spare

        if chosen.estimator == "hotz_miller" and self.model.types.count > 1:
            raise InputError(
                "The data do not show each type's choice probabilities, so Hotz and Miller's "
                'estimator fails with types. Use estimator="npl", or start_from="hotz_miller".'
            )
        pseudo = of(choice_probabilities.under_observed_choices(self._weighted))
        if chosen.estimator == "likelihood":
            start = choice_probabilities.at_maximum(pseudo)
            return Objective(self._weighted, replace(pseudo.space, given=start))
        return choice_probabilities.nested(pseudo) if chosen.estimator == "npl" else pseudo

    def _theta(self, params: Mapping[str, float]) -> np.ndarray:
        return np.array(self.model.in_order(params), dtype=float)

    def _refuse_impossible_start(self, objective: Objective) -> None:
        space = objective.space
        if np.isfinite(objective(space.point(space.given)).value):
            return
        logliks = self._likelihood.logliks(space.given)[self._sample.history_of_row]
        columns.refuse_rows(
            self.frame,
            ~np.isfinite(logliks),
            "At the starting values, the observed choice is unavailable or has no finite utility, "
            "or what followed it is impossible,",
            "Check those rows, and the model's functions in the states that they lead to.",
        )
        raise InputError(
            "At the starting values the likelihood's gradient is not finite. Look for a square "
            "root or logarithm of zero, also in the branch of a jnp.where that is not taken."
        )
