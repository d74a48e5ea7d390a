"""The report of `dpsjax effect`."""

from collections.abc import Iterable

import pandas as pd

from dpsjax.report.figures import Picture, new_axes, picture
from dpsjax.report.output import Report, Section
from dpsjax.report.tables import Table, number
from reduced_form import plot_cross_validation, plot_path
from reduced_form.selection import Effect

MODELS = {"none": "no controls", "plugin": "plug-in", "cv": "cross-validated", "bic": "BIC"}
ERRORS = {
    "hc2": "robust (HC2), with Satterthwaite's degrees of freedom",
    "cr2": "clustered (CR2), with Satterthwaite's degrees of freedom",
    "hc1": "robust (HC1)",
    "cr1": "clustered (CR1)",
}


def effect_report(
    models: dict[str, Effect],
    chosen: str,
    balance: pd.DataFrame,
    filters: list[str],
    warnings: list[str],
    simulated: bool,
) -> Report:
    effect = models[chosen]
    note = (
        f"{effect.description} Standard errors are {ERRORS[effect.errors]}. Every model has any "
        "strata's fixed effects. The variance left is the residual's, as a share of that with no "
        "controls."
    )
    parts: list[Table | Picture | Section] = [
        Table("effect", f"The effect on {effect.outcome}", side_by_side(models), note)
    ]
    if not balance.empty or effect.selected:
        parts.append(Table("controls", "Why each control is in the regression", _reasons(models)))
    if not balance.empty:
        note = "Differences are within strata, among the rows that have the control and an outcome."
        parts += [
            Table("balance", "Balance between the arms", balance, note),
            *_searches(models, simulated),
        ]
    return Report(
        title=f"The treatment's effect on {effect.outcome}",
        headlines=headlines(effect, chosen, filters),
        warnings=warnings,
        parts=parts,
        appendix=[],
        results={
            **_results(effect),
            "penalty": chosen,
            "outcome": effect.outcome,
            "arms": list(effect.table.index),
            "control_arm": effect.control_arm,
            "where": filters,
            "clusters": effect.clusters,
            "errors": effect.errors,
            "models": {name: _results(each) for name, each in models.items()},
        },
        attachments={},
    )


def headlines(effect: Effect, chosen: str, filters: list[str]) -> list[str]:
    against = f", against {effect.control_arm}," if effect.control_arm else ""
    lines = [
        f"The effect of {'one more unit of ' if arm in effect.doses else ''}'{arm}' on "
        f"'{effect.outcome}'{against} is {number(row['estimate'])} "
        f"(standard error {number(row['std_error'])}; 95% interval {number(row['lower'])} to "
        f"{number(row['upper'])})."
        for arm, row in effect.table.iterrows()
    ]
    clusters = f" in {effect.clusters:,} clusters" if effect.clusters else ""
    how = f", under the {MODELS[chosen]} penalty" * bool(effect.lassos)
    controls = f"{len(effect.selected)} control{'s' * (len(effect.selected) != 1)}"
    basis = f"It rests on {effect.rows:,} rows{clusters} and {controls}{how}."
    if filters:
        basis += f" The rows are those where {', and '.join(filters)}."
    return [" ".join(lines), basis]


def side_by_side(models: dict[str, Effect]) -> pd.DataFrame:
    tables = [
        each.table.reset_index().assign(
            outcome=each.outcome,
            rows=each.rows,
            controls=len(each.selected),
            variance_left=each.variance_left,
        )
        for each in models.values()
    ]
    names = [MODELS[x] if each.lassos or x == "none" else "as given" for x, each in models.items()]
    table = pd.concat(tables, keys=names, names=["model"])
    return table.reset_index(level=0).sort_index(kind="stable")


def _results(effect: Effect) -> dict[str, object]:
    several = len(effect.table) > 1
    found = {str(name): dict(x) if several else x.iloc[0] for name, x in effect.table.items()}
    about = {"rows": effect.rows, "selected": effect.selected}
    return {**found, **about, "variance_left": effect.variance_left}


def _reasons(models: dict[str, Effect]) -> pd.DataFrame:
    def reason(effect: Effect, name: str) -> str:
        targets = effect.reasons[name]
        return f"predicts {', '.join(targets)}" if targets else "always in"

    reasons = {
        MODELS[model]: {name: reason(effect, name) for name in effect.selected}
        for model, effect in models.items()
        if model != "none"
    }
    return pd.DataFrame(reasons).fillna("").rename_axis("control").reset_index()


def _searches(models: dict[str, Effect], simulated: bool) -> Iterable[Picture]:
    lasso = models["cv"].lassos.get("outcome") if "cv" in models else None
    if hasattr(lasso, "path_"):
        title = "The outcome's lasso: coefficients as the penalty falls."
        yield picture("path", title, plot_path(lasso, new_axes("", "", left=0.9)), simulated)
        axes = plot_cross_validation(lasso, new_axes("", "", left=0.9))
        yield picture("cross_validation", "Its error on held-out rows.", axes, simulated)
