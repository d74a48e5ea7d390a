"""The command line. It imports the rest only when a command runs, so that help is quick."""

import gc
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from dpsjax import __version__
from evaluation.errors import InputError

METHOD_FAILED, USER_ERROR, INTERRUPTED = 1, 2, 130
RESULTS = Path("results")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path, typer.Option(help="The folder for the results.")]
File = Annotated[Path, typer.Argument(help="A study file, in TOML.")]
Seed = Annotated[int | None, typer.Option(min=0, help="In place of the file's seed.")]
Methods = Annotated[str | None, typer.Option(help="Run only these, separated by commas.")]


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
def _command(module: str) -> Iterator[ModuleType]:
    _keep_compiled_code()
    # Collecting among the libraries' own objects would cost half a second, at import and at exit.
    gc.disable()
    commands = importlib.import_module(f"dpsjax.commands.{module}")
    gc.freeze()
    gc.enable()
    try:
        yield commands
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(USER_ERROR) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes from the finished starts.", err=True)
        raise typer.Exit(INTERRUPTED) from None


def _keep_compiled_code() -> None:
    """The process is ours, so unlike the library we may change JAX's settings."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(caches / "dpsjax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


def _finish(commands: ModuleType, findings: Any, out: Path) -> None:
    commands.show(findings, out)
    for name, reason in findings.failed.items():
        typer.echo(f"Error: the method '{name}' failed: {reason}", err=True)
    if findings.failures:
        mistakes = all(isinstance(error, InputError) for error in findings.failures.values())
        raise typer.Exit(USER_ERROR if mistakes else METHOD_FAILED)


def _listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


@app.command()
def demo(
    out: Out = Path("demo"),
    seed: Annotated[int, typer.Option(min=0, help="For the children and the methods.")] = 1,
    children: Annotated[int, typer.Option(min=1000, help="How many in each country.")] = 10_000,
) -> None:
    """Simulate two countries, write a study file to edit, and run it."""
    with _command("study") as commands:
        _finish(commands, commands.demo(out, seed, children), out)


@app.command()
def fit(file: File, out: Out = RESULTS, seed: Seed = None) -> None:
    """Estimate the schooling model, with diagnostics and the grant's predicted effect."""
    with _command("fit") as commands:
        commands.fit(file, out, seed)


@app.command()
def recommend(file: File, out: Out = RESULTS, seed: Seed = None, methods: Methods = None) -> None:
    """Ex ante: get a rule from each method, and freeze them all under one hash."""
    with _command("study") as commands:
        found = commands.run_study(file, out, only=_listed(methods), seed=seed, evaluate=False)
        _finish(commands, found, out)


@app.command()
def evaluate(
    file: File,
    rules: Annotated[Path, typer.Option(help="The folder that `recommend` wrote.")],
    out: Out = RESULTS,
    seed: Seed = None,
    sha256: Annotated[
        str | None, typer.Option("--hash", help="The rules' hash in the pre-analysis plan.")
    ] = None,
) -> None:
    """Ex post: rank frozen rules on the target's experiment."""
    with _command("study") as commands:
        _finish(commands, commands.evaluate_rules(file, rules, out, seed, sha256), out)


@app.command()
def study(file: File, out: Out = RESULTS, seed: Seed = None, methods: Methods = None) -> None:
    """Recommend rules, and rank them on the part of the experiment that no method saw."""
    with _command("study") as commands:
        _finish(commands, commands.run_study(file, out, only=_listed(methods), seed=seed), out)
