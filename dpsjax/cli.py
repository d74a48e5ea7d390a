"""The command line. It imports the rest only when a command runs, so that help is quick."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from dpsjax import __version__
from dpsjax.runtime.compiled_code import keeping_compiled_code
from evaluation.errors import InputError

METHOD_FAILED, USER_ERROR, INTERRUPTED = 1, 2, 130
RESULTS = Path("results")
# These libraries read their number of threads once, and `runtime.blas` cannot limit them later.
ONE_THREAD = {"MKL_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "1"}
CORES = "DPSJAX_CORES"
# Set before the libraries load, these also limit the threads in which XLA compiles and computes.
THREADS = "PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", *ONE_THREAD


class _Group(TyperGroup):
    """On Windows the parser would turn a pattern of columns, such as `base*`, into file names."""

    def main(self, *args: Any, **options: Any) -> Any:
        options["windows_expand_args"] = False
        return super().main(*args, **options)


app = typer.Typer(
    cls=_Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class _Command(TyperCommand):
    """Refuses an option that is given twice, of which the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not (
                option.multiple or getattr(option, "is_flag", False)
            ):
                message = f"{option.opts[0]} is given twice. Run the command once for each."
                typer.echo(f"Error: {message}", err=True)
                raise typer.Exit(USER_ERROR)
        return super().parse_args(ctx, args)


command = app.command(cls=_Command)

