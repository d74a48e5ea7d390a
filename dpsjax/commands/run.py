"""What every command that writes a report does first and last."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

from dpsjax.report.folder import TABLES_AND_FIGURES, check_folder, publish
from dpsjax.report.output import Report, describe_run, rendered
from dpsjax.report.record import REPORT, RESULTS
from dpsjax.studies.rules_folder import NewRules


class Source(Protocol):
    """What a command reads, such as a study file's `Reader`."""

    inputs: list[Path]
    notes: list[str]  # on rows that were left out


def check_out(out: Path, files: Collection[str] = (), folders: Collection[str] = ()) -> None:
    check_folder(out, [RESULTS, REPORT, *files], [*TABLES_AND_FIGURES, *folders])


class Run:
    """Refuses a folder that cannot be used, so make it before the fits.

    `files` and `folders` are what the command writes beside its report.
    """

    def __init__(
        self,
        command: str,
        out: Path,
        source: Source,
        files: Collection[str] = (),
        folders: Collection[str] = (),
    ) -> None:
        self.command, self.out, self.source = command, out, source
        self.folder_notes: list[str] = []
        check_out(out, files, folders)

    def render(
        self, report: Report, seed: int, simulated: bool
    ) -> tuple[dict[str, bytes], dict[str, Any]]:
        """The report's files, and its results."""
        run = describe_run(self.command, seed, self.source.inputs, simulated)
        return rendered(report, run | {"reading": self.source.notes})

    def write(
        self,
        report: Report,
        seed: int,
        simulated: bool,
        rules: NewRules | None = None,
        contexts: Mapping[str, bytes] | None = None,
    ) -> None:
        files, results = self.render(report, seed, simulated)
        files |= contexts or {}
        self.folder_notes = publish(self.out, files, results, rules, self.source.inputs)

    def show(self, summary: str) -> None:
        notes = [f"Note: {note}" for note in self.source.notes]
        lines = [summary.rstrip(), *notes, "", *self.folder_notes]
        print("\n".join([*lines, f"Report: {self.out / REPORT}"]), flush=True)
