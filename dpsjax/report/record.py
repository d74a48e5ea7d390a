"""`results.json`: a run's numbers, and the record of which files are its own."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dpsjax.changes import MOVES, is_inside
from dpsjax.files import refuse_newer, strict_json
from dpsjax.studies.frozen import SEAL
from dpsjax.studies.rules_folder import RULES, files_of_rules
from evaluation import InputError

FORMAT = 1
RESULTS, REPORT, FIT, CONTEXTS = "results.json", "report.html", "fit.json", "contexts"
# Whatever a list says, no other file is taken for a run's.
OWN_NAMES = re.compile(r"report\.html|fit\.json|(tables|figures)/[^/\\]+")


def load_results(path: str | Path) -> dict[str, Any]:
    """The `results.json` of any command, from the file or its folder."""
    path = Path(path) / RESULTS if Path(path).is_dir() else Path(path)
    if not path.exists() and (path.parent / MOVES).exists():
        raise InputError(f"A run has not finished writing {path.parent}. Run the command again.")
    try:
        found = json.loads(path.read_bytes())
        newest = int(found["format"])
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is no file of results, or is damaged ({error}).") from None
    refuse_newer(path, newest, FORMAT)
    return found


def results_file(results: Mapping[str, Any], files: Mapping[str, bytes]) -> bytes:
    """With the hash of each file and of itself, by which a later run tells if one was edited."""
    content = {
        **results,
        "files": [name for name in files if not name.startswith(f"{CONTEXTS}/")],
        "file_hashes": {name: _sha256(each) for name, each in files.items()},
    }
    return strict_json(content | {"own_hash": _sha256(strict_json(content).encode())}).encode()


@dataclass(frozen=True)
class EarlierRun:
    """What a folder holds of the last run, by name."""

    command: str = ""
    files: list[str] = field(default_factory=list)  # `results.json` is first
    rules: list[str] = field(default_factory=list)  # the files of the rules that it reports on
    untouched: bool = True  # every file is known to be as it was written

    @classmethod
    def of(cls, folder: Path) -> "EarlierRun":
        record = _record(folder)
        files = _listed(folder, record) if record else []
        # Runs with no hashes did not list their contexts, so each is asked for its own files.
        for context in sorted(folder.glob(f"{CONTEXTS}/*")):
            inner = _record(context)
            if inner and inner["command"] == "study":
                rules = [x for each in context.glob(f"{RULES}*") for x in files_of_rules(each)]
                files += _listed(context, inner) + rules
        names = _names(folder, files)
        if record is None:
            return cls("study", names, untouched=not names)
        hashes = record.get("file_hashes")
        rest = {key: value for key, value in record.items() if key != "own_hash"}
        untouched = (
            isinstance(hashes, dict)
            and record.get("own_hash") == _sha256(strict_json(rest).encode())
            and all(hashes.get(x) == _sha256((folder / x).read_bytes()) for x in names[1:])
        )
        return cls(record["command"], names, _names(folder, _rules(folder, record)), untouched)


def _record(folder: Path) -> dict[str, Any] | None:
    """None unless dpsjax wrote the folder's `results.json`."""
    try:
        found = json.loads((folder / RESULTS).read_bytes())
        version, ours = int(found["format"]), "dpsjax" in found["versions"]
    except (OSError, KeyError, TypeError, ValueError):
        return None
    if not ours or (folder / RESULTS).is_symlink():
        return None
    refuse_newer(folder / RESULTS, version, FORMAT)
    whole = isinstance(found.get("command"), str) and isinstance(found.get("files"), list)
    return found if whole else None


def _listed(folder: Path, record: Mapping[str, Any]) -> list[Path]:
    names = [name for name in map(str, record["files"]) if OWN_NAMES.fullmatch(name)]
    return [folder / name for name in (RESULTS, *names)]


def _rules(folder: Path, record: Mapping[str, Any]) -> list[Path]:
    try:
        sealed = json.loads((folder / RULES / SEAL).read_bytes())["sha256"]
    except (OSError, KeyError, TypeError, ValueError):
        return []
    return files_of_rules(folder / RULES) if sealed == record.get("rules_sha256") else []


def _names(folder: Path, paths: list[Path]) -> list[str]:
    names = (x.relative_to(folder).as_posix() for x in paths if x.is_file() and not x.is_symlink())
    return [name for name in dict.fromkeys(names) if is_inside(folder, name)]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