Out = Annotated[Path, typer.Option(help="The folder for the results.")]
File = Annotated[Path, typer.Argument(help="A study file, in TOML.")]
Seed = Annotated[int | None, typer.Option(min=0, help="In place of the file's seed.")]
Methods = Annotated[str | None, typer.Option(help="Run only these, separated by commas.")]
Scheduler = Annotated[str | None, typer.Option(help="A Dask scheduler's address, to run there.")]
Cores = Annotated[
    int | None, typer.Option(min=1, envvar=CORES, help="The most cores to use; by default all.")
]
Outcome = Annotated[str | None, typer.Option(help="The outcome's column.")]
Treatment = Annotated[list[str] | None, typer.Option(help="Its column, or several 0/1 ones.")]
Controls = Annotated[list[str] | None, typer.Option(help="Candidates, such as 'b_*,age'.")]
Baseline = Annotated[list[str] | None, typer.Option(help="The outcome before treatment.")]
Strata = Annotated[list[str] | None, typer.Option(help="Columns that make the strata.")]
Cluster = Annotated[str | None, typer.Option(help="The clusters' column.")]
Weights = Annotated[str | None, typer.Option(help="A column of sampling weights.")]
Where = Annotated[list[str] | None, typer.Option(help="Keeps the rows that meet it; may repeat.")]
ControlArm = Annotated[str | None, typer.Option(help="Its value of the treatment.")]
Sheet = Annotated[str | None, typer.Option(help="Of a workbook or an R file with several.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, if in doubt.")]
Encoding = Annotated[str | None, typer.Option(help="Of the file's text, such as cp1251.")]
HeaderRow = Annotated[int | None, typer.Option(help="The row with the columns' names.")]
FirstRow = Annotated[int | None, typer.Option(help="The first row of data.")]
LastRow = Annotated[int | None, typer.Option(help="The last row of data.")]
Missing = Annotated[list[str] | None, typer.Option(help="Codes for no answer: -99, or age=98,99.")]
Dates = Annotated[list[str] | None, typer.Option(help="How dates are written: born=%d/%m/%Y.")]
Categories = Annotated[list[str] | None, typer.Option(help="Codes that are no quantities.")]
Numbers = Annotated[list[str] | None, typer.Option(help="Labelled codes that are quantities.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dpsjax {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Estimate dynamic structural models, and learn whether to trust them."""


@contextmanager
def _command(module: str, cores: int | None) -> Iterator[ModuleType]:
    if cores:
        os.environ.update(dict.fromkeys((CORES, *THREADS), str(cores)))
    if module in ("fit", "design", "study"):
        os.environ.update(ONE_THREAD)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that it cannot show must not end the run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with keeping_compiled_code():
            yield _imported(module)
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(USER_ERROR) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes from the finished starts.", err=True)
        raise typer.Exit(INTERRUPTED) from None


def _imported(module: str) -> ModuleType:
    # Collecting among the libraries' own objects would cost half a second, at import and at exit.
    gc.disable()
    try:
        return importlib.import_module(f"dpsjax.commands.{module}")
    finally:
        gc.freeze()
        gc.enable()


def _finish(findings: Any) -> None:
    if findings.failures:
        mistakes = all(isinstance(error, InputError) for error in findings.failures.values())
        raise typer.Exit(USER_ERROR if mistakes else METHOD_FAILED)


def _listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


def _lists(**options: list[str] | None) -> dict[str, list[str]]:
    """Each may be repeated, or hold several names with commas between."""
    return {key: _listed(",".join(given or ())) or [] for key, given in options.items()}


def _reading(context: typer.Context) -> dict[str, Any]:
    """The options that say how to read a table."""
    given = context.params
    rows = "header_row", "first_row", "last_row"
    single = {x: given[x] for x in ("sheet", "decimal", "encoding", *rows)}
    repeated = {x: list(given[x] or ()) for x in ("missing", "dates")}
    return single | repeated | _lists(categories=given["categories"], numbers=given["numbers"])


@command
def demo(
    out: Out = Path("demo"),
    seed: Annotated[int, typer.Option(min=0, help="For the children and the methods.")] = 1,
    children: Annotated[int, typer.Option(min=1000, help="How many in each country.")] = 10_000,
    cores: Cores = None,
) -> None:
    """Simulate two countries, write a study file to edit, and run it."""
    with _command("study", cores) as commands:
        _finish(commands.demo(out, seed, children))


@command
def fit(
    file: File,
    out: Out = RESULTS,
    seed: Seed = None,
    bootstrap: Annotated[int, typer.Option(min=0, help="Draws, with first stages refitted.")] = 0,
    scheduler: Scheduler = None,
    cores: Cores = None,
) -> None:
    """Estimate the schooling model, with diagnostics and the grant's predicted effect."""
    with _command("fit", cores) as commands:
        commands.fit(file, out, seed, bootstrap, scheduler)


@command
def design(
    file: File,
    budget: Annotated[
        float | None, typer.Option(help="For each child; by default today's.")
    ] = None,
    objective: Annotated[str | None, typer.Option(help="enrolment (default) or grades.")] = None,
    by: Annotated[str | None, typer.Option(help="grade or age; by default as today.")] = None,
    saved: Annotated[
        Path | None, typer.Option("--fit", help="A fit.json, to skip fitting.")
    ] = None,
    out: Out = RESULTS,
    seed: Seed = None,
    scheduler: Scheduler = None,
    cores: Cores = None,
) -> None:
    """Find the grant schedule that buys the most schooling within a budget."""
    with _command("design", cores) as commands:
        commands.design(
            file, out, seed, saved, scheduler, budget=budget, objective=objective, by=by
        )


@command
def recommend(
    file: File,
    out: Out = RESULTS,
    seed: Seed = None,
    methods: Methods = None,
    scheduler: Scheduler = None,
    cores: Cores = None,
) -> None:
    """Ex ante: get a rule from each method, and freeze them all under one hash."""
    with _command("study", cores) as commands:
        options = {"only": _listed(methods), "seed": seed, "scheduler": scheduler}
        _finish(commands.run_study(file, out, evaluate=False, show=True, **options))


@command
def evaluate(
    file: File,
    rules: Annotated[Path, typer.Option(help="The folder that `recommend` wrote.")],
    out: Out = RESULTS,
    seed: Seed = None,
    sha256: Annotated[
        str | None, typer.Option("--hash", help="The rules' hash in the pre-analysis plan.")
    ] = None,
    cores: Cores = None,
) -> None:
    """Ex post: rank frozen rules on the target's experiment."""
    with _command("study", cores) as commands:
        _finish(commands.evaluate_rules(file, rules, out, seed, sha256, show=True))


@command
def study(
    file: File,
    out: Out = RESULTS,
    seed: Seed = None,
    methods: Methods = None,
    scheduler: Scheduler = None,
    cores: Cores = None,
) -> None:
    """Recommend rules, and rank them on the part of the experiment that no method saw."""
    with _command("study", cores) as commands:
        options = {"only": _listed(methods), "seed": seed, "scheduler": scheduler}
        _finish(commands.run_study(file, out, show=True, **options))


@command
def effect(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="A table, or a study file in TOML.")],
    outcome: Outcome = None,
    treatment: Treatment = None,
    controls: Controls = None,
    always: Annotated[list[str] | None, typer.Option(help="Controls that stay in.")] = None,
    baseline: Baseline = None,
    strata: Strata = None,
    cluster: Cluster = None,
    weights: Weights = None,
    propensity: Annotated[
        str | None, typer.Option(help="A column of chances of treatment.")
    ] = None,
    penalty: Annotated[str | None, typer.Option(help="plugin (default), cv or bic.")] = None,
    control_arm: ControlArm = None,
    dose: Annotated[bool, typer.Option("--dose", help="The treatment is an amount.")] = False,
    errors: Annotated[str | None, typer.Option(help="cr2 or hc2 (default), cr1 or hc1.")] = None,
    weighting: Annotated[
        str | None, typer.Option(help="Strata count by their people (default) or precision.")
    ] = None,
    after_treatment: Annotated[
        list[str] | None, typer.Option(help="Columns that patterns of controls must skip.")
    ] = None,
    where: Where = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    first_row: FirstRow = None,
    last_row: LastRow = None,
    missing: Missing = None,
    dates: Dates = None,
    categories: Categories = None,
    numbers: Numbers = None,
    out: Out = RESULTS,
    seed: Seed = None,
    cores: Cores = None,
) -> None:
    """Estimate a treatment's effect, with controls chosen by double selection."""
    lists = _lists(
        treatment=treatment,
        controls=controls,
        always=always,
        baseline=baseline,
        strata=strata,
        after_treatment=after_treatment,
    )
    columns = {"outcome": outcome, "cluster": cluster, "weights": weights, **lists}
    options = {"penalty": penalty, "control_arm": control_arm, "dose": dose, "errors": errors}
    options |= {"weighting": weighting, "propensity": propensity}
    with _command("effect", cores) as commands:
        commands.effect(data, out, seed, where or [], _reading(context), **columns, **options)


