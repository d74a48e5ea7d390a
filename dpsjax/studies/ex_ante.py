"""A study's first stage: from its file to frozen rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpsjax.runtime.blas import one_blas_thread
from dpsjax.studies import frozen
from dpsjax.studies.findings import Findings
from dpsjax.studies.kinds import read_kind
from dpsjax.studies.row_numbers import fingerprints
from dpsjax.studies.rules_folder import NewRules
from dpsjax.studies.study import Study
from evaluation import Context, Experiment, InputError, Method, Recommendation, Rule, recommend
from evaluation.budget import NO_COST, TREE
from evaluation.comparison import ALWAYS_COMPARED
from evaluation.errors import suggestion
from evaluation.recommendation import DEFAULT_HOLDOUT, Failures, noting

Outcome = tuple[Recommendation, Failures] | Exception


@dataclass(frozen=True)
class Plan:
    """All that the methods need. No file is left to read, so it can run on another machine."""

    methods: dict[str, Method | Rule]
    from_file: list[str]
    target: Context
    references: list[Experiment]
    options: dict[str, Any]
    failures: Failures

    @one_blas_thread()
    def run(self, started: Callable[[str], None] | None = None) -> Outcome:
        given: dict[str, Any] = {
            "target": self.target,
            "reference": self.references,
            **self.options,
        }
        failures = dict(self.failures)
        try:
            return recommend(self.methods, **given, failures=failures, started=started), failures
        except Exception as error:  # `freeze` raises it, where the study's file is known
            return error


def plan(
    study: Study,
    only: Sequence[str] | None,
    own: Mapping[str, Method | Rule],
    searching: Mapping[str, Any],
) -> Plan:
    """`own` are methods from Python, beside the file's."""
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
    built = {name: kind for name, kind in kinds.items() if name in methods}
    options = {
        "cost": study.cost,
        "holdout": _holdout(study, [*every_kind.values(), *own.values()]),
        "budgets": {name: x.budget for name, x in built.items() if x.budget is not None},
        "trees": {name: x.tree for name, x in built.items() if x.tree},
        "cost_blind": file.cost_blind,
        "seed": study.seed,
    }
    return Plan(methods, list(kinds), target, references, options, failures)


def known_beforehand(study: Study, planned: Plan) -> dict[str, Any]:
    """What the frozen rules will say of themselves, whatever the fits find."""
    return {"format": frozen.FORMAT, "cost": study.cost.state(), **_record(study, planned)}


def _record(study: Study, planned: Plan) -> dict[str, Any]:
    return {
        "methods": {name: study.file.methods[name] for name in planned.from_file},
        "derive": study.file.target.derive,
        "withheld": sorted({*planned.target.withheld, *study.named.after_treatment}),
    }


def freeze(study: Study, planned: Plan, outcome: Outcome, final: bool) -> tuple[Findings, NewRules]:
    file, target, references = study.file, planned.target, planned.references
    if isinstance(outcome, Exception):
        with study.naming(file.target.path):
            raise outcome
    found, failures = outcome
    findings = Findings(target, found, "", study.simulated, failures)
    if not found.rules:
        raise InputError(" ".join(findings.warnings))
    record = _record(study, planned) | {"failed": list(failures)}
    if study.numbered:
        record["numbered"] = fingerprints(target)
    rules, notes = NewRules(frozen.freeze(found, target, record), final), []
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
    return replace(findings, sha256=rules.sha256, notes=notes), rules


def _holdout(study: Study, methods: Sequence[Any]) -> float:
    """It follows all of the file's methods, so that running a few changes no result."""
    if study.file.target.holdout is not None:
        return study.file.target.holdout
    needed = any(getattr(each, "uses_target", False) for each in methods)
    return DEFAULT_HOLDOUT if needed else 1
