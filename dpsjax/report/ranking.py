"""The part of a study's report in which the experiment ranks the rules."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.report import study_figures
from dpsjax.report.figures import Picture
from dpsjax.report.output import Section
from dpsjax.report.tables import Table, number
from dpsjax.studies.findings import Findings
from dpsjax.studies.frozen import file_stems
from evaluation import Comparison, Context, Experiment, Ranking
from evaluation.budget import EVERYONE, NO_COST, NOBODY
from evaluation.context import ARMS

COST_MULTIPLES = (0, 0.25, 0.5, 0.75, 1, 1.5, 2)
WORDS = {EVERYONE: "treating everyone", NOBODY: "treating nobody"}


def headlines(comparison: Ranking, target: Context) -> list[str]:
    kept, confidence = comparison.confidence_set.included, f"{100 * comparison.level:g}%"
    ranked = table(comparison).query("affordable")
    best, worse = ranked.iloc[0], [name for name in ranked["rule"] if name not in kept]
    kept = [name for name in ranked["rule"] if name in kept]
    lines = [
        f"The experiment cannot tell these rules apart from the best: {_listed(kept)}."
        if len(kept) > 1
        else f"The experiment singles out {_listed(kept)} as the best rule."
    ]
    if budget := comparison.budget:
        lines[0] = f"Within the budget of {budget.amount:g} for each person, t{lines[0][1:]}"
        if budget.beyond:
            lines[0] += f" It cannot pay for {_listed(budget.beyond)}."
        for lottery, name in budget.lotteries.items():
            if lottery in comparison.names:
                share = comparison.share_treated[lottery] / comparison.share_treated[name]
                people = "people" if name == EVERYONE else f"those whom '{name}' picks"
                lines[0] += f" The rule '{lottery}' spends it on a random {share:.1%} of {people}."
    if worse:
        verb = "do" if len(worse) > 1 else "does"
        lines.append(f"With {confidence} confidence, {_listed(worse)} {verb} worse than the best.")
    if best["welfare"] > 0:
        lines.append(
            f"The highest estimate is for {_listed([best['rule']])}, which treats "
            f"{best['share_treated']:.1%} of people. Its welfare beyond treating nobody is "
            f"{number(best['welfare'])} for each person ({confidence} interval "
            f"{number(best['lower'])} to {number(best['upper'])})."
        )
    else:
        lines.append("No rule is estimated to gain more than it costs.")
    outcome = target.roles.outcome
    lines.append(
        f"Welfare is the gain in '{outcome}' less the cost of treating, in the same units, "
        "averaged over all people, treated or not."
        + f" A rule ending in {NO_COST} was chosen as if treating were free, and is charged here."
        * any(name.endswith(NO_COST) for name in comparison.names)
    )
    return lines


def table(comparison: Ranking, true_welfare: pd.Series | None = None) -> pd.DataFrame:
    wanted = ["left", "welfare", "std_error", "lower", "upper", "outcome", "outcome_std_error"]
    ranked = comparison.against(NOBODY)[wanted].rename(columns={"left": "rule"})
    rules, confidence_set = ranked["rule"], comparison.confidence_set
    ranked.insert(1, "share_treated", rules.map(comparison.share_treated))
    if true_welfare is not None:
        ranked["true_welfare"] = rules.map(true_welfare)
    ranked["p_value"] = rules.map(confidence_set.p_values)
    ranked["may_be_best"] = rules.isin(confidence_set.included)
    ranked["affordable"] = rules.isin(comparison.candidates)
    return ranked


def shown(ranked: pd.DataFrame, without: Sequence[str] = ()) -> pd.DataFrame:
    """`affordable` is worth a column only if some rule is not."""
    needless = ["affordable"] if "affordable" in ranked and ranked["affordable"].all() else []
    return ranked.drop(columns=[*without, *needless])


def budget_of(comparison: Ranking) -> float | None:
    return comparison.budget.amount if comparison.budget else None


def parts(findings: Findings, comparison: Comparison) -> Iterable[Table | Picture | Section]:
    ranked = table(comparison, findings.true_welfare)
    yield study_figures.welfare(ranked, comparison.level, findings.simulated)
    errors = "are clustered, and " * bool(comparison.clusters)
    yield Table(
        "ranking",
        "The ranking",
        shown(ranked, ["lower", "upper", "outcome_std_error"]),
        f"Welfare and the outcome are gains over treating nobody. Standard errors {errors}take "
        "the rules as given. The p-value is that of the model confidence set: a small one says "
        "that some other rule is better.",
    )
    yield Table("sample", "Who judged the rules", _sample(findings, comparison))
    if findings.recommendation.cost:
        yield from cost_thresholds(comparison, findings.simulated)
    yield Section("Rule against rule", f"The benchmark is {_listed([findings.benchmark])}.")
    for name, stem in file_stems(list(findings.recommendation.advice)).items():
        if not name.endswith(NO_COST):
            other = EVERYONE if name == findings.benchmark else findings.benchmark
            title = f"{name} against {WORDS.get(other, other)}"
            yield Table(f"{stem}_contrast", title, _one_against(comparison, name, other))
    note = "Each is the left rule less the right." + (
        " The worst and best cases put missing outcomes at the ends of the observed range."
        * ("worst_case" in comparison.contrasts)
    )
    yield Table("contrasts", "All pairs", comparison.contrasts, note, folded=True)


def cost_thresholds(comparison: Ranking, simulated: bool) -> Iterable[Table | Picture | Section]:
    rankings = {multiple: comparison.at_cost(multiple) for multiple in COST_MULTIPLES}
    yield Section(
        "If the outcome were worth more, or less",
        "The cost depends on what a unit of the outcome is worth: twice the worth is half the "
        "cost. The rules stay as they were chosen.",
    )
    yield study_figures.by_cost(
        pd.DataFrame({x: each.welfare for x, each in rankings.items()}), simulated
    )
    rows = [
        (
            f"{x:g}",
            each.welfare[each.candidates].idxmax(),
            each.welfare[each.candidates].max(),
            ", ".join(each.confidence_set.included),
        )
        for x, each in rankings.items()
    ]
    found = pd.DataFrame(rows, columns=["times_the_cost", "highest", "its_welfare", "may_be_best"])
    yield Table("cost_thresholds", "The best rules at each cost", found)


def results(findings: Findings, comparison: Comparison) -> dict[str, Any]:
    test = comparison.attrition.test
    return {
        "benchmark": findings.benchmark,
        "level": comparison.level,
        "estimator": comparison.estimator,
        "budget": budget_of(comparison),
        "contrasts": comparison.contrasts.to_dict("records"),
        "confidence_set": comparison.confidence_set.included,
        "covariance": comparison.covariance.to_dict(),
        "sample": _sample(findings, comparison).set_index("arm").to_dict("index"),
        "attrition": test and {"difference": test.estimate, "p_value": test.p_value},
    }


def _one_against(comparison: Comparison, name: str, other: str) -> pd.DataFrame:
    def column(left: str, right: str) -> list[float]:
        found, shares = comparison.contrast(left, right), comparison.share_treated
        outcome, welfare = ((x.estimate, x.std_error) for x in (found.outcome, found))
        return [shares[left], shares[right], *outcome, *welfare]

    rows = [f"Share treated ({name})", f"Share treated ({other})", "Outcome difference"]
    rows += ["Its standard error", "Welfare difference", "Its standard error"]
    found = {"quantity": rows, "chosen_with_the_cost": column(name, other)}
    if name + NO_COST in comparison.names:
        blind = other + NO_COST if other + NO_COST in comparison.names else other
        found["chosen_without_it"] = column(name + NO_COST, blind)
    return pd.DataFrame(found)


def _sample(findings: Findings, comparison: Comparison) -> pd.DataFrame:
    target = findings.target
    assert isinstance(target, Experiment)
    rows = [
        {
            "arm": name,
            "people": comparison.people[name],
            **({"clusters": comparison.clusters[name]} if comparison.clusters else {}),
            "set_aside_for_methods": int(np.sum((target.chance == 0) & (target.treated == arm))),
            "missing_outcome": comparison.attrition.missing[name],
        }
        for arm, name in ARMS.items()
    ]
    return pd.DataFrame(rows)


def _listed(names: Sequence[str]) -> str:
    *most, last = (WORDS.get(name, f"'{name}'") for name in names)
    return f"{', '.join(most)} and {last}" if most else last
