"""A study's second stage: judging rules on the experiment."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.runtime.blas import one_blas_thread
from dpsjax.studies import frozen
from dpsjax.studies.findings import Findings
from dpsjax.studies.study import Study
from evaluation import Comparison, Experiment, InputError
from evaluation.budget import NOBODY
from evaluation.cost import is_binary
from evaluation.encoding import Encoding
from evaluation.recommendation import Failures, noting


def check(study: Study, experiment: Experiment) -> None:
    """Refuses the mistakes in a study file that `judged` would meet only after the fits."""
    file = study.file
    if file.target.holdout == 0:
        raise InputError(
            f"{study.path}, target.holdout: at 0 the methods see every control, so the control "
            "arm is empty when the rules are judged. Give a share above 0."
        )
    try:
        experiment.refuse_withheld(file.evaluation.adjust, "The adjustment")
        Encoding.of(experiment.frame[~np.isnan(experiment.outcome)], file.evaluation.adjust)
    except InputError as error:
        raise InputError(f"{study.path}, evaluation.adjust: {error}") from None
    study.truth()


def evaluate(study: Study, rules: frozen.FrozenRules) -> Findings:
    """Judges frozen rules on today's rows of the target."""
    _refuse_changes(study, rules)
    target, advice, notes = study.experiment(rules.record["withheld"]), {}, []
    rules.refuse_moved_rows(target)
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


@one_blas_thread()
def judged(study: Study, findings: Findings, experiment: Experiment) -> Findings:
    found, notes = findings.recommendation, list(findings.notes)
    treat = {name: advice.treat for name, advice in found.advice.items()}
    budgets = {name: amount for name, amount in found.budgets.items() if name in treat}
    with study.naming(study.file.target.path):
        hidden = found.set_aside.applied_to(experiment)
        options: dict[str, Any] = dict(study.file.evaluation, budgets=budgets, seed=study.seed)
        comparison = Comparison(treat, hidden, found.cost, **options)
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