@command
def power(
    context: typer.Context,
    n: Annotated[int | None, typer.Option("--n", help="People; gives the effect.")] = None,
    effect: Annotated[float | None, typer.Option(help="An effect; gives the people.")] = None,
    std_dev: Annotated[float | None, typer.Option("--sd", help="Of the outcome.")] = None,
    share_treated: Annotated[float | None, typer.Option(help="A half, or the pilot's.")] = None,
    explained: Annotated[float | None, typer.Option(help="The covariates' R squared.")] = None,
    cluster_size: Annotated[float | None, typer.Option(help="Mean people in a cluster.")] = None,
    cluster_cv: Annotated[float | None, typer.Option(help="The sizes' sd over their mean.")] = None,
    icc: Annotated[float | None, typer.Option(help="Residual correlation in clusters.")] = None,
    stratum_size: Annotated[float | None, typer.Option(help="Such as 2, for pairs.")] = None,
    design_effect: Annotated[float | None, typer.Option(help="A further variance factor.")] = None,
    power: Annotated[float, typer.Option(help="The chance of detection.")] = 0.8,
    alpha: Annotated[float, typer.Option(help="The two-sided test's size.")] = 0.05,
    pilot: Annotated[
        Path | None, typer.Option(help="Data that give sd, R squared and icc.")
    ] = None,
    outcome: Outcome = None,
    treatment: Treatment = None,
    controls: Controls = None,
    baseline: Baseline = None,
    strata: Strata = None,
    cluster: Cluster = None,
    weights: Weights = None,
    control_arm: ControlArm = None,
    where: Where = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    first_row: FirstRow = None,
    last_row: LastRow = None,
    missing: Missing = None,
    dates: Dates = None,
    categories: Categories = None,
    numbers: Numbers = None,
    study: Annotated[Path | None, typer.Option(help="For a contrast: the study file.")] = None,
    rules: Annotated[Path | None, typer.Option(help="For a contrast: the frozen rules.")] = None,
    pair: Annotated[str | None, typer.Option(help="For a contrast: two names, as a,b.")] = None,
    cores: Cores = None,
) -> None:
    """Find the minimum detectable effect, or the sample that an effect needs."""
    lists = _lists(treatment=treatment, controls=controls, baseline=baseline, strata=strata)
    noise = {"std_dev": std_dev, "explained": explained, "cluster_size": cluster_size, "icc": icc}
    noise |= {
        "cluster_cv": cluster_cv,
        "stratum_size": stratum_size,
        "design_effect": design_effect,
    }
    test = {"share_treated": share_treated, "power": power, "alpha": alpha}
    with _command("power", cores) as commands:
        roles = {"outcome": outcome, "cluster": cluster, "control_arm": control_arm, **lists}
        roles |= {"weights": weights, "where": where or []}
        contrast = study, rules, _listed(pair)
        commands.power(n, effect, pilot, roles, _reading(context), contrast, **noise, **test)
