"""Post-double-selection estimates of a treatment's effect (Belloni, Chernozhukov, Hansen 2014)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evaluation import InputError, columns
from evaluation.encoding import Encoding
from reduced_form.penalised.lasso import Lasso
from reduced_form.regression import Regression
from reduced_form.trial import Trial

FOLDS = 10


@dataclass(frozen=True, repr=False)
class Effect:
    """`table` has a row for each arm. With several, `estimate` and the like are Series."""

    table: pd.DataFrame
    selected: list[str]  # every control in the final regression
    lassos: dict[str, Lasso]  # for the outcome, and then for each arm
    variance_left: float  # the residual variance, as a share of that with no controls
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

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format, index_names=False)
        lines = [table, f"Controls: {', '.join(self.selected) or 'none'}"]
        return "\n".join(lines + [f"Warning: {each}" for each in self.warnings])


def double_selection(
    frame: pd.DataFrame, *, penalty: str | float = "plugin", seed: int = 0, **roles: Any
) -> Effect:
    """OLS with the controls that predict the outcome or an arm. `roles` are those of `Trial`.

    The lassos start from what `strata` and `baseline` leave; `always` joins whatever they select.
    """
    return estimate_effect(Trial(frame, **roles), penalty, seed)


def estimate_effect(trial: Trial, penalty: str | float | None, seed: int) -> Effect:
    """With `penalty=None` nothing is selected, and there are no controls at all."""
    if trial.arms.columns.empty:
        raise InputError("Name the treatment's column.")
    arms, rows = trial.arms.to_numpy(), trial.rows
    found = bare = rows.regress(trial.outcome, arms, arms[:, :0])
    controls = pd.DataFrame()
    lassos: dict[str, Lasso] = {}
    if penalty is not None:
        targets = {"outcome": trial.outcome} | {
            f"arm {x}": trial.arms[x].to_numpy() for x in trial.arms.columns
        }
        controls, lassos = select_controls(trial, targets, penalty, seed)
        found = rows.regress(trial.outcome, arms, controls.to_numpy())
    left = found.residual_variance / bare.residual_variance if bare.residual_variance else 1
    table = _table(found).set_axis(trial.arms.columns.rename("arm"))
    sample = len(trial.frame), trial.clusters, rows.errors
    return Effect(table, list(controls.columns), lassos, left, *sample, trial.warnings)


def select_controls(
    trial: Trial, targets: dict[str, np.ndarray], penalty: str | float, seed: int
) -> tuple[pd.DataFrame, dict[str, Lasso]]:
    """The terms that predict any target, with those that always stay; and each target's lasso."""
    given = list(dict.fromkeys([*trial.baseline, *trial.controls, *trial.always]))
    encoding, rows = Encoding.of(trial.frame, given), trial.rows
    terms = pd.DataFrame(rows.within_strata(encoding(trial.frame)), columns=encoding.names)
    sources = pd.Series(encoding.sources, encoding.names, dtype=object)
    kept = sources.isin([*trial.baseline, *trial.always])
    lassos = {}
    for name, target in targets.items() if trial.controls else ():
        free = list(sources.index[sources.isin(trial.baseline)])
        lasso = Lasso(penalty, unpenalised=free, cv=FOLDS, random_state=seed)
        lassos[name] = lasso.fit(terms, rows.within_strata(target), rows.weight, rows.cluster)
        kept |= sources.index.isin(lasso.selected_)
    return terms[sources[kept].map(given.index).sort_values(kind="stable").index], lassos


def balance_table(frame: pd.DataFrame, **roles: Any) -> pd.DataFrame:
    """Each control's difference between an arm and the control arm, on the rows that have it."""
    return balance_of(Trial(frame, **roles))


def balance_of(trial: Trial) -> pd.DataFrame:
    encoding = Encoding.of(trial.frame, [*trial.baseline, *trial.always, *trial.controls])
    found, arms = [], trial.arms.to_numpy()
    for name, values in zip(encoding.names, encoding(trial.frame).T, strict=True):
        known = np.ones(len(values), dtype=bool)
        if name in encoding.fills:
            known = ~np.isnan(columns.numbers_with_gaps(trial.frame, name))
        if not known.any():
            continue
        rows, values, own = trial.rows.where(known), values[known], arms[known]
        try:
            differences = _table(rows.regress(values, own, own[:, :0]))
        except InputError:  # it is known in only one arm, which its `missing` row shows
            continue
        untreated = rows.weight * ~own.any(axis=1)
        mean = np.average(values, weights=untreated) if untreated.any() else np.nan
        deviation = np.sqrt(np.cov(values, aweights=rows.weight, bias=True)) or np.inf
        for arm, row in zip(trial.arms.columns, differences.to_dict("records"), strict=True):
            gap = row["estimate"], row["std_error"], row["p_value"], row["estimate"] / deviation
            found.append((name, arm, int(known.sum()), mean, *gap))
    names = ["control", "arm", "rows", "control_mean", "difference", "std_error", "p_value"]
    return pd.DataFrame(found, columns=[*names, "standardised_difference"])


def _table(found: Regression) -> pd.DataFrame:
    rows = [(x.estimate, x.std_error, *x.conf_int, x.p_value) for x in found.effects]
    return pd.DataFrame(rows, columns=["estimate", "std_error", "lower", "upper", "p_value"])
