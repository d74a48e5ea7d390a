"""The demo's study: simulated children, and a study file to edit."""

import tomllib
from importlib import resources
from pathlib import Path

from dpsjax.files import write_whole
from dpsjax.schooling.model import SchoolingModel
from dpsjax.schooling.simulated import (
    TRUTH,
    children_before_choosing,
    true_mean_effect,
    with_enrolment,
)
from evaluation import InputError

STUDY = resources.files(__package__).joinpath("demo.toml").read_text(encoding="utf-8")


def demo_model() -> SchoolingModel:
    return SchoolingModel(treatment="treated", **tomllib.loads(STUDY)["schooling"])


def write_demo(folder: Path, count: int, seed: int) -> tuple[Path, float]:
    """The study file's path, and the true mean effect. Files that a user has edited are kept."""
    model = demo_model()
    children = with_enrolment(model, TRUTH, children_before_choosing(count, seed), seed + 1)
    files = {
        folder / "simulated-children.csv": children.to_csv(index=False, lineterminator="\n"),
        folder / "study.toml": STUDY,
    }
    for path, text in files.items():
        if path.exists() and path.read_text(encoding="utf-8", errors="replace") != text:
            raise InputError(
                f"{path} exists and differs from what the demo would write. Run that study with "
                "`dpsjax fit`, or give the demo another folder with --out."
            )
    for path, text in files.items():
        write_whole(path, text)
    return folder / "study.toml", true_mean_effect(model, TRUTH, children)
