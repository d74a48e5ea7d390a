"""Puts frozen rules in an output folder, and never loses the rules that are there."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from dpsjax.files import strict_json, write_whole
from dpsjax.studies.frozen import MANIFEST, SEAL, digest
from evaluation import InputError


def write_rules(files: Mapping[str, bytes], folder: Path, final: bool) -> tuple[str, Path | None]:
    """Their hash, and where any other rules in the folder were moved. `final` rules never move."""
    sha256, moved = digest(MANIFEST, files[MANIFEST]), None
    if folder.exists() and any(folder.iterdir()):
        seal = json.loads((folder / SEAL).read_bytes()) if (folder / SEAL).exists() else None
        if seal and seal["sha256"] == sha256:
            final = final or seal["final"]
        elif not seal or seal["final"]:
            raise InputError(
                f"{folder} holds other rules or files, which are never replaced. Judge frozen "
                "rules with `dpsjax evaluate`, or choose another --out."
            )
        else:
            moved = folder.with_name(f"{folder.name}-{seal['sha256'][:12]}")
            shutil.copytree(folder, moved, dirs_exist_ok=True)
            shutil.rmtree(folder)
    # The seal comes first, so that an interrupted run can be told from someone else's folder.
    write_whole(folder / SEAL, strict_json({"sha256": sha256, "final": final}))
    for name, content in files.items():
        write_whole(folder / name, content)
    return sha256, moved
