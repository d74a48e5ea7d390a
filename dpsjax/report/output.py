"""A report, and the files that it becomes."""

import base64
import hashlib
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2

from dpsjax import __version__
from dpsjax.report.figures import Picture
from dpsjax.report.record import FORMAT, REPORT
from dpsjax.report.tables import Table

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


def rendered(report: Report, run: dict[str, Any]) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Its files by name, and the content of `results.json`."""
    files: dict[str, str | bytes] = dict(report.attachments)
    for part in (*report.parts, *report.appendix):
        if isinstance(part, Table):
            files |= {
                f"tables/{part.name}.csv": part.csv(),
                f"tables/{part.name}.tex": part.latex(),
            }
        elif isinstance(part, Picture):
            files |= {f"figures/{part.name}.png": part.png, f"figures/{part.name}.pdf": part.pdf}
    files[REPORT] = _page(report, run)
    encoded = {x: y.encode() if isinstance(y, str) else y for x, y in files.items()}
    return encoded, {**run, **report.results, "warnings": report.warnings}


def _page(report: Report, run: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = resources.files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        **vars(report), run=run, simulated=run["simulated"]
    )
