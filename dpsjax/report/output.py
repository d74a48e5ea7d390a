"""What every command writes to its folder."""

import base64
import hashlib
import json
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2

from dpsjax import __version__
from dpsjax.files import refuse_newer, strict_json, write_whole
from dpsjax.report.figures import Picture
from dpsjax.report.tables import Table
from evaluation import InputError

FORMAT = 1
LIBRARIES = ("jax", "numpy", "pandas", "scikit-learn")


@dataclass(frozen=True)
class Section:
    heading: str
    text: str = ""


@dataclass(frozen=True)
class Report:
    title: str
    headlines: list[str]
    warnings: list[str]
    parts: list[Table | Picture | Section]  # in the page's order
    appendix: list[Table]  # as files only
    results: dict[str, Any]
    attachments: dict[str, str]


def describe_run(
    command: str, seed: int, inputs: Sequence[Path], simulated: bool
) -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in LIBRARIES}
    return {
        "format": FORMAT,
        "command": command,
        "versions": {"dpsjax": __version__, "python": platform.python_version(), **libraries},
        "device": _device(),
        "seed": seed,
        "inputs": [
            {"file": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
            for path in inputs
        ],
        "simulated": simulated,
    }


def _device() -> str:
    """A run that never imported JAX was on the CPU."""
    jax = sys.modules.get("jax")
    kinds = [each.device_kind for each in jax.local_devices()] if jax else ["cpu"]
    return kinds[0] if len(kinds) == 1 else f"{len(kinds)} x {kinds[0]}"


def write_report(report: Report, run: dict[str, Any], folder: Path, inputs: Sequence[Path]) -> None:
    """All is rendered before anything is written, and `results.json` comes last."""
    files: dict[str, str | bytes] = dict(report.attachments)
    for part in (*report.parts, *report.appendix):
        if isinstance(part, Table):
            files |= {
                f"tables/{part.name}.csv": part.csv(),
                f"tables/{part.name}.tex": part.latex(),
            }
        elif isinstance(part, Picture):
            files |= {f"figures/{part.name}.png": part.png, f"figures/{part.name}.pdf": part.pdf}
    files["report.html"] = _page(report, run)
    results = {**run, **report.results, "warnings": report.warnings, "files": list(files)}
    files["results.json"] = strict_json(results)
    for path in {path.resolve() for path in inputs} & {(folder / name).resolve() for name in files}:
        raise InputError(f"The results would overwrite the input {path}. Choose another --out.")
    for path in _earlier_tables_and_figures(folder):
        if path.resolve() not in {each.resolve() for each in inputs}:
            path.unlink()
    (folder / "results.json").unlink(missing_ok=True)  # it must never describe a mix of two runs
    for name, content in files.items():
        write_whole(folder / name, content)


def load_results(path: str | Path) -> dict[str, Any]:
    """The `results.json` of any command, from the file or its folder."""
    path = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
    try:
        found = json.loads(path.read_bytes())
        newest = int(found["format"])
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is no file of results, or is damaged ({error}).") from None
    refuse_newer(path, newest, FORMAT)
    return found


def _earlier_tables_and_figures(folder: Path) -> list[Path]:
    try:
        listed = load_results(folder).get("files", ())
    except InputError:
        return []
    found = [*folder.glob("tables/*"), *folder.glob("figures/*")]
    return [path for path in found if path.relative_to(folder).as_posix() in listed]


def _page(report: Report, run: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = resources.files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        **vars(report), run=run, simulated=run["simulated"]
    )
