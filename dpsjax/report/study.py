"""The report of `dpsjax recommend`, `evaluate` and `study`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.report import ranking, study_figures
from dpsjax.report.figures import Picture
from dpsjax.report.groups import Groups, default_columns
from dpsjax.report.methods import workings
from dpsjax.report.output import Report, Section
from dpsjax.report.tables import Table
from dpsjax.studies.findings import Findings, reasons
from dpsjax.studies.frozen import file_stems
from dpsjax.studies.study import Study
from evaluation.budget import NO_COST
from evaluation.rule import Predicted
from evaluation.tree import Tree

Part = Table | Picture | Section


def study_report(study: Study, findings: Findings) -> Report:
    by, male = default_columns(study, findings.target), study.file.schooling.get("male", "male")
    groups = Groups(findings.target, by, male if study.file.schooling else None) if by else None
    comparison, rules = findings.comparison, _rules(findings)
    results: dict[str, Any] = {
        "rules_sha256": findings.sha256,
        "methods": rules.set_index("rule").to_dict("index"),
        "failures": reasons(findings.failures),
        "seen": {"people": len(findings.recommendation.set_aside.ids)},
    }
    return Report(
        title="Which rule for whom to treat?" if comparison else "Recommended rules",
        headlines=_headlines(findings),
        warnings=findings.warnings,
        parts=[
            *(ranking.parts(findings, comparison) if comparison else ()),
            *_who_is_treated(findings, rules, groups),
            *_predictions(findings, groups),
            Section(
                "The frozen rules",
                f"Their SHA-256 hash, for a pre-analysis plan, is {findings.sha256}.",
            ),
        ],
        appendix=[],
        results=results | (ranking.results(findings, comparison) if comparison else {}),
        attachments={},
    )


def summary(findings: Findings) -> str:
    shown = ["rule", "share_treated", "welfare", "std_error", "true_welfare", "may_be_best"]
    table = _rules(findings)
    shown.append("affordable" if findings.comparison else "predicted_welfare")
    table = ranking.shown(table.filter(shown))
    lines = ["Simulated data."] * findings.simulated + _headlines(findings)[:1]
    lines += ["", table.to_string(index=False, float_format="{:.4f}".format, na_rep=""), ""]
    lines += [f"Warning: {warning}" for warning in findings.warnings]
    return "\n".join([*lines, f"SHA-256 of the rules: {findings.sha256}"])


def _headlines(findings: Findings) -> list[str]:
    if findings.comparison:
        return ranking.headlines(findings.comparison, findings.target)
    count, seen = len(findings.recommendation.rules), len(findings.recommendation.set_aside.ids)
    return [
        f"{count} {'rule is' if count == 1 else 'rules are'} frozen for "
        f"{len(findings.target.frame):,} people. No experiment has judged them yet.",
        f"An evaluation will leave out the {seen:,} people set aside for the methods.",
    ]


def _rules(findings: Findings) -> pd.DataFrame:
    """A row for each rule, with all that is known of it."""
    weight, rows = findings.target.weight, []
    for name, advice in findings.recommendation.advice.items():
        row = {"rule": name, "share_treated": np.average(advice.treat, weights=weight)}
        row["predicted_welfare"] = np.nan
        if advice.predictions is not None and not name.endswith(NO_COST):
            gain = advice.predictions["gain"].fillna(0).to_numpy()
            row["predicted_welfare"] = np.average(advice.treat * gain, weights=weight)
        rows.append(row | {"unsupported": advice.unsupported})
    table = pd.DataFrame(rows)
    if findings.comparison is None:
        return table
    ranked = ranking.table(findings.comparison, findings.true_welfare)
    ranked = ranked.merge(table.drop(columns="share_treated"), how="left", on="rule")
    return ranked.assign(unsupported=ranked["unsupported"].eq(True))


def _who_is_treated(
    findings: Findings, rules: pd.DataFrame, groups: Groups | None
) -> Iterable[Part]:
    advice = findings.recommendation.advice
    stems = file_stems(list(advice))
    yield Section("Who each rule treats")
    if groups:
        rates = groups.means({name: each.treat for name, each in advice.items()})
        yield study_figures.treatment_rates(rates, groups.by, findings.simulated)
    for name, stem in stems.items():
        if isinstance(rule := findings.recommendation.rules[name], Tree):
            yield study_figures.tree(name, stem, rule, findings.simulated)
    table = rules.filter(["rule", "share_treated", "predicted_welfare", "unsupported"])
    note = (
        "Predicted welfare is what the method itself expects of its rule, beyond treating nobody. "
        "A rule is unsupported when the evidence does not carry its predictions."
    )
    title = "What each method expects"
    yield Table("rules", title, table[table["rule"].isin(advice)], note, bool(findings.comparison))
    if not groups:
        return
    note = (
        "The share is of the group's people; treated is the rule's rate among them. Cells of one "
        "or two people are left out."
    )
    for name, stem in stems.items():
        table = groups.rates(advice[name].treat)
        yield Table(f"{stem}_treated", f"{name}: treatment rates", table, note, folded=True)


def _predictions(findings: Findings, groups: Groups | None) -> list[Part]:
    found, parts = findings.recommendation, []
    for name, stem in file_stems(list(found.advice)).items():
        rule, predictions = found.rules[name], found.advice[name].predictions
        if predictions is None or not isinstance(rule, Predicted) or name.endswith(NO_COST):
            continue
        parts += workings(name, stem, rule.method, findings.target.covariates(), findings.simulated)
        shown = {"gain": ("net gains", predictions["gain"])}
        if {"treated", "untreated"} <= set(predictions):
            shown["effect"] = "effects", predictions["treated"] - predictions["untreated"]
        for key, (words, values) in reversed(shown.items()):
            if groups:
                table, title = groups.spread(values.to_numpy()), f"{name}: predicted {words}"
                parts.append(Table(f"{stem}_{key}", f"{title} in the target", table, folded=True))
    return [Section("What the methods predicted"), *parts] if parts else []
