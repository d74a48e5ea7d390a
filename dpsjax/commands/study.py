"""`dpsjax recommend`, `evaluate`, `study` and `demo`."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dpsjax.commands.progress import FINISHED_STARTS, showing_progress
from dpsjax.report.contexts import pooled_report, pooled_summary
from dpsjax.report.output import Report, describe_run, write_report
from dpsjax.report.study import study_report, summary
from dpsjax.studies import ex_ante, ex_post
from dpsjax.studies.contexts import LeftOut, PooledFindings, context_names
from dpsjax.studies.demo.files import write_demo
from dpsjax.studies.ex_ante import Outcome, Plan
from dpsjax.studies.findings import Findings, reasons
from dpsjax.studies.frozen import file_stems, load_rules
from dpsjax.studies.study import Study
from evaluation import InputError, Method, Rule
from evaluation.recommendation import Failures, noting

RULES = "rules"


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
) -> Findings | PooledFindings:
    """As `dpsjax study`, or with `evaluate=False` as `recommend`. `methods` join the file's.

    With a Dask `scheduler`, left-out contexts run on that cluster, or one target's starts do.
    """
    study, out = Study(Path(file), seed), Path(out)
    asked = _Request(command if evaluate else "recommend", methods or {}, only)
    if study.file.target.context is None:
        return _Target(study, out, asked).run_here(scheduler)
    if not evaluate:
        raise InputError(f"{file} leaves out each context in turn, which only `dpsjax study` does.")
    found, failures = _each_context(study, out, asked, scheduler)
    if not found:
        raise next(iter(failures.values()))
    pooled = PooledFindings(found, failures, study.simulated)
    _write(command, study, pooled_report(pooled), out)
    return pooled


class _Request(NamedTuple):
    command: str
    methods: Mapping[str, Method | Rule]
    only: Sequence[str] | None


class _Target:
    """The run for one target, whose methods may be fitted on another machine."""

    def __init__(self, study: Study, out: Path, asked: _Request) -> None:
        self._study, self._out, self._asked = study, out, asked
        # Faults in the experiment or the folder should not wait for the fits.
        self._experiment = None if asked.command == "recommend" else study.experiment()
        out.mkdir(parents=True, exist_ok=True)

    def plan(self, **searching: Any) -> Plan:
        return ex_ante.plan(self._study, self._asked.only, self._asked.methods, searching)

    def run_here(self, scheduler: Any = None) -> Findings:
        starts = self._out / FINISHED_STARTS
        with showing_progress() as bar:
            plan = self.plan(checkpoint=starts, progress=bar.starts, scheduler=scheduler)
            outcome = plan.run(bar.stage)
            bar.stage("Report")
            findings = self.finish(plan, outcome)
        if starts.exists() and not findings.failures:
            from dpsjax.estimation import checkpoint  # it imports JAX, as the fit did

            checkpoint.forget(starts)
        return findings

    def finish(self, plan: Plan, outcome: Outcome) -> Findings:
        study, experiment = self._study, self._experiment
        findings = ex_ante.freeze(study, plan, outcome, self._out / RULES, final=not experiment)
        if experiment:
            findings = ex_post.judged(study, findings, experiment)
        _write(self._asked.command, study, study_report(study, findings), self._out)
        return findings


def _each_context(
    study: Study, out: Path, asked: _Request, scheduler: Any
) -> tuple[dict[str, Findings], Failures]:
    stems = file_stems(sorted(set(context_names(study))))
    found: dict[str, Findings] = {}
    failed: Failures = {}
    waiting: list[tuple[str, _Target, Plan]] = []
    for name, stem in stems.items():
        with noting(name, failed):
            target = _Target(LeftOut(study, name), out / "contexts" / stem, asked)
            if scheduler is None:
                found[name] = target.run_here()
            else:
                waiting.append((name, target, target.plan()))
    if waiting:
        from dpsjax.engine.workers import workers_at  # JAX, which many studies do not need

        def finished(number: int, outcome: Outcome) -> None:
            name, target, plan = waiting[number]
            with noting(name, failed):
                found[name] = target.finish(plan, outcome)
            bar.contexts(len(found.keys() | failed), len(stems))

        with workers_at(scheduler) as workers, showing_progress() as bar:
            workers.map(Plan.run, [plan for *_, plan in waiting], finished)
    failures: Failures = {}
    for name in stems:  # in this order, whichever ended first
        own = found[name].failures if name in found else {}
        failures |= {f"{method} in {name}": error for method, error in own.items()}
        failures |= {name: failed[name]} if name in failed else {}
    return {name: found[name] for name in stems if name in found}, failures


def evaluate_rules(
    file: Path, rules: Path, out: Path, seed: int | None, sha256: str | None
) -> Findings:
    study = Study(file, seed)
    findings = ex_post.evaluate(study, load_rules(rules, sha256))
    _write("evaluate", study, study_report(study, findings), out)
    return findings


def demo(out: Path, seed: int, children: int) -> Findings | PooledFindings:
    return run_study(write_demo(out, children, seed), out, seed=seed, command="demo")


def show(findings: Findings | PooledFindings, out: Path) -> None:
    print(summary(findings) if isinstance(findings, Findings) else pooled_summary(findings))
    print(f"\nReport: {out / 'report.html'}", flush=True)
    for name, reason in reasons(findings.failures).items():
        print(f"Error: the method '{name}' failed: {reason}", file=sys.stderr)


def _write(command: str, study: Study, report: Report, out: Path) -> None:
    run = describe_run(command, study.seed, study.inputs, study.simulated)
    write_report(report, run, out, study.inputs)
