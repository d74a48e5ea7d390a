"""The schooling model as a specification: its first stages, its headline effect, and its file."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from dpsjax import Model, Parameter, Specification
from dpsjax.schooling import calibration
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.schooling.offers import ROSTER_LEVEL
from dpsjax.schooling.pass_rates import PassHistory
from dpsjax.schooling.structure import Structure
from evaluation import columns
from evaluation.roster import Roster


class SchoolingModel(Structure, Specification):
    """Each year a child goes to school or works. The keywords are those of `[schooling]`."""

    # In scales. benchmarks/monte_carlo.py compares it with others; docs/figures.md has the result.
    default_prior = 1.5
    fit_class = SchoolingFit

    def with_wage_equation(self, source: pd.DataFrame | Roster) -> Self:
        return type(self)(**dict(self.settings.with_wage_equation(source)))

    def with_types(self, count: int) -> Self:
        return self._with(types=count)

    def for_people(self, frame: pd.DataFrame, weights: np.ndarray, person: str | None) -> Self:
        c = self.settings
        if c.type_shares is not None or c.types == 1:
            return self
        return self._with(type_shares=calibration.first_states(c, frame, weights, person))

    def for_parameters(self, names: Collection[str]) -> Self:
        c = self.settings
        if c.type_shares is not None:
            return self
        return self._with(type_shares=[x for x in (c.age, c.grade) if f"share[2:{x}]" in names])

    def _with(self, **changes: Any) -> Self:
        return type(self)(**dict(self.settings) | changes)

    def first_stage(self, frame: pd.DataFrame, weights: np.ndarray) -> Self:
        """An equation from a whole roster stands, except in a draw, which has its own."""
        if not self.settings.wage.from_roster:
            return self
        if self.TIMES_DRAWN not in frame:
            return self.with_wage_equation(frame)
        counts = frame[self.TIMES_DRAWN].to_numpy()
        return type(self)(**dict(self.settings.with_wages_refitted(frame, counts)))

    def with_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        c = self.settings
        flags = {name: columns.binary(frame, name) for name in (c.male, c.treatment) if name}
        # They differ from their codes only where those are labelled yes and no.
        coded = {x: y for x, y in flags.items() if (columns.numbers(frame, x) != y).any()}
        frame = c.with_wage_level(frame.assign(**coded))
        calibration.checked_columns(self, frame)
        return frame

    @property
    def added_columns(self) -> Mapping[str, Sequence[str]]:
        c = self.settings
        return {ROSTER_LEVEL: [*c.wage.columns, c.male]} if c.wage.from_roster else {}

    def declare(self, frame: pd.DataFrame, weights: np.ndarray) -> Model:
        """The model, with its parameters' scales and any pass rates taken from this sample."""
        c, rates = self.settings, self.settings.pass_rates
        parameters = calibration.parameters(self, frame, weights)
        if isinstance(rates, PassHistory):
            rates = rates.estimate(frame, c.age, c.grade, c.ages, c.grades, weights)
        return self.with_inputs(parameters, calibration.tables(c, rates))

    def influence(
        self, frame: pd.DataFrame, weights: np.ndarray, unit: np.ndarray, shift: np.ndarray
    ) -> tuple[Any, np.ndarray]:
        """On the wage equation's coefficients, and then on the pass rates."""
        c, equation, parts = self.settings, self.settings.wage.equation, []
        if equation and equation.regression:
            parts.append(equation.influence(frame, unit))
        if isinstance(c.pass_rates, PassHistory):
            rows, slopes = c.pass_rates.influence(frame, c.age, c.grade, c.ages, c.grades, weights)
            parts.append((sparse.csr_array((shift, (unit, np.arange(len(unit))))) @ rows, slopes))
        if not parts:
            return None, np.zeros((0, 0))
        sums, slopes = zip(*parts, strict=True)
        for each in sums:  # the roster may have further units
            each.resize(sums[0].shape[0], each.shape[1])
        return sparse.hstack(sums, format="csr"), linalg.block_diag(*slopes)

    def shifted(self, model: Model, change: np.ndarray) -> tuple[Self, Model]:
        moved, equation, rates = copy(self), self.settings.wage.equation, model.tables["pass_rate"]
        if equation and equation.regression:
            own, change = np.split(change, [len(equation.regression.names)])
            moved.settings = self.settings.with_equation(equation.shifted(own))
        if len(change):
            rates = np.clip(rates + change.reshape(np.shape(rates)), 0, 1)
        return moved, replace(model, tables=calibration.tables(moved.settings, rates))

    def without_data(self) -> Model:
        c = self.settings
        if isinstance(c.pass_rates, PassHistory) or (c.wage.from_roster and not c.wage.equation):
            return super().without_data()
        return self.with_inputs(calibration.unscaled(self), calibration.tables(c, c.pass_rates))

    def check(self, frame: pd.DataFrame, fixed: Collection[str]) -> None:
        calibration.refuse_collinear_terms(self, frame, fixed)

    def quantities(self, fit: SchoolingFit) -> dict[str, float]:
        effects = fit.effects(std_errors=False)["effect"]
        return {"mean_effect": float(np.average(effects, weights=fit.row_weights()))}

    def quantity_errors(self, fit: SchoolingFit) -> dict[str, float | None]:
        return {"mean_effect": fit.mean_effect_error()}

    def warnings(self, fit: SchoolingFit) -> list[str]:
        return fit.own_warnings()

    def state(self, model: Model) -> dict[str, Any]:
        return {
            "settings": self.settings.model_dump(mode="json"),
            "parameters": {name: asdict(each) for name, each in model.parameters.items()},
            "tables": dict(model.tables),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> tuple[Self, Model]:
        schooling = cls(**state["settings"])
        parameters = {
            name: Parameter(**{key: value for key, value in each.items() if value is not None})
            for name, each in state["parameters"].items()
        }
        tables = {name: np.array(table) for name, table in state["tables"].items()}
        return schooling, schooling.with_inputs(parameters, tables)
