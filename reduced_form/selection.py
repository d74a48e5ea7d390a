"""Post-double-selection estimates of a treatment's effect (Belloni, Chernozhukov, Hansen 2014)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evaluation import Context, Experiment, InputError, columns, unequal_units, value_labels
from evaluation.arms import MOST_ARMS
from evaluation.context import as_names, outcomes
from evaluation.errors import shortlist
from reduced_form.balance import balance_of, confounders
from reduced_form.controls import Controls, Selection
from reduced_form.fixed_effects import FixedEffects
from reduced_form.penalised.lasso import Lasso
from reduced_form.regression import LeastSquares, Regression
from reduced_form.sample import Errors, Sample, Weighting

# The share of the treatment's variance that a control may explain without being named. It is higher
# for those that the user insists on, such as the wave in a panel.
SUSPECT, SUSPECT_IF_CHOSEN = 1 / 3, 0.8


@dataclass(frozen=True, repr=False)
class Effect:
    """`table` has a row for each arm. With several, `estimate` and the like are Series."""

    table: pd.DataFrame
    selected: list[str]  # every control in the final regression
    reasons: dict[str, list[str]]  # what each of those predicts
    lassos: dict[str, Lasso]  # for the outcome, and then for each arm
    variance_left: float  # the residual variance, as a share of that with no controls
    outcome: str
    control_arm: str  # empty for doses, and for treatments that overlap
    doses: list[str]  # whose effect is that of one more unit
    rows: int
    clusters: int | None
    errors: str
    warnings: list[str]

    @property
    def estimate(self) -> Any:
        return self.table["estimate"].squeeze()

    @property
    def std_error(self) -> Any:
        return self.table["std_error"].squeeze()

    @property
    def p_value(self) -> Any:
        return self.table["p_value"].squeeze()

    @property
    def conf_int(self) -> tuple[Any, Any]:
        return self.table["lower"].squeeze(), self.table["upper"].squeeze()

    @property
    def description(self) -> str:
        against = f", against {self.control_arm}" if self.control_arm else ""
        against += f", for each unit of {shortlist(self.doses)}" if self.doses else ""
        clusters = f" in {self.clusters:,} clusters" if self.clusters else ""
        return f"Effects on '{self.outcome}'{against}, from {self.rows:,} rows{clusters}."

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format, index_names=False)
        lines = [self.description, table, f"Controls: {', '.join(self.selected) or 'none'}"]
        return "\n".join(lines + [f"Warning: {each}" for each in self.warnings])


def double_selection(
    frame: pd.DataFrame, *, penalty: str | float = "plugin", seed: int = 0, **roles: Any
) -> Effect:
    """The average effect, by least squares with the controls that predict the outcome or an arm.

    `roles` are `controls`, `always`, `baseline`, `errors`, `weighting`, and those of `Experiment`.
    The lassos start from what `strata` and `baseline` leave; `always` joins whatever they select.
    """
    return Analysis(frame, **roles).effect(penalty, seed)


def balance_table(frame: pd.DataFrame, **roles: Any) -> pd.DataFrame:
    """Each control's difference between an arm and the control arm, on the rows that have it.

    With an `outcome`, only the rows that have one count.
    """
    return Analysis(frame, **roles).balance()


class Analysis:
    """An experiment's rows with an outcome, and their controls. A pilot may have no treatment."""

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        controls: str | Sequence[str] = (),
        always: str | Sequence[str] = (),
        baseline: str | Sequence[str] = (),
        errors: Errors | None = None,
        weighting: Weighting = "people",
        **roles: Any,
    ) -> None:
        outcome = roles.get("outcome")
        lost = np.zeros(len(frame), dtype=bool)
        weights = columns.weights(frame, roles.get("weights"))
        if outcome:
            lost = np.isnan(outcomes(frame, outcome, weights))
        # A row that is left out anyway need not say where it belongs.
        design = [x for key in ("treatment", "cluster", "strata") for x in as_names(roles.get(key))]
        unused = lost | (weights == 0)
        unplaced = unused & ~columns.known(frame, design)
        for name in as_names(roles.get("treatment")):
            unplaced |= ~frame[name].isin(frame[name][~unused].unique()).to_numpy()
        if lost.all():
            raise InputError(f"No row has an outcome in '{outcome}'.")
        kind: Any = Experiment if roles.get("treatment") else Context
        context = kind(
            frame[~unplaced] if unplaced.any() else frame, **roles | {"outcome": outcome}
        )
        if weighting == "people":
            context = unequal_units.by_chance_if_needed(context)
        self.context = context
        self.controls = Controls(context, controls, always, baseline)
        self.sample = Sample(context, ~np.isnan(context.outcome) | (not outcome), errors, weighting)
        self._warnings = _missing_outcomes(context, int(np.sum(unplaced & lost))) if outcome else []
        if context.by_chance is not None and context.propensity is None:
            self._warnings.append(unequal_units.WARNING)
        if dropped := np.sum(~np.isnan(context.outcome) & (context.people > 0) & ~self.sample.used):
            self._warnings.append(f"{dropped:,} rows are left out, as their stratum lost an arm.")

    @functools.cached_property
    def _bare(self) -> Regression:
        return Regression(self.sample)

    def balance(self) -> pd.DataFrame:
        return balance_of(self.sample, self._bare, self.controls.columns)

    def effect(self, penalty: str | float | None, seed: int) -> Effect:
        """With `penalty=None` nothing is selected, and there are no controls at all."""
        if not (self.sample.names and self.context.roles.outcome):
            raise InputError("Name the outcome's column and the treatment's.")
        sample, warnings = self.sample, list(self._warnings)
        found = bare = self._bare
        chosen = Selection(pd.DataFrame(), [], {}, {}, {})
        if penalty is not None:
            sample, chosen = self._selection(penalty, seed, warnings)
            warnings += self._near_copies(sample, chosen)
            bare = bare if sample is self.sample else Regression(sample)
            found = bare
            if chosen.reasons:
                found = Regression(sample, chosen.terms.to_numpy(), list(chosen.factors.values()))
        outcome = self.context.outcome[sample.used]
        rows = [(x.estimate, x.std_error, *x.conf_int, x.p_value) for x in found.effects(outcome)]
        header = ["estimate", "std_error", "lower", "upper", "p_value"]
        before = bare.fit.variance(outcome)
        return Effect(
            table=pd.DataFrame(rows, pd.Index(sample.names, name="arm"), header),
            selected=list(chosen.reasons),
            reasons=chosen.reasons,
            lassos=chosen.lassos,
            variance_left=found.fit.variance(outcome) / before if before else 1,
            outcome=str(self.context.roles.outcome),
            control_arm=self.context.control_name,
            doses=[name for at, name in enumerate(sample.names) if sample.is_dose(at)],
            rows=len(outcome),
            clusters=sample.clusters,
            errors=sample.errors,
            warnings=warnings + _uncompared(sample),
        )

    def _selection(
        self, penalty: str | float, seed: int, warnings: list[str]
    ) -> tuple[Sample, Selection]:
        """Filling in a control that confounds would leave those rows confounded, so they go."""

        def select(sample: Sample) -> Selection:
            arms = {f"arm {x}": y for x, y in zip(sample.names, sample.terms.T, strict=True)}
            targets = {"outcome": self.context.outcome[sample.used], **arms}
            return self.controls.select(sample, targets, penalty, seed)

        sample, frame = self.sample, self.context.frame
        chosen = select(sample)
        names = confounders(sample, list(dict.fromkeys(chosen.sources)))
        names += [x for x in chosen.factors if set(chosen.reasons[x]) - {"outcome"}]
        complete = columns.known(frame, names)[sample.used]
        if complete.all():
            return sample, chosen
        listed = shortlist(f"'{x}'" for x in names if frame[x][sample.used].isna().any())
        warnings.append(
            f"{np.sum(~complete):,} rows are left out because they lack {listed}, in which the "
            "arms clearly differ. Filling it in would bias the effect."
        )
        sample = sample.where(complete)
        return sample, select(sample)

    def _near_copies(self, sample: Sample, chosen: Selection) -> list[str]:
        """Warnings for the controls that nearly determine the treatment. A copy is refused."""
        strata, sources = FixedEffects([sample.stratum], sample.weight), np.array(chosen.sources)
        terms, nothing = chosen.terms.to_numpy(), sample.terms[:, :0]
        outcome, bare = self.context.outcome[sample.used], LeastSquares.on(strata, nothing)
        varies, found = bare.residuals(outcome).any(), []
        totals = [bare.variance(each) for each in sample.terms.T]
        for name in dict.fromkeys([*chosen.factors, *chosen.sources]):
            if name in chosen.factors:
                fixed = FixedEffects([sample.stratum, chosen.factors[name]], sample.weight)
                fit = LeastSquares.on(fixed, nothing)
            else:
                fit = LeastSquares.on(strata, terms[:, sources == name])
            if name in chosen.sources and varies and not fit.residuals(outcome).any():
                raise InputError(f"The control '{name}' is a copy of the outcome. Leave it out.")
            explained = 1 - np.min(np.divide(list(map(fit.variance, sample.terms.T)), totals))
            if explained > 1 - 1e-12:
                raise InputError(
                    f"The treatment has a copy of it among the controls: '{name}' determines it. "
                    "Leave that column out."
                )
            insisted = name in (*self.controls.always, *self.controls.baseline)
            if explained > (SUSPECT_IF_CHOSEN if insisted else SUSPECT):
                found.append(
                    f"The control '{name}' explains {explained:.0%} of the treatment's variance. "
                    "If the treatment affects it, as with take-up, the estimate is wrong: leave it "
                    "out of the controls, or list it in after_treatment."
                )
        return found


def _missing_outcomes(context: Context, unplaced: int) -> list[str]:
    lost = np.isnan(context.outcome)
    if not (lost.any() or unplaced):
        return []
    counts = []
    for name in as_names(context.roles.treatment):
        keys, sizes = np.unique(value_labels.words(context.frame[name])[lost], return_counts=True)
        counts += [f"{n:,} with {name} = {key}" for key, n in zip(keys, sizes, strict=True)]
    if unplaced:
        counts.append(f"{unplaced:,} in none of the arms, clusters or strata")
    listed = shortlist(counts, MOST_ARMS)
    return [f"{lost.sum() + unplaced:,} rows have no outcome and are left out: {listed}."]


def _uncompared(sample: Sample) -> list[str]:
    return [
        f"{np.sum(~rows):,} rows lie in strata that lack "
        f"{shortlist(repr(sample.names[at]) for at in arms)} or the control arm. The effect is the "
        "average over the other strata. These only help to fit controls, such as a panel's waves."
        for arms, rows, _ in sample.comparisons()
        if not rows.all()
    ]
