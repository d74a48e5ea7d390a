"""The schooling model as a specification: its first stages, its headline effect, and its file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd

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
        return type(self)(**dict(self.settings) | {"types": count})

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
        return {"mean_effect": fit.average_effect().std_error}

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
