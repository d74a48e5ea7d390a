"""Fits of reweighted people, first stages included, on code that is compiled once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dpsjax.engine.likelihood import Likelihood
from dpsjax.engine.sample import read_sample
from dpsjax.estimation.climb import CONVERGED, ascend, climb
from dpsjax.estimation.estimate import Optimum
from dpsjax.estimation.finish import finish
from dpsjax.estimation.labels import TypeLabels
from dpsjax.estimation.objective import Evaluation, Objective
from dpsjax.estimation.people import read_people
from dpsjax.estimation.space import parameter_space
from dpsjax.estimation.trust_region import best_step
from dpsjax.fit import Data, Fit
from dpsjax.problem import Problem
from dpsjax.schooling.fit import Scenarios, SchoolingFit
from dpsjax.schooling.model import SchoolingModel
from dpsjax.schooling.offers import ROSTER_LEVEL
from evaluation import InputError, columns

COUNT = "times drawn"  # the frequency column of a refit's rows


class Refit(NamedTuple):
    fit: Fit  # it has estimates and predicts, but has no errors of its own
    objective: Objective


class Refitter:
    """A unit is a cluster, or a person where there are none. Climbs start at the fit's maximum."""

    def __init__(self, problem: Problem, fit: Fit) -> None:
        if fit.estimate.estimator != "likelihood" or list(fit.params) != problem.parameter_names:
            raise InputError("Give this problem's own fit, by maximum likelihood.")
        if not fit.converged:
            raise InputError("The fit did not converge, so there is no maximum to start from.")
        self.problem, self.fit, named = problem, fit, problem.columns
        frame, self._wage_example = problem.frame, None
        if problem.schooling and (c := problem.schooling.settings).wage.from_roster:
            # Children whom a wage equation could ever tell apart get lanes of their own.
            code = columns.cell_codes(frame, [*c.wage.columns, c.male])
            frame, self._wage_example = (
                frame.assign(**{ROSTER_LEVEL: code}),
                np.unique(code, return_index=True)[1],
            )
        self.sample = read_sample(problem.model, frame, named.choice, named.person)
        self._likelihood = Likelihood(problem.model, self.sample, named.moves == "score")
        self.people = read_people(self.sample, frame, named.weights, named.frequency, named.cluster)
        self.unit = (
            np.arange(len(self.people.copies))
            if self.people.cluster is None
            else self.people.cluster
        )
        free = np.array([fit.flags.get(name) != "fixed" for name in fit.params])
        self._information = problem.information(fit.params)[np.ix_(free, free)]

    def __call__(self, copies: np.ndarray) -> Refit:
        """`copies` has how many times each person counts."""
        fit, problem = self.fit, self.problem
        weights = copies * self.people.sampling / np.average(self.people.sampling, weights=copies)
        of_row = weights[self.sample.person_of_row]
        frame = problem.frame.assign(**{COUNT: copies[self.sample.person_of_row]})
        fixed = {name: fit.params[name] for name, flag in fit.flags.items() if flag == "fixed"}
        likelihood, schooling = self._likelihood, problem.schooling
        if schooling:
            schooling, frame, likelihood = self._first_stages(schooling, frame, of_row, fixed)
        weighted = likelihood.weighted(self.sample.per_history(weights))
        space = parameter_space(weighted, {}, fixed, fit.estimate.bounds, fit.optima[0].prior)
        for name in set(fit.params) - set(fixed) - set(space.free_names):
            raise InputError(f"Those drawn do not identify {name}.")
        objective = Objective(weighted, replace(space, given=fit.theta))
        at = objective(space.within_bounds(space.point(fit.theta)))
        if not np.isfinite(at.value):
            raise InputError("The likelihood is not finite at the estimate.")
        end, converged = self._climbed(objective, at)
        optimum = Optimum(space.params(end.point), end.loglik, end.value, 1, converged, space.prior)
        found = replace(
            fit,
            declared=likelihood.model,
            columns=fit.columns._replace(frequency=COUNT),
            estimate=replace(fit.estimate, optima=[optimum], other_priors=[]),
            data=Data(frame, likelihood),
        )
        if isinstance(found, SchoolingFit) and schooling:
            effects = Scenarios.of(found.rows(None).likelihood).by_row(found.theta)
            found = replace(
                found, schooling=schooling, mean_effect=np.average(effects, weights=of_row)
            )
        return Refit(found, objective)

    def _climbed(self, objective: Objective, at: Evaluation) -> tuple[Evaluation, bool]:
        """A Hessian costs more than the climb, so the exact one at the estimate guides and judges
        each refit. Only one that fails by it gets Hessians of its own."""
        space = objective.space
        relabel = TypeLabels(objective.likelihood.model, space).in_order
        curvature = self._information * np.outer(space.scale, space.scale) + space.precision
        at = ascend(objective, at, curvature, CONVERGED / 1000)
        if best_step(space.bounded_only_at(at.point), at, curvature, radius=1.0).gain < CONVERGED:
            return at._replace(point=relabel(at.point)), True
        summit = finish(objective, climb(objective, at), relabel)
        return summit.at, summit.converged

    def _first_stages(
        self,
        schooling: SchoolingModel,
        frame: pd.DataFrame,
        weights: np.ndarray,
        fixed: dict[str, float],
    ) -> tuple[SchoolingModel, pd.DataFrame, Likelihood]:
        likelihood = self._likelihood
        if self._wage_example is not None:
            settings = schooling.settings.with_wages_refitted(frame, frame[COUNT].to_numpy())
            schooling, frame = SchoolingModel(**dict(settings)), settings.with_wage_level(frame)
            levels = frame[ROSTER_LEVEL].to_numpy()[self._wage_example]
            likelihood = likelihood.with_covariate(ROSTER_LEVEL, levels)
        model = schooling.declare(frame, weights, fixed)
        likelihood = likelihood.with_tables(model.tables)
        likelihood.model = model  # the same functions, with this sample's scales for the prior
        return schooling, frame, likelihood
