"""An estimated schooling model: the grant's effect, under any schedule."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from dpsjax import Counterfactual, Fit, Prediction, Solution
from dpsjax.schooling.grants import Grant
from dpsjax.schooling.structure import Structure
from dpsjax.settings import plain_errors
from evaluation import columns

Schedule = Grant | Mapping[str, Any] | None


class Effect(NamedTuple):
    estimate: float
    std_error: float | None
    conf_int: tuple[float, float] | None  # 95%, covering close rival maxima and the other priors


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
        rows = self.untreated_if_unsaid(frame)
        frame, (without, given) = self._scenarios(rows, grant)
        table = pd.DataFrame(
            {"without_grant": without.by_row(), "with_grant": given.by_row()},
            frame.index,
        )
        table["effect"] = table["with_grant"] - table["without_grant"]
        if std_errors:
            gradients = given.gradients_by_row() - without.gradients_by_row()
            table["std_error"] = self.std_errors_of(lambda x: x._effects(grant), gradients, rows)
        return table

    def average_effect(
        self, frame: pd.DataFrame | None = None, *, grant: Schedule = None
    ) -> Effect:
        """The mean effect, with an interval that covers close rival maxima and other priors."""
        fit = self._on(frame)
        weights = fit.row_weights()
        (estimate,), (error,) = fit._averages(grant, lambda: iter([weights]))
        if np.isnan(error):
            return Effect(float(estimate), None, None)
        ends = fit.interval(lambda x: np.average(x._effects(grant), weights=weights), error)
        return Effect(float(estimate), float(error), ends)

    def mean_effect_error(self) -> float | None:
        """Worked out afresh, where `mean_effect_std_error` is as it was stored."""
        error = self._averages(None, lambda: iter([self.row_weights()]))[1][0]
        return None if np.isnan(error) else float(error)

    def effects_by(
        self, by: str | Sequence[str], frame: pd.DataFrame | None = None, *, grant: Schedule = None
    ) -> pd.DataFrame:
        """The mean `effect` and its `std_error` in each group of rows."""
        fit = self._on(frame)
        frame = fit.rows()
        names, weights = [by] if isinstance(by, str) else list(by), self.row_weights(frame)
        keys = pd.DataFrame({name: columns.complete(frame, name).to_numpy() for name in names})
        groups = keys[weights > 0].groupby(names)
        code = groups.ngroup().reindex(keys.index).to_numpy()
        found = fit._averages(grant, lambda: (weights * (code == n) for n in range(groups.ngroups)))
        return pd.DataFrame(np.transpose(found), groups.size().index, ["effect", "std_error"])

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
        precision = self._precision(quantity, ".4f")
        return f"The grant's mean effect on enrolment is {self.mean_effect:.4f} ({precision})."

    def _on(self, frame: pd.DataFrame | None) -> "SchoolingFit":
        return replace(self, data=self.solution_for(self.untreated_if_unsaid(frame)).data)

    def _effects(self, grant: Schedule) -> np.ndarray:
        without, given = self._scenarios(None, grant)[1]
        return given.by_row() - without.by_row()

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

    def _averages(
        self, grant: Schedule, weights: Callable[[], Iterator[np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean effect under each set of weights, and its error."""

        def means(fit: SchoolingFit) -> list[float]:
            effects = fit._effects(grant)
            return [np.average(effects, weights=each) for each in weights()]

        without, given = (
            np.array([[mean, *gradient] for mean, gradient in each.means(weights())])
            for each in self._scenarios(None, grant)[1]
        )
        change = given - without
        return change[:, 0], self.std_errors_of(means, change[:, 1:])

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
        if (equation := self.schooling.settings.wage.equation) and not equation.regression:
            found.append(
                "The wage equation came without its earners, so the standard errors take it as "
                "known. Leave it out, and it is estimated from the roster."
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
