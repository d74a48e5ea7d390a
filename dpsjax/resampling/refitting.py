"""Fits of reweighted people, first stages included, on code that is compiled once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpsjax.estimators.likelihood import LikelihoodCriterion
from dpsjax.estimators.problem import Problem
from dpsjax.estimators.sampling_error import fixed_values
from dpsjax.layout.people import read_people
from dpsjax.model.frozen import refuse_changed
from dpsjax.optimise.ascent import CONVERGED, ascend, maximise
from dpsjax.optimise.convergence import finish, judge
from dpsjax.optimise.criterion import Curvature
from dpsjax.optimise.estimate import Optimum
from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.pilot import measured_again
from dpsjax.optimise.space import parameter_space
from dpsjax.optimise.type_labels import TypeLabels
from dpsjax.resampling.draws import one_at_a_time
from dpsjax.results.data import Data
from dpsjax.results.fit import Fit
from dpsjax.results.relayout import Relayout
from dpsjax.results.specification import Declared, Specification
from dpsjax.solver.likelihood import Likelihood
from evaluation import InputError


class Refit(NamedTuple):
    fit: Fit  # it has estimates and predicts, but has no errors of its own
    objective: Objective
    likelihood: Likelihood
    copies: np.ndarray


class Refitter:
    """A unit is a cluster, or a person where there are none. Refits start at the fit's maximum."""

    def __init__(self, problem: Problem, fit: Fit) -> None:
        if fit.estimate.estimator != "likelihood" or list(fit.params) != problem.parameter_names:
            raise InputError("Give this problem's own fit, by maximum likelihood.")
        if not fit.converged:
            raise InputError("The fit did not converge, so there is no maximum to start from.")
        self.problem, self.fit, named, frame = problem, fit, problem.columns, problem.frame
        refuse_changed(problem.model, problem.declared_again())
        declared = Declared(problem.specification, frame, problem.model)
        self._laid_out = Relayout(declared, named.likelihood, named.choice)
        self.sample = self._laid_out.coded.sample
        self.people = read_people(self.sample, frame, named.weights, named.frequency, named.cluster)
        self.unit = (
            np.arange(len(self.people.copies))
            if self.people.cluster is None
            else self.people.cluster
        )
        free = np.array([fit.flags.get(name) != "fixed" for name in fit.params])
        self._information = problem.information(fit.params)[np.ix_(free, free)]
        fixed = {name: fit.params[name] for name, flag in fit.flags.items() if flag == "fixed"}
        self._settings, whole = (fit.estimate.bounds, fit.optima[0].prior), problem._criterion
        space = parameter_space(whole, {}, fixed, *self._settings)
        self._space = measured_again(whole, space, fit.theta)

    def __call__(self, copies: np.ndarray) -> Refit:
        """`copies` has how many times each person counts."""
        fit, problem, person = self.fit, self.problem, self.sample.person_of_row
        weights = copies * self.people.sampling / np.average(self.people.sampling, weights=copies)
        frame = problem.frame.assign(**{Specification.TIMES_DRAWN: copies[person]})
        with one_at_a_time(problem.specification.has_first_stage):
            declared = problem.specification.declared_on(frame, weights[person])
        if declared.model.parameter_names != problem.parameter_names:
            raise InputError("Those drawn give a model with other parameters.")
        likelihood = self._laid_out(declared)
        criterion = LikelihoodCriterion(likelihood, weights)
        old, new = fixed_values(problem.model), fixed_values(declared.model)
        theta = np.where(fit.theta == old, new, fit.theta)
        values = zip(fit.params, theta.tolist(), strict=True)
        fixed = {name: value for name, value in values if fit.flags.get(name) == "fixed"}
        space = parameter_space(criterion, {}, fixed, *self._settings, like=self._space)
        for name in set(fit.params) - set(fixed) - set(space.free_names):
            raise InputError(f"Those drawn do not identify {name}.")
        objective = Objective(criterion, replace(space, given=theta))
        at = objective(space.within_bounds(space.point(fit.theta)))
        if not np.isfinite(at.value):
            raise InputError("The likelihood is not finite at the estimate.")
        end, converged = self._maximised(objective, at)
        optimum = Optimum(
            space.params(end.point), end.criterion, end.value, 1, converged, space.prior
        )
        drawn = fit.columns._replace(frequency=Specification.TIMES_DRAWN)
        found = replace(
            fit,
            specification=declared.specification,
            declared=declared.model,
            columns=drawn,
            estimate=replace(fit.estimate, optima=[optimum], other_priors=[]),
            data=Data(declared.model, declared.frame, drawn, likelihood),
        )
        return Refit(found, objective, likelihood, copies)

    def _maximised(self, objective: Objective, at: Evaluation) -> tuple[Evaluation, bool]:
        """A Hessian costs more than the refit, so the exact one at the estimate guides and judges
        each. Only a refit that fails by it gets Hessians of its own."""
        space = objective.space
        relabel = TypeLabels(objective.criterion.model, space).in_order
        information = self._information * np.outer(space.scale, space.scale)
        at = ascend(objective, at, information + space.precision, CONVERGED / 1000)
        if judge(objective, at, Curvature(information, at.lane_scores)).converged:
            return at._replace(point=relabel(at.point)), True
        tested = finish(objective, maximise(objective, at), relabel)
        return tested.at, tested.converged
