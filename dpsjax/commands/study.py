"""`dpsjax recommend`, `evaluate`, `study` and `demo`."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from dpsjax.commands.progress import FINISHED_STARTS, showing_progress
from dpsjax.report.contexts import pooled_report, pooled_summary
from dpsjax.report.output import Report, describe_run, write_report
from dpsjax.report.study import study_report, summary
from dpsjax.studies import stages
from dpsjax.studies.contexts import LeftOut, PooledFindings, context_names
from dpsjax.studies.demo.files import write_demo
from dpsjax.studies.frozen import file_stems, load_rules
from dpsjax.studies.stages import Findings, reasons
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
    command: str = "study",
) -> Findings | PooledFindings:
    """As `dpsjax study`, or with `evaluate=False` as `recommend`. `methods` join the file's."""
    study, out = Study(Path(file), seed), Path(out)
    if study.file.target.context is None:
        return _one_target(study, out, methods or {}, only, command if evaluate else "recommend")
    if not evaluate:
        raise InputError(f"{file} leaves out each context in turn, which only `dpsjax study` does.")
    found: dict[str, Findings] = {}
    failures: Failures = {}
    for name, stem in file_stems(sorted(set(context_names(study)))).items():
        with noting(name, failures):
            found[name] = _one_target(
                LeftOut(study, name), out / "contexts" / stem, methods or {}, only, command
            )
            failures |= {f"{x} in {name}": error for x, error in found[name].failures.items()}
    if not found:
        raise next(iter(failures.values()))
    pooled = PooledFindings(found, failures, study.simulated)
    _write(command, study, pooled_report(pooled), out)
    return pooled


def _one_target(
    study: Study,
    out: Path,
    methods: Mapping[str, Method | Rule],
    only: Sequence[str] | None,
    command: str,
) -> Findings:
    evaluate = command != "recommend"
    experiment = study.experiment() if evaluate else None  # its faults should not wait for fits
    out.mkdir(parents=True, exist_ok=True)
    with showing_progress() as bar:
        findings = stages.recommend(
            study,
            out / RULES,
            final=not evaluate,
            only=only,
            own=methods,
            started=bar.stage,
            searching={"checkpoint": out / FINISHED_STARTS, "progress": bar.starts},
        )
        bar.stage("Report")
        if experiment:
            findings = stages.judged(study, findings, experiment)
        _write(command, study, study_report(study, findings), out)
    if (out / FINISHED_STARTS).exists() and not findings.failures:
        from dpsjax.estimation import checkpoint  # it imports JAX, as the fit did

        checkpoint.forget(out / FINISHED_STARTS)
    return findings


def evaluate_rules(
    file: Path, rules: Path, out: Path, seed: int | None, sha256: str | None
) -> Findings:
    study = Study(file, seed)
    findings = stages.evaluate(study, load_rules(rules, sha256))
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
