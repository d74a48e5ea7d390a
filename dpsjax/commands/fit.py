"""`dpsjax fit`."""

from pathlib import Path
from typing import cast

import dpsjax
from dpsjax.commands.progress import FINISHED_STARTS, showing_progress
from dpsjax.commands.run import Run
from dpsjax.optimise import checkpoint
from dpsjax.report.figures import default_style
from dpsjax.report.output import Report
from dpsjax.report.record import FIT
from dpsjax.report.schooling import fit_report, with_bootstrap
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.studies.fit_file import read_problem
from dpsjax.studies.reading import Reader
from dpsjax.studies.schema import FitFile


class Fitting:
    """A run of a command that fits the file's schooling model."""

    def __init__(
        self,
        command: str,
        file: Path,
        out: Path,
        seed: int | None,
        scheduler: str | None,
        fits: bool = True,
    ) -> None:
        self.reader, self._scheduler, self._fits = Reader(file, FitFile), scheduler, fits
        self.problem, data = read_problem(self.reader), self.reader.file.data
        self.simulated = bool(data and data.simulated)
        self.seed = self.problem.settings.seed if seed is None else seed
        self._run = Run(command, out, self.reader, [FIT] if fits else [])

    def fitted(self) -> SchoolingFit:
        with showing_progress() as bar:
            starts = self._run.out / FINISHED_STARTS
            found = self.problem.fit(
                seed=self.seed, checkpoint=starts, progress=bar.starts, scheduler=self._scheduler
            )
        return cast(SchoolingFit, found)

    def finish(self, report: Report, summary: str) -> None:
        self._run.write(report, self.seed, self.simulated)
        if self._fits:
            checkpoint.forget(self._run.out / FINISHED_STARTS)
        self._run.show("Simulated data.\n" * self.simulated + summary)


def fit(file: Path, out: Path, seed: int | None, draws: int, scheduler: str | None) -> None:
    run = Fitting("fit", file, out, seed, scheduler)
    found = run.fitted()
    with default_style():
        report, extra = fit_report(found, run.simulated), ""
    if draws:
        with showing_progress() as bar:
            resampled = dpsjax.bootstrap(
                run.problem, found, draws, seed=run.seed, scheduler=scheduler, progress=bar.draws
            )
        report, extra = with_bootstrap(report, resampled), f"\n\n{resampled.headline()}"
    run.finish(report, found.summary(report.warnings) + extra)
