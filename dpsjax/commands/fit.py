"""`dpsjax fit`."""

from pathlib import Path
from typing import cast

from dpsjax.commands.progress import FINISHED_STARTS, showing_progress
from dpsjax.estimation import checkpoint
from dpsjax.report.output import describe_run, write_report
from dpsjax.report.schooling import fit_report
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.studies.fit_file import read_problem
from dpsjax.studies.reading import Reader
from dpsjax.studies.schema import FitFile


def fit(file: Path, out: Path, seed: int | None) -> None:
    reader = Reader(file, FitFile)
    problem, simulated = read_problem(reader), bool(reader.file.data and reader.file.data.simulated)
    seed = problem.settings.seed if seed is None else seed
    out.mkdir(parents=True, exist_ok=True)  # a wrong folder should fail before the work, not after
    with showing_progress() as bar:
        found = problem.fit(seed=seed, checkpoint=out / FINISHED_STARTS, progress=bar.starts)

    report = fit_report(cast(SchoolingFit, found), simulated)
    write_report(report, describe_run("fit", seed, reader.inputs, simulated), out, reader.inputs)
    checkpoint.forget(out / FINISHED_STARTS)
    if simulated:
        print("Simulated data.")
    print(found.summary(report.warnings))
    print(f"\nReport: {out / 'report.html'}")
