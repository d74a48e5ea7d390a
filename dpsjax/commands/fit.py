"""`dpsjax fit`."""

from pathlib import Path
from typing import cast

import dpsjax
from dpsjax.commands.progress import FINISHED_STARTS, showing_progress
from dpsjax.estimation import checkpoint
from dpsjax.report.output import Report, describe_run, write_report
from dpsjax.report.schooling import fit_report, with_bootstrap
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.studies.fit_file import read_problem
from dpsjax.studies.reading import Reader
from dpsjax.studies.schema import FitFile


class Fitting:
    """A run of a command that fits the file's schooling model."""

    def __init__(self, file: Path, out: Path, seed: int | None, scheduler: str | None) -> None:
        self.reader, self.out, self._scheduler = Reader(file, FitFile), out, scheduler
        self.problem, data = read_problem(self.reader), self.reader.file.data
        self.simulated = bool(data and data.simulated)
        self.seed = self.problem.settings.seed if seed is None else seed
        out.mkdir(parents=True, exist_ok=True)  # a wrong folder should fail before the work

    def fitted(self) -> SchoolingFit:
        with showing_progress() as bar:
            starts = self.out / FINISHED_STARTS
            found = self.problem.fit(
                seed=self.seed, checkpoint=starts, progress=bar.starts, scheduler=self._scheduler
            )
        return cast(SchoolingFit, found)

    def finish(self, command: str, report: Report, summary: str) -> None:
        inputs = self.reader.inputs
        write_report(
            report, describe_run(command, self.seed, inputs, self.simulated), self.out, inputs
        )
        checkpoint.forget(self.out / FINISHED_STARTS)
        print("Simulated data.\n" * self.simulated + summary)
        print(f"\nReport: {self.out / 'report.html'}")


def fit(file: Path, out: Path, seed: int | None, draws: int, scheduler: str | None) -> None:
    run = Fitting(file, out, seed, scheduler)
    found = run.fitted()
    report, extra = fit_report(found, run.simulated), ""
    if draws:
        with showing_progress() as bar:
            resampled = dpsjax.bootstrap(
                run.problem, found, draws, seed=run.seed, scheduler=scheduler, progress=bar.draws
            )
        report, extra = with_bootstrap(report, resampled), f"\n\n{resampled.headline()}"
    run.finish("fit", report, found.summary(report.warnings) + extra)
