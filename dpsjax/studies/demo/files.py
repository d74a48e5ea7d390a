"""Writes the demo's data and study files."""

import os
from importlib import resources
from pathlib import Path

import numpy as np

from dpsjax.files import spreadsheet_csv, write_whole
from dpsjax.studies.demo.countries import MEXICO, MOROCCO, simulate_country
from evaluation import InputError


def template(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def write_demo(folder: Path, count: int, seed: int) -> Path:
    """The study file's path. Files that a user has edited are kept."""
    generator = np.random.default_rng(seed)
    mexico, morocco = (simulate_country(country, count, generator) for country in (MEXICO, MOROCCO))
    picked = morocco.children.eval("age >= 12 and head_schooled == 0 and secondary_km > 1")
    tables = {
        "mexico": mexico.children,
        "mexico-roster": mexico.roster,
        "morocco": morocco.children,
        "morocco-roster": morocco.roster,
        "morocco-truth": morocco.truth,
        "ministry-picks": morocco.children[["child"]].assign(treat=np.asarray(picked, dtype=int)),
    }
    files = {folder / f"simulated-{name}.csv": spreadsheet_csv(x) for name, x in tables.items()}
    for name in ("study.toml", "fit.toml"):
        files[folder / name] = template(name).replace("\nseed = 1\n", f"\nseed = {seed}\n")
    present = [path for path in files if os.path.lexists(path)]
    for path in present:
        if not path.is_file() or path.read_text(encoding="utf-8", errors="replace") != files[path]:
            raise InputError(
                f"{path} exists and differs from what the demo would write. Run that study with "
                "`dpsjax study`, or give the demo another folder with --out."
            )
    for path, text in files.items():
        if path not in present:
            write_whole(path, text)
    return folder / "study.toml"
