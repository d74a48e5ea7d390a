"""Puts frozen rules in an output folder, and never loses the rules that are there."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from dpsjax.changes import Changes, changing
from dpsjax.files import file_stem, strict_json, unused_name
from dpsjax.studies.sealed import MANIFEST, SEAL, digest
from evaluation import InputError

RULES, PRIVATE = "rules", "private"


@dataclass(frozen=True)
class NewRules:
    files: Mapping[str, bytes]  # relative to `rules/`; people's rows are under `../private/`
    final: bool  # such rules are never moved

    @property
    def sha256(self) -> str:
        return digest(MANIFEST, self.files[MANIFEST])

    def public(self) -> dict[str, bytes]:
        seal = strict_json({"sha256": self.sha256, "final": self.final}).encode()
        return {x: y for x, y in self.files.items() if not x.startswith("../")} | {SEAL: seal}

    def private(self) -> dict[str, bytes]:
        """Relative to the output folder."""
        return {x.removeprefix("../"): y for x, y in self.files.items() if x.startswith("../")}

    def in_folder(self) -> dict[str, bytes]:
        return self.private() | {f"{RULES}/{x}": y for x, y in self.public().items()}


def write_rules(files: Mapping[str, bytes], folder: Path, final: bool) -> tuple[str, Path | None]:
    """Writes rules with no report. Gives their hash, and where any other rules were moved."""
    rules = NewRules(files, final)
    with changing(folder.parent) as changes:
        moved = place_rules(changes, rules, name=folder.name)
    return rules.sha256, moved


def place_rules(
    changes: Changes, rules: NewRules, inputs: Sequence[Path] = (), name: str = RULES
) -> Path | None:
    """Gives the folder to which other rules go. It is a sibling, so `../private` still holds."""
    folder, moved = changes.folder / name, None
    seal = seal_of(folder)
    same = seal is not None and seal["sha256"] == rules.sha256
    if seal and seal["final"] and not same:
        raise _never_replaced(folder)
    files = NewRules(rules.files, rules.final or bool(seal and seal["final"])).public()
    _place_private(changes, rules.private())
    if seal and same and all(_holds(folder / x, y) for x, y in files.items() if x != SEAL):
        if rules.final and not seal["final"]:
            changes.remove(f"{name}/{SEAL}")
            changes.write(f"{name}/{SEAL}", files[SEAL])
        return None
    if seal:
        for path in inputs:
            if folder.resolve() in path.resolve().parents:
                raise InputError(f"New rules would move the input {path}. Choose another --out.")
        moved = folder.with_name(file_stem(f"{name}-{seal['sha256'][:12]}"))
        if moved.is_dir() and _contents(moved) == _contents(folder):
            changes.remove(name)
        else:
            moved = moved.with_name(unused_name(changes.folder, moved.name))
            changes.move(name, moved.name)
    elif folder.exists():
        changes.remove(name)  # it is empty
    changes.write_folder(name, files)
    return moved


def seal_of(folder: Path) -> dict[str, Any] | None:
    """None if the folder is absent or empty. Anything else but frozen rules is refused."""
    if not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir())):
        return None
    try:
        seal = json.loads((folder / SEAL).read_bytes())
        return {"sha256": str(seal["sha256"]), "final": bool(seal["final"])}
    except (OSError, KeyError, TypeError, ValueError):
        raise _never_replaced(folder) from None


def refuse_other_final_rules(folder: Path, known: Mapping[str, Any]) -> None:
    """`known` are the parts of the new manifest that need no fit. Other parts mean other rules."""
    seal = seal_of(folder)
    if seal and seal["final"]:
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            found = manifest | manifest["record"]
        except (OSError, KeyError, TypeError, ValueError):
            return  # the same rules would restore it
        if any(found.get(x, y) != y for x, y in json.loads(strict_json(known)).items()):
            raise _never_replaced(folder)


def files_of_rules(folder: Path) -> list[Path]:
    """All that is in a folder of rules, and the private files that they need."""
    if not (folder / MANIFEST).is_file():
        return []
    manifest = (folder / MANIFEST).read_bytes()
    needed = [x for x in folder.parent.glob(f"{PRIVATE}/*.npz") if x.name.encode() in manifest]
    return [*needed, *sorted(filter(Path.is_file, folder.rglob("*")))]


def is_private(name: str) -> bool:
    return PurePosixPath(name).parent.name == PRIVATE


def _place_private(changes: Changes, files: Mapping[str, bytes]) -> None:
    """None is ever deleted, since rules that were moved aside still need theirs."""
    for name, content in files.items():
        if _holds(changes.folder / name, content):
            continue
        if os.path.lexists(changes.folder / name):  # it is named after its content
            changes.move(name, unused_name(changes.folder, f"{name}.changed"))
        changes.write(name, content, private=True)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and digest(path.name, path.read_bytes()) == digest(path.name, content)


def _contents(folder: Path) -> dict[Path, bytes]:
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def _never_replaced(folder: Path) -> InputError:
    return InputError(
        f"{folder} holds other rules or files, which are never replaced. Judge frozen "
        "rules with `dpsjax evaluate`, or choose another --out."
    )
