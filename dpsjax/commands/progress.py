"""Progress on a terminal, and nothing elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

FINISHED_STARTS = "finished-starts"


class Bar:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._task = progress, progress.add_task("", total=None, count="")

    def stage(self, name: str) -> None:
        self._progress.remove_task(self._task)
        self._task = self._progress.add_task(name, total=None, count="")

    def starts(self, done: int, most: int) -> None:
        self._show(done, most, f"{done} of at most {most} starts")

    def draws(self, done: int, total: int) -> None:
        self._show(done, total, f"{done} of {total} draws")

    def contexts(self, done: int, total: int) -> None:
        self._show(done, total, f"{done} of {total} contexts")

    def _show(self, done: int, total: int, count: str) -> None:
        self._progress.update(self._task, completed=done, total=total, count=count)


@contextmanager
def showing_progress() -> Iterator[Bar]:
    console = Console(stderr=True)
    name, count = TextColumn("{task.description}", markup=False), "{task.fields[count]}"
    columns = name, BarColumn(), count, TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with nullcontext() if bar.disable else bar:  # older versions of rich print a line even so
        yield Bar(bar)
