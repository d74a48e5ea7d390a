"""A schooling fit beside what the data say with no model."""

import numpy as np
import pandas as pd

from dpsjax.schooling import calibration
from dpsjax.schooling.fit import SchoolingFit
from evaluation import InputError, columns
from reduced_form import CellEffect, cell_effect, cell_means_loglik
from reduced_form.logit import logit_loglik


class Checks:
    def __init__(self, fit: SchoolingFit) -> None:
        self.fit, self.settings = fit, fit.schooling.settings
        c, self.frame = self.settings, fit.rows()
        self.weights = fit.row_weights(self.frame)
        self.rows = calibration.checked_columns(fit.schooling, self.frame)
        self.treated = self.rows[c.treatment] if c.treatment else np.zeros(len(self.frame))
        self.enrolled = fit.choices_made().astype(float)
        self.frame = self.frame.assign(**{fit.columns.choice: self.enrolled})
        self.effects = fit.effects(std_errors=False)
        self._cells = [c.age, c.male, c.grade]

    def enrolment_by(self, column: str, label: str) -> pd.DataFrame:
        predicted = np.where(
            self.treated, self.effects["with_grant"], self.effects["without_grant"]
        )
        sums = pd.DataFrame({"weight": 1.0, "observed": self.enrolled, "predicted": predicted})
        sums = sums.mul(self.weights, axis=0)
        sums["children"] = columns.weights(self.frame, self.fit.columns.frequency)
        sex = np.where(self.rows[self.settings.male], "boys", "girls")
        sums = sums.groupby([sex, self.rows[column]]).sum().query("weight > 0")
        table = sums[["observed", "predicted"]].div(sums["weight"], axis=0)
        table.insert(0, "children", sums["children"].round().astype(int))
        return table.rename_axis(["sex", label]).reset_index()

    def logliks(self) -> pd.DataFrame:
        c, rows, fit = self.settings, self.rows, self.fit
        schedule = fit.model.tables["grant"][
            rows[c.male].astype(int), rows[c.age] - c.first_age, rows[c.grade]
        ]
        terms = [
            *calibration.linear_terms(fit.schooling, rows).values(),
            *(columns.numbers(self.frame, name) for name in c.type_shares or ()),
            calibration.offers(c, rows),
            self.treated * schedule,
            rows[c.grade] == c.primary_grades,
            rows[c.grade] == c.secondary_grades,
        ]
        cells = self._cells + [str(c.treatment)] * bool(np.ptp(self.treated))
        free = sum(fit.flags.get(name) != "fixed" for name in fit.params)
        found = {
            "Dynamic model": (fit.loglik, free),
            "Static logit": logit_loglik(np.array(terms), self.enrolled, self.weights),
            "Cell means": cell_means_loglik(self.frame, fit.columns.choice, cells, self.weights),
        }
        records = [(name, *values) for name, values in found.items()]
        return pd.DataFrame(records, columns=["model", "log_likelihood", "parameters"])

    def experiment(self, within_cells: bool) -> CellEffect | None:
        """None where no cell holds both arms."""
        named = self.fit.columns
        if not self.settings.treatment:
            return None
        try:
            return cell_effect(
                self.frame,
                named.choice,
                self.settings.treatment,
                self._cells if within_cells else [],
                cluster=named.cluster,
                weights=named.weights,
                frequency=named.frequency,
            )
        except InputError:
            return None
