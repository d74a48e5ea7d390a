"""`dpsjax recommend`, `evaluate`, `study` and `demo`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dpsjax.commands.progress import FINISHED_STARTS, showing_progress
from dpsjax.commands.run import Run, check_out
from dpsjax.report.contexts import pooled_report, pooled_summary
from dpsjax.report.figures import default_style
from dpsjax.report.groups import default_columns
from dpsjax.report.output import Report
from dpsjax.report.record import CONTEXTS, REPORT, RESULTS, results_file
from dpsjax.report.study import study_report, summary
from dpsjax.studies import ex_ante, ex_post
from dpsjax.studies.contexts import LeftOut, PooledFindings, context_names
from dpsjax.studies.demo.files import write_demo
from dpsjax.studies.ex_ante import Outcome, Plan
from dpsjax.studies.findings import Findings, reasons
from dpsjax.studies.frozen import SEAL, file_stems, load_rules
from dpsjax.studies.rules_folder import PRIVATE, RULES, NewRules, refuse_other_final_rules
from dpsjax.studies.study import Study
from evaluation import Context, InputError, Method, Rule, columns
from evaluation.recommendation import Failures, noting

STARTS = f"{FINISHED_STARTS}/study"  # apart from those of an interrupted `fit`


def run_study(
    file: str | Path,
    out: str | Path,
    *,
    methods: Mapping[str, Method | Rule] | None = None,
    only: Sequence[str] | None = None,
    seed: int | None = None,
    evaluate: bool = True,
    scheduler: Any = None,
    command: str = "study",
    show: bool = False,
) -> Findings | PooledFindings:
    """As `dpsjax study`, or with `evaluate=False` as `recommend`. `methods` join the file's.

    With a Dask `scheduler`, left-out contexts run on that cluster, or one target's starts do.
    `show` prints what the command prints.
    """
    study, out = Study(Path(file), seed), Path(out)
    asked = _Request(command if evaluate else "recommend", out, methods or {}, only)
    if study.file.target.context is not None and not evaluate:
        raise InputError(f"{file} leaves out each context in turn, which only `dpsjax study` does.")
    work = _one_target if study.file.target.context is None else _each_context
    run, findings = work(study, asked, scheduler)
    if (out / STARTS).exists() and not findings.failures:
        from dpsjax.optimise import checkpoint  # it imports JAX, as the fit did

        checkpoint.forget(out / STARTS, out / FINISHED_STARTS)
    return _ended(run, findings, show)


class _Request(NamedTuple):
    command: str
    out: Path
    methods: Mapping[str, Method | Rule]
    only: Sequence[str] | None


class _Finished(NamedTuple):
    findings: Findings
    rules: NewRules
    report: Report


class _Target:
    """The run for one target, whose methods may be fitted on another machine."""

    def __init__(self, study: Study, asked: _Request, rules: Path | None = None) -> None:
        """`rules` is a folder whose rules may be final."""
        self._study, self._asked, self._rules = study, asked, rules
        self._experiment = None if asked.command == "recommend" else study.experiment()

    def plan(self, **searching: Any) -> Plan:
        """Refuses now what would otherwise be refused after the fits."""
        study = self._study
        plan = ex_ante.plan(study, self._asked.only, self._asked.methods, searching)
        _check_report(study, plan.target)
        if self._experiment:
            ex_post.check(study, self._experiment)
        if self._rules:
            refuse_other_final_rules(self._rules, ex_ante.known_beforehand(study, plan))
        return plan

    def run_here(self, scheduler: Any = None) -> _Finished:
        starts = self._asked.out / STARTS
        with showing_progress() as bar:
            plan = self.plan(checkpoint=starts, progress=bar.starts, scheduler=scheduler)
            outcome = plan.run(bar.stage)
            bar.stage("Report")
            return self.finish(plan, outcome)

    def finish(self, plan: Plan, outcome: Outcome) -> _Finished:
        study, experiment = self._study, self._experiment
        findings, rules = ex_ante.freeze(study, plan, outcome, final=not experiment)
        if experiment:
            findings = ex_post.judged(study, findings, experiment)
        with default_style():
            return _Finished(findings, rules, study_report(study, findings))


def _one_target(study: Study, asked: _Request, scheduler: Any) -> tuple[Run, Findings]:
    target = _Target(study, asked, asked.out / RULES)
    run = Run(asked.command, asked.out, study, folders=[RULES, PRIVATE])
    findings, rules, report = target.run_here(scheduler)
    run.write(report, study.seed, study.simulated, rules)
    return run, findings


def _each_context(study: Study, asked: _Request, scheduler: Any) -> tuple[Run, PooledFindings]:
    stems = file_stems(sorted(set(context_names(study))))
    folders = {name: f"{CONTEXTS}/{stem}" for name, stem in stems.items()}
    fixed = [f"{x}/{y}" for x in folders.values() for y in (RESULTS, REPORT, f"{RULES}/{SEAL}")]
    run = Run(asked.command, asked.out, study, fixed, [CONTEXTS, *folders.values()])
    found, failures = _left_out_in_turn(study, list(stems), asked, scheduler)
    if not found:
        raise next(iter(failures.values()))
    contexts: dict[str, bytes] = {}
    for name, (_, rules, report) in found.items():
        files, results = run.render(report, study.seed, study.simulated)
        files = rules.in_folder() | files | {RESULTS: results_file(results, files)}
        contexts |= {f"{folders[name]}/{inner}": content for inner, content in files.items()}
    pooled = PooledFindings({x: y.findings for x, y in found.items()}, failures, study.simulated)
    with default_style():
        report = pooled_report(pooled)
    run.write(report, study.seed, study.simulated, contexts=contexts)
    return run, pooled


def _left_out_in_turn(
    study: Study, names: list[str], asked: _Request, scheduler: Any
) -> tuple[dict[str, _Finished], Failures]:
    found: dict[str, _Finished] = {}
    failed: Failures = {}
    waiting: list[tuple[str, _Target, Plan]] = []
    for name in names:
        with noting(name, failed):
            target = _Target(LeftOut(study, name), asked)
            if scheduler is None:
                found[name] = target.run_here()
            else:
                waiting.append((name, target, target.plan()))
    if waiting:
        from dpsjax.runtime.scheduler import workers_at  # JAX, which many studies do not need

        def finished(number: int, outcome: Outcome) -> None:
            name, target, plan = waiting[number]
            with noting(name, failed):
                found[name] = target.finish(plan, outcome)
            bar.contexts(len(found.keys() | failed), len(names))

        with workers_at(scheduler) as workers, showing_progress() as bar:
            workers.map(Plan.run, [plan for *_, plan in waiting], finished)
    failures: Failures = {}
    for name in names:  # in this order, whichever ended first
        own = found[name].findings.failures if name in found else {}
        failures |= {f"{method} in {name}": error for method, error in own.items()}
        failures |= {name: failed[name]} if name in failed else {}
    return {name: found[name] for name in names if name in found}, failures


def evaluate_rules(
    file: Path, rules: Path, out: Path, seed: int | None, sha256: str | None, show: bool = False
) -> Findings | PooledFindings:
    study = Study(file, seed)
    run = Run("evaluate", out, study)
    findings = ex_post.evaluate(study, load_rules(rules, sha256))
    _check_report(study, findings.target)
    with default_style():
        report = study_report(study, findings)
    run.write(report, study.seed, study.simulated)
    return _ended(run, findings, show)


def demo(out: Path, seed: int, children: int) -> Findings | PooledFindings:
    check_out(out, folders=[RULES, PRIVATE])  # before the data are put there
    return run_study(write_demo(out, children, seed), out, seed=seed, command="demo", show=True)


def _check_report(study: Study, target: Context) -> None:
    for name in default_columns(study, target):
        try:
            columns.column(target.frame, name)
        except InputError as error:
            raise InputError(f"{study.path}, report.by: {error}") from None


def _ended(run: Run, findings: Findings | PooledFindings, show: bool) -> Findings | PooledFindings:
    if show:
        run.show(summary(findings) if isinstance(findings, Findings) else pooled_summary(findings))
        for name, reason in reasons(findings.failures).items():
            print(f"Error: the method '{name}' failed: {reason}", file=sys.stderr)
    if isinstance(findings, Findings):
        return replace(findings, notes=[*run.source.notes, *findings.notes, *run.folder_notes])
    return findings
