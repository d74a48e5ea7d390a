"""The two stages of a study: recommending rules, and judging them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.studies import frozen
from dpsjax.studies.kinds import read_kind
from dpsjax.studies.study import Study
from evaluation import Comparison, Context, Experiment, InputError, Method, Recommendation, Rule
from evaluation import recommend as recommend_rules
from evaluation.comparison import ALWAYS_COMPARED
from evaluation.cost import is_binary
from evaluation.errors import suggestion
from evaluation.ranking import NOBODY
from evaluation.recommendation import DEFAULT_HOLDOUT, NO_COST, TREE, Failures, noting


@dataclass(frozen=True, repr=False)
class Findings:
    target: Context
    recommendation: Recommendation  # with each rule's advice for the target's rows
    sha256: str
    simulated: bool
    failures: Failures
    notes: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    benchmark: str = NOBODY
    true_welfare: pd.Series | None = None

    @property
    def warnings(self) -> list[str]:
        found = [
            f"The method '{x}' failed, and is left out: {why}"
            for x, why in reasons(self.failures).items()
        ]
        advice = self.recommendation.advice
        for name, each in advice.items():
            with_cost = advice.get(name.removesuffix(NO_COST), each)  # it may have failed
            said = [] if with_cost is each else with_cost.cautions
            found += [caution.about(name) for caution in each.cautions if caution not in said]
        return found + self.notes + (self.comparison.warnings if self.comparison else [])


def reasons(failures: Failures) -> dict[str, str]:
    return {
        x: str(error) if isinstance(error, InputError) else repr(error)
        for x, error in failures.items()
    }


def recommend(
    study: Study,
    folder: Path,
    *,
    final: bool,
    only: Sequence[str] | None,
    own: Mapping[str, Method | Rule],
    started: Callable[[str], None],
    searching: Mapping[str, Any],
) -> Findings:
    """`own` are methods from Python, beside the file's. The rules are frozen in `folder`."""
    file = study.file
    known = [*file.methods, *own]
    for name in set(file.methods) & set(own):
        raise InputError(f"{study.path} already has a method '{name}'.")
    chosen = list(dict.fromkeys(known if only is None else only))
    for name in [*chosen, *filter(None, [file.benchmark])]:
        method = name if name in chosen else name.removesuffix(NO_COST).removesuffix(TREE)
        if method not in (*known, *ALWAYS_COMPARED):
            raise InputError(f"{study.path} has no method '{name}'. {suggestion(name, known)}")
    chosen = [name for name in chosen if name in known]
    if not chosen:
        raise InputError(f"{study.path} needs at least one [methods.NAME] table.")
    frozen.file_stems([name + ending for name in chosen for ending in ("", NO_COST, TREE)])
    every_kind = {name: read_kind(study, name) for name in file.methods}
    kinds = {name: kind for name, kind in every_kind.items() if name in chosen}
    target, references = study.target(), study.references()

    methods: dict[str, Method | Rule] = {}
    failures: Failures = {}
    for name in chosen:
        with noting(name, failures):
            methods[name] = own[name] if name in own else kinds[name].build(study, searching)
    with study.naming(file.target.path):
        found = recommend_rules(
            methods,
            target=target,
            reference=references,
            cost=study.cost,
            holdout=_holdout(study, [*every_kind.values(), *own.values()]),
            budgets={
                x: k.budget for x, k in kinds.items() if k.budget is not None and x in methods
            },
            trees={x: k.tree for x, k in kinds.items() if k.tree and x in methods},
            cost_blind=file.cost_blind,
            seed=study.seed,
            failures=failures,
            started=started,
        )
    findings = Findings(target, found, "", study.simulated, failures)
    if not found.rules:
        raise InputError(" ".join(findings.warnings))
    record = {
        "methods": {name: file.methods[name] for name in kinds},
        "derive": file.target.derive,
        "withheld": sorted({*target.withheld, *study.named.after_treatment}),
        "failed": list(failures),
    }
    sha256, moved = frozen.write_rules(frozen.freeze(found, target, record), folder, final)
    notes = [f"The rules of an earlier run were moved to {moved}."] * bool(moved)
    gaps = np.concatenate([[], *(each.treated[np.isnan(each.outcome)] for each in references)])
    if len(gaps):
        notes.append(
            f"In the reference the outcome is missing for {gaps.sum():,.0f} treated and "
            f"{len(gaps) - gaps.sum():,.0f} control rows, which are left out."
        )
    if study.named.treatment and not target.roles.treatment:
        notes.append(
            f"Nobody in the target has '{study.named.treatment}' set, so all count as untreated."
        )
    return replace(findings, sha256=sha256, notes=notes)


