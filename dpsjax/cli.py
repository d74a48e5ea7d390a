"""The command line. It imports the rest only when a command runs, so that help is quick."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from dpsjax import __version__

USER_ERROR, INTERRUPTED = 2, 130

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path, typer.Option(help="The folder for the results.")]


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
def _commands() -> Iterator[ModuleType]:
    # Collecting among the libraries' own objects would cost half a second, at import and at exit.
    gc.disable()
    from dpsjax import commands
    from evaluation.errors import InputError

    gc.freeze()
    gc.enable()
    try:
        commands.keep_compiled_code()
        yield commands
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(USER_ERROR) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes from the finished starts.", err=True)
        raise typer.Exit(INTERRUPTED) from None


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(help="A study file, in TOML.")],
    out: Out = Path("results"),
    seed: Annotated[int | None, typer.Option(min=0, help="In place of the file's seed.")] = None,
) -> None:
    """Estimate the schooling model, with diagnostics and the grant's predicted effect."""
    with _commands() as commands:
        commands.fit(file, out, seed)


@app.command()
def demo(
    out: Out = Path("demo"),
    seed: Annotated[int, typer.Option(min=0, help="For the children and the starts.")] = 1,
    children: Annotated[int, typer.Option(min=500, help="How many to simulate.")] = 10_000,
) -> None:
    """Simulate children, write a study file to edit, and fit it."""
    with _commands() as commands:
        commands.demo(out, seed, children)
