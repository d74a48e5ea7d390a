"""Keeps each finished climb, so that an interrupted search can be replayed at little cost."""

import hashlib
import json
from pathlib import Path

import numpy as np

from dpsjax import __version__
from dpsjax.estimation.climb import Optimizer
from dpsjax.estimation.objective import Evaluation, Objective
from dpsjax.files import write_whole

PATTERN = "start-*.json"


def remembering(optimizer: Optimizer, folder: Path) -> Optimizer:
    """A climb is filed under the objective's value at its start, and checked at its end.

    Other data, another model or other settings change those, so a stale file is never used.
    """

    def climb(objective: Objective, at: Evaluation) -> Evaluation:
        space = objective.space
        digest = hashlib.sha256(f"{__version__} {optimizer.__module__} {at.value!r}".encode())
        for array in (at.point, space.lower, space.upper, space.precision):
            digest.update(array.tobytes())
        path = folder / PATTERN.replace("*", digest.hexdigest()[:32])
        if (recalled := _recall(objective, path)) is not None:
            return recalled
        end = optimizer(objective, at)
        write_whole(path, json.dumps({"point": end.point.tolist(), "value": end.value}))
        return end

    return climb


def _recall(objective: Objective, path: Path) -> Evaluation | None:
    try:
        saved = json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, json.JSONDecodeError):  # a power cut can leave an empty file
        return None
    end = objective(np.array(saved["point"]))
    return end if end.value == saved["value"] else None


def forget(folder: Path) -> None:
    for path in folder.glob(PATTERN):
        path.unlink()
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