def _holdout(study: Study, methods: Sequence[Any]) -> float:
    """It follows all of the file's methods, so that running a few changes no result."""
    if study.file.target.holdout is not None:
        return study.file.target.holdout
    needed = any(getattr(each, "uses_target", False) for each in methods)
    return DEFAULT_HOLDOUT if needed else 1


def evaluate(study: Study, rules: frozen.FrozenRules) -> Findings:
    """Judges frozen rules on today's rows of the target."""
    _refuse_changes(study, rules)
    target, advice, notes = study.experiment(rules.record["withheld"]), {}, []
    failures: Failures = {}
    for name, rule in rules.rules.items():
        target.refuse_withheld(rule.columns, f"The rule '{name}'")
        with noting(name, failures):
            advice[name] = rule.advise(target.covariates())
            before = rules.picks[name].reindex(target.id_keys).to_numpy()
            if changed := np.sum(np.abs(advice[name].treat - before) > 1e-9):
                notes.append(
                    f"'{name}' now advises otherwise for {changed:,} people whom it advised when "
                    "frozen. Their columns have changed, or their ids are reused."
                )
    if not advice:
        raise InputError(" ".join(Findings(target, rules, "", False, failures).warnings))
    notes += [
        f"The method '{x}' failed before the rules were frozen." for x in rules.record["failed"]
    ]
    found = replace(rules, advice=advice)
    return judged(
        study, Findings(target, found, rules.sha256, study.simulated, failures, notes), target
    )


def _refuse_changes(study: Study, rules: frozen.FrozenRules) -> None:
    file, record = study.file, rules.record
    changed = [
        f"{table}.{name}"
        for table, then, now in (
            ("methods", record["methods"], file.methods),
            ("target.derive", record["derive"], file.target.derive),
        )
        for name in then.keys() & now.keys()
        if then[name] != now[name]
    ]
    changed += ["cost"] * bool(file.cost and study.cost != rules.cost)
    if changed:
        raise InputError(
            f"{study.path}: {', '.join(sorted(changed))} changed after the rules were frozen. "
            "Restore it: rules and costs chosen after seeing an experiment cannot be judged by it."
        )


def judged(study: Study, findings: Findings, experiment: Experiment) -> Findings:
    found, notes = findings.recommendation, list(findings.notes)
    treat = {name: advice.treat for name, advice in found.advice.items()}
    with study.naming(study.file.target.path):
        hidden = found.set_aside.applied_to(experiment)
        options = dict(study.file.evaluation)
        comparison = Comparison(treat, hidden, found.cost, seed=study.seed, **options)
    benchmark = study.file.benchmark or NOBODY
    if benchmark not in comparison.names:
        notes.append(f"The benchmark '{benchmark}' has no rule here, so '{NOBODY}' stands in.")
        benchmark = NOBODY
    true_welfare = None
    if (truth := study.truth()) is not None:
        binary = is_binary(experiment.outcome[~np.isnan(experiment.outcome)])
        cost = found.cost.expected(experiment.covariates(), truth["treated"].to_numpy(), binary)
        gain = (truth["treated"] - truth["untreated"]).to_numpy() - cost
        true_welfare = pd.Series(
            {
                x: np.average(each * gain, weights=hidden.weight)
                for x, each in comparison.treat.items()
            }
        )
    return replace(
        findings,
        target=hidden,
        notes=notes,
        comparison=comparison,
        benchmark=benchmark,
        true_welfare=true_welfare,
    )
