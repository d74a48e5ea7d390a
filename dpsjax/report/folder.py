"""Puts a run in its output folder, and decides what becomes of the files that are there."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from dpsjax.changes import Changes, changing
from dpsjax.files import file_stem, unused_name
from dpsjax.report.record import CONTEXTS, FIT, RESULTS, EarlierRun, results_file
from dpsjax.studies.rules_folder import PRIVATE, RULES, NewRules, is_private, place_rules
from evaluation import InputError

EARLIER, TABLES_AND_FIGURES = "earlier", ("tables", "figures")


def check_folder(folder: Path, files: Collection[str], folders: Collection[str]) -> None:
    """Refuses a folder that cannot take these files, or files in these folders."""
    with changing(folder):
        for path in (folder / name for name in (*folders, EARLIER)):
            if path.is_symlink() or (path.exists() and not path.is_dir()):
                raise InputError(
                    f"{path} is a file or a link, where dpsjax needs a folder. Move it, or choose "
                    "another --out."
                )
            if path.exists() and not os.access(path, os.W_OK):
                raise InputError(f"Cannot write in {path}. Allow that, or choose another --out.")
        earlier = EarlierRun.of(folder)
        for name in files:
            if _taken(folder, name, earlier.files) and not _is_saved_fit(folder, name):
                raise _not_ours(folder / name)


def publish(
    folder: Path,
    files: Mapping[str, bytes],
    results: Mapping[str, Any],
    rules: NewRules | None,
    inputs: Sequence[Path],
) -> list[str]:
    """Writes all of it or none. Gives a sentence on each thing that is not in its usual place."""
    with changing(folder) as changes:
        for name in (*files, RESULTS):
            if _is_input(folder / name, inputs):
                raise InputError(
                    f"The results would overwrite the input {folder / name}. Choose another --out."
                )
        freed, notes = _clear(changes, results["command"], files, inputs)
        if rules and (moved := place_rules(changes, rules, inputs)):
            notes.append(f"The rules of an earlier run were moved to {moved}.")
        if rules and rules.private():
            notes.append(
                f"Some rules need people's rows, which are in {folder / PRIVATE}. Guard that as "
                f"you guard the data, and hand on only {folder / RULES}."
            )
        placed = {}
        for usual, content in files.items():
            name = usual
            if _taken(folder, usual, freed):
                name = _name_beside(folder, usual, freed)
                notes.append(f"{folder / usual} is not this run's, which wrote {folder / name}.")
            changes.write(name, content, is_private(name))
            placed[name] = content
        if _taken(folder, RESULTS, freed):
            raise _not_ours(folder / RESULTS)
        changes.write(RESULTS, results_file({**results, "folder_notes": notes}, placed))
    return notes


def _clear(
    changes: Changes, command: str, files: Mapping[str, bytes], inputs: Sequence[Path]
) -> tuple[list[str], list[str]]:
    """Takes the earlier run away. Gives the names that this frees, and where the run is kept."""
    folder, earlier = changes.folder, EarlierRun.of(changes.folder)
    # A fit outlives its report, since `design --fit` may name it at any time.
    unlisted = [FIT] if FIT in files and FIT not in earlier.files else []
    unlisted = [name for name in unlisted if _is_saved_fit(folder, name)]
    staying = [
        name
        for name in earlier.files
        if (name == FIT and FIT not in files) or _is_input(folder / name, inputs)
    ]
    leaving = [name for name in earlier.files + unlisted if name not in staying]
    loses_rules = any(
        PurePosixPath(name).match(f"{CONTEXTS}/*/{RULES}/*")
        and files.get(name) != (folder / name).read_bytes()
        for name in leaving
    )
    rerun = earlier.command == command and earlier.untouched and not (unlisted or loses_rules)
    if rerun or not leaving:
        for name in leaving:
            changes.remove(name)
        return leaving, []
    whose = earlier.command if earlier.files else "fit"
    kept = unused_name(folder, f"{EARLIER}/{file_stem(whose)}")
    for name in leaving:
        changes.move(name, f"{kept}/{name}")
    for name in staying + earlier.rules:
        changes.write(f"{kept}/{name}", (folder / name).read_bytes(), is_private(name))
    return leaving, [f"The earlier results of `dpsjax {whose}` were moved to {folder / kept}."]


def _taken(folder: Path, name: str, freed: Collection[str]) -> bool:
    """Whether a file will be in the way. Some systems know one file by names in any case."""
    path = folder / name
    if name in freed or not os.path.lexists(path):
        return False
    twins = (folder / each for each in freed if each.casefold() == name.casefold())
    return not (path.exists() and any(map(path.samefile, twins)))


def _name_beside(folder: Path, name: str, freed: Collection[str]) -> str:
    """A table's name is known only after the fits, when a refusal would waste them."""
    path = PurePosixPath(name)
    if str(path.parent) not in TABLES_AND_FIGURES:
        raise _not_ours(folder / name)
    while _taken(folder, str(path), freed):
        path = path.with_suffix(f".dpsjax{path.suffix}")
    return str(path)


def _is_saved_fit(folder: Path, name: str) -> bool:
    try:
        return name == FIT and json.loads((folder / name).read_bytes())["kind"] == "dpsjax fit"
    except (OSError, KeyError, TypeError, ValueError):
        return False


def _is_input(path: Path, inputs: Sequence[Path]) -> bool:
    return path.exists() and any(each.exists() and path.samefile(each) for each in inputs)


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} is in the way, and no record says that dpsjax wrote it. Move it, or choose "
        "another --out."
    )
