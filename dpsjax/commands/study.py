"""`dpsjax recommend`, `evaluate`, `study` and `demo`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dpsjax.commands.progress import FINISHED_STARTS, showing_progress
from dpsjax.report.output import describe_run, write_report
from dpsjax.report.study import study_report, summary
from dpsjax.studies import stages
from dpsjax.studies.demo.files import write_demo
from dpsjax.studies.frozen import load_rules
from dpsjax.studies.stages import Findings
from dpsjax.studies.study import Study
from evaluation import Method, Rule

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
) -> Findings:
    """As `dpsjax study`, or with `evaluate=False` as `recommend`. `methods` join the file's."""
    study, out = Study(Path(file), seed), Path(out)
    experiment = study.experiment() if evaluate else None  # its faults should not wait for fits
    out.mkdir(parents=True, exist_ok=True)
    with showing_progress() as bar:
        findings = stages.recommend(
            study,
            out / RULES,
            final=not evaluate,
            only=only,
            own=methods or {},
            started=bar.stage,
            searching={"checkpoint": out / FINISHED_STARTS, "progress": bar.starts},
        )
        bar.stage("Report")
        if experiment:
            findings = stages.judged(study, findings, experiment)
        _write(command if evaluate else "recommend", study, findings, out)
    if (out / FINISHED_STARTS).exists() and not findings.failures:
        from dpsjax.estimation import checkpoint  # it imports JAX, as the fit did

        checkpoint.forget(out / FINISHED_STARTS)
    return findings


def evaluate_rules(
    file: Path, rules: Path, out: Path, seed: int | None, sha256: str | None
) -> Findings:
    study = Study(file, seed)
    findings = stages.evaluate(study, load_rules(rules, sha256))
    _write("evaluate", study, findings, out)
    return findings


def demo(out: Path, seed: int, children: int) -> Findings:
    return run_study(write_demo(out, children, seed), out, seed=seed, command="demo")


def show(findings: Findings, out: Path) -> None:
    print(summary(findings))
    print(f"\nReport: {out / 'report.html'}")


def _write(command: str, study: Study, findings: Findings, out: Path) -> None:
    run = describe_run(command, study.seed, study.inputs, study.simulated)
    write_report(study_report(study, findings), run, out, study.inputs)
