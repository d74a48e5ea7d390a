"""What every command that writes a report does first and last."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from dpsjax.report.folder import TABLES_AND_FIGURES, check_folder, publish
from dpsjax.report.output import Report, describe_run, rendered
from dpsjax.report.record import REPORT, RESULTS
from dpsjax.studies.rules_folder import NewRules


class Source(Protocol):
    """What a command reads, such as a study file's `Reader`."""

    inputs: list[Path]


@dataclass
class Tables:
    """The source of a command that has no study file."""

    inputs: list[Path]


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
        self.command, self.out, self._source = command, out, source
        self.folder_notes: list[str] = []
        check_folder(out, [RESULTS, REPORT, *files], [*TABLES_AND_FIGURES, *folders])

    @property
    def reading_notes(self) -> list[str]:
        """They join the warnings of the report, of `results.json` and of the terminal."""
        return list(dict.fromkeys(getattr(self._source, "notes", ())))

    def render(
        self, report: Report, seed: int, simulated: bool
    ) -> tuple[dict[str, bytes], dict[str, Any]]:
        """The report's files, and its results."""
        report = replace(report, warnings=[*self.reading_notes, *report.warnings])
        return rendered(report, describe_run(self.command, seed, self._source.inputs, simulated))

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
        self.folder_notes = publish(self.out, files, results, rules, self._source.inputs)

    def show(self, summary: str) -> None:
        warnings = [f"Warning: {note}" for note in self.reading_notes]
        lines = [summary.rstrip(), *warnings, "", *self.folder_notes]
        print("\n".join([*lines, f"Report: {self.out / REPORT}"]), flush=True)
