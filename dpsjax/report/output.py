"""What every command writes to its folder."""

import base64
import hashlib
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import jinja2
import numpy as np
import pandas as pd

from dpsjax import __version__
from dpsjax.files import write_whole
from dpsjax.report.figures import Picture
from dpsjax.report.tables import Table
from dpsjax.storage import strict_json
from evaluation import InputError

FORMAT = 1


@dataclass(frozen=True)
class Report:
    title: str
    headlines: list[str]
    warnings: list[str]
    parts: list[Table | Picture]  # in the page's order
    appendix: list[Table]  # as files only
    results: dict[str, Any]
    attachments: dict[str, str]


def describe_run(
    command: str, seed: int, inputs: Sequence[Path], simulated: bool
) -> dict[str, Any]:
    libraries = {module.__name__: module.__version__ for module in (jax, np, pd)}
    return {
        "format": FORMAT,
        "command": command,
        "versions": {"dpsjax": __version__, "python": platform.python_version(), **libraries},
        "device": jax.devices()[0].device_kind,
        "seed": seed,
        "inputs": [
            {"file": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
            for path in inputs
        ],
        "simulated": simulated,
    }


def write_report(report: Report, run: dict[str, Any], folder: Path, inputs: Sequence[Path]) -> None:
    """All is rendered before anything is written, and `results.json` comes last."""
    files: dict[str, str | bytes] = dict(report.attachments)
    for part in (*report.parts, *report.appendix):
        if isinstance(part, Table):
            files |= {
                f"tables/{part.name}.csv": part.csv(),
                f"tables/{part.name}.tex": part.latex(),
            }
        else:
            files |= {f"figures/{part.name}.png": part.png, f"figures/{part.name}.pdf": part.pdf}
    files["report.html"] = _page(report, run)
    files["results.json"] = strict_json({**run, **report.results, "warnings": report.warnings})
    for path in {path.resolve() for path in inputs} & {(folder / name).resolve() for name in files}:
        raise InputError(f"The results would overwrite the input {path}. Choose another --out.")
    (folder / "results.json").unlink(missing_ok=True)  # it must never describe a mix of two runs
    for name, content in files.items():
        write_whole(folder / name, content)


def _page(report: Report, run: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = resources.files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        **vars(report), run=run, simulated=run["simulated"]
    )
