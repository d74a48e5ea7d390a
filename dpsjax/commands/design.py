"""`dpsjax design`."""

from pathlib import Path
from typing import Any

from dpsjax.commands.fit import Fitting
from dpsjax.report.design import design_report
from dpsjax.report.figures import default_style
from dpsjax.results.fit import Fit
from dpsjax.schooling.design import design_schedule
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.schooling.grants import DesignSettings
from dpsjax.settings import plain_errors
from evaluation import InputError


def design(
    file: Path, out: Path, seed: int | None, saved: Path | None, scheduler: str | None, **given: Any
) -> None:
    run = Fitting("design", file, out, seed, scheduler, fits=not saved)
    options = dict(run.reader.file.design) | {x: y for x, y in given.items() if y is not None}
    with plain_errors("design"):  # before the fit, not after
        DesignSettings(**options)
    fit = Fit.load(saved) if saved else run.fitted()
    if not isinstance(fit, SchoolingFit):
        raise InputError(f"{saved} is no fit of the schooling model.")
    found = design_schedule(fit, run.problem.frame if saved else None, seed=run.seed, **options)
    with default_style():
        report = design_report(found, fit, run.simulated)
    if saved:
        run.reader.inputs.append(saved)
        report.attachments.clear()
    run.finish(report, "\n".join([*report.headlines, "", repr(found)]))
