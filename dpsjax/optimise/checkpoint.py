"""Keeps each finished maximise, so that an interrupted search can be replayed at little cost."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from dpsjax import __version__
from dpsjax.files import write_whole
from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.space import Point

DIGITS = 32


class Checkpoint:
    """Climbs are filed under the objective's value at the given start, and checked at their ends.

    Other data, another model or other settings change those, so a stale file is never used.
    """

    def __init__(self, folder: Path, objective: Objective, optimizer: str) -> None:
        self._folder, self._objective, space = folder, objective, objective.space
        value = objective(space.point(space.given)).value
        limits = np.vstack([space.lower, space.upper, space.precision, space.scale])
        self._label = f"{__version__} {optimizer} {value!r}".encode() + limits.tobytes()

    def keep(self, start: Point, end: Evaluation) -> None:
        saved = {"point": end.point.tolist(), "value": end.value}
        write_whole(self._path(start), json.dumps(saved))

    def recall(self, start: Point) -> Evaluation | None:
        try:
            saved = json.loads(self._path(start).read_text(encoding="utf-8"))
            point, value = np.array(saved["point"], float).reshape(start.shape), saved["value"]
        except (FileNotFoundError, KeyError, TypeError, ValueError):  # as after a power cut
            return None
        end = self._objective(point)
        return end if end.value == value else None

    def _path(self, start: Point) -> Path:
        digest = hashlib.sha256(self._label + start.tobytes()).hexdigest()
        return self._folder / f"start-{digest[:DIGITS]}.json"


def forget(folder: Path, *parents: Path) -> None:
    """Removes the folder's climbs, and then it and its `parents` if nothing else is in them."""
    for path in folder.glob(f"start-{'[0-9a-f]' * DIGITS}.json"):
        path.unlink(missing_ok=True)
    for each in (folder, *parents):
        with suppress(OSError):
            each.rmdir()
