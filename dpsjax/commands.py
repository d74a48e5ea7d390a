"""What the commands do, once their arguments are read."""

import os
from pathlib import Path
from typing import cast

import jax
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from dpsjax.estimation import checkpoint
from dpsjax.report.output import describe_run, write_report
from dpsjax.report.schooling import fit_report
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.studies.demo import write_demo
from dpsjax.studies.load import load_study


def keep_compiled_code() -> None:
    """The process is ours, so unlike the library we may change JAX's settings."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(caches / "dpsjax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def fit(file: Path, out: Path, seed: int | None, true_effect: float | None = None) -> None:
    study = load_study(file)
    seed = study.problem.settings.seed if seed is None else seed
    out.mkdir(parents=True, exist_ok=True)  # a wrong folder should fail before the work, not after
    console, starts = Console(stderr=True), out / "finished-starts"
    columns = "Starts", BarColumn(), MofNCompleteColumn(), "at most", TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        found = study.problem.fit(
            seed=seed,
            checkpoint=starts,
            progress=lambda done, most: bar.update(task, completed=done, total=most),
        )

    report = fit_report(cast(SchoolingFit, found), study.simulated, true_effect)
    write_report(
        report, describe_run("fit", seed, study.inputs, study.simulated), out, study.inputs
    )
    checkpoint.forget(starts)
    if study.simulated:
        truth = "" if true_effect is None else f" The true mean effect is {true_effect:.4f}."
        print(f"Simulated data.{truth}")
    print(found.summary(report.warnings))
    print(f"\nReport: {out / 'report.html'}")


def demo(out: Path, seed: int, children: int) -> None:
    file, true_effect = write_demo(out, children, seed)
    fit(file, out, seed, true_effect)
