"""An estimated schooling model: the grant's effect, under any schedule."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from dpsjax import Counterfactual, Fit, Prediction, Solution
from dpsjax.schooling.grants import Grant
from dpsjax.schooling.pass_rates import PassHistory
from dpsjax.schooling.structure import Structure
from dpsjax.settings import plain_errors
from evaluation import columns

Schedule = Grant | Mapping[str, Any] | None


class Effect(NamedTuple):
    estimate: float
    std_error: float | None
    conf_int: tuple[float, float] | None  # 95%


class Scenarios(NamedTuple):
    """Enrolment with nobody entitled to the grant, and with everybody."""

    without: Prediction
    given: Prediction

    @classmethod
    def of(cls, solution: Solution, tables: Mapping[str, Any] | None = None) -> "Scenarios":
        entitled = ({**(tables or {}), "entitled": np.full(2, x)} for x in (0.0, 1.0))
        return cls(*(solution.prediction("school", tables=each) for each in entitled))


@dataclass(frozen=True, repr=False, eq=False)
class SchoolingFit(Fit):
    """`grant` is a schedule in the form of `[schooling.grant]`; by default the model's own."""

    @property
    def schooling(self) -> Structure:
        return cast(Structure, self.specification)

    @property
    def mean_effect(self) -> float:
        return self.optima[0].quantities["mean_effect"]

    @property
    def mean_effect_std_error(self) -> float | None:
        return self.estimate.quantity_errors["mean_effect"]

    def effects(
        self, frame: pd.DataFrame | None = None, *, grant: Schedule = None, std_errors: bool = True
    ) -> pd.DataFrame:
        """Each row's enrolment `without_grant` and `with_grant`, `effect` and `std_error`."""
        frame, (without, given) = self._scenarios(frame, grant)
        table = pd.DataFrame(
            {"without_grant": without.by_row(), "with_grant": given.by_row()},
            frame.index,
        )
        table["effect"] = table["with_grant"] - table["without_grant"]
        if std_errors:
            gradients = given.gradients_by_row() - without.gradients_by_row()
            table["std_error"] = self.estimate.uncertainty.std_errors(gradients)
        return table

    def average_effect(
        self, frame: pd.DataFrame | None = None, *, grant: Schedule = None
    ) -> Effect:
        frame, scenarios = self._scenarios(frame, grant)
        return next(self._averages(scenarios, [self.row_weights(frame)]))

    def effects_by(
        self, by: str | Sequence[str], frame: pd.DataFrame | None = None, *, grant: Schedule = None
    ) -> pd.DataFrame:
        """The mean `effect` and its `std_error` in each group of rows."""
        frame, scenarios = self._scenarios(frame, grant)
        names, weights = [by] if isinstance(by, str) else list(by), self.row_weights(frame)
        keys = pd.DataFrame({name: columns.complete(frame, name).to_numpy() for name in names})
        groups = keys[weights > 0].groupby(names)
        code = groups.ngroup().reindex(keys.index).to_numpy()
        effects = self._averages(scenarios, (weights * (code == n) for n in range(groups.ngroups)))
        rows = [(each.estimate, each.std_error) for each in effects]
        return pd.DataFrame(rows, groups.size().index, ["effect", "std_error"], dtype=float)

    def long_run_effect(
        self, frame: pd.DataFrame | None = None, *, grant: Schedule = None
    ) -> Counterfactual:
        """With the schedule for all from now on, less without. See `final_means` and `totals`."""
        frame, tables = self.untreated_if_unsaid(frame), self._schedule(grant)
        given, without = (
            self.counterfactual(frame, tables=tables | {"entitled": np.full(2, x)})
            for x in (1.0, 0.0)
        )
        return given - without

    def _headline(self, quantity: str) -> str:
        error = self.mean_effect_std_error
        precision = "no standard error" if error is None else f"standard error {error:.4f}"
        return f"The grant's mean effect on enrolment is {self.mean_effect:.4f} ({precision})."

    def _scenarios(
        self, frame: pd.DataFrame | None, grant: Schedule
    ) -> tuple[pd.DataFrame, Scenarios]:
        solution = self.solution_for(self.untreated_if_unsaid(frame))
        return solution.rows(), Scenarios.of(solution, self._schedule(grant))

    def untreated_if_unsaid(self, frame: pd.DataFrame | None) -> pd.DataFrame | None:
        """For a place that has had no experiment."""
        name = self.schooling.settings.treatment
        return frame if frame is None or not name or name in frame else frame.assign(**{name: 0})

    def _schedule(self, grant: Schedule) -> dict[str, np.ndarray]:
        c = self.schooling.settings
        with plain_errors("grant"):
            return (
                {}
                if grant is None
                else {"grant": Grant.model_validate(grant).table(c.ages, c.last_grade)}
            )

    def _averages(self, scenarios: Scenarios, weights: Iterable[np.ndarray]) -> Iterator[Effect]:
        first, second = itertools.tee(weights)
        pairs = zip(
            scenarios.without.means(first),
            scenarios.given.means(second),
            strict=True,
        )
        for (without, without_gradient), (given, given_gradient) in pairs:
            estimate = given - without
            error = float(self.estimate.uncertainty.std_errors(given_gradient - without_gradient))
            margin = self.critical_value * error
            if np.isnan(error):
                yield Effect(estimate, None, None)
            else:
                yield Effect(estimate, error, (estimate - margin, estimate + margin))

    def own_warnings(self) -> list[str]:
        found = []
        if self.model.parameters["grant_ratio"].fixed:
            found.append(
                "Nobody in the data gets a grant, so grant_ratio is not identified. It is fixed at "
                f"{self.params['grant_ratio']:g}, and the effect rests on that assumption."
            )
            if self.flags.get("wage") != "fixed" and not self.clearly_positive("wage"):
                found.append(
                    "The effect is unsupported: it rests on wage, which is not clearly positive."
                )
        if isinstance(self.schooling.settings.pass_rates, PassHistory):
            found.append("The standard errors take the estimated pass rates as known.")
        if equation := self.schooling.settings.wage.equation:
            found.append(
                f"The standard errors take the wage equation, from {equation.earners:,} earners, "
                "as known."
            )
        error = self.mean_effect_std_error
        others = [each.mean_effect or 0.0 for each in self.estimate.other_priors]
        if error and any(abs(effect - self.mean_effect) > error for effect in others):
            found.append(
                f"The effect depends on the prior: it is {others[0]:.4f} at a third of its scale, "
                f"and {others[1]:.4f} at three times."
            )
        return found

    def clearly_positive(self, name: str) -> bool:
        return self.params[name] > self.critical_value * (self.std_errors[name] or np.inf)
