"""Maximises from many points at once, keeping and counting each as it ends."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dpsjax.optimise.ascent import maximise
from dpsjax.optimise.checkpoint import Checkpoint
from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.space import Point
from dpsjax.optimise.type_labels import TypeLabels
from dpsjax.runtime.threads import parallel_map
from dpsjax.runtime.workers import Workers

Progress = Callable[[int, int], None]  # those finished, and the most that there will be
MOST_RETREATS = 6
MODULES = {"newton": "ascent", "optax": "with_optax", "jaxopt": "with_jaxopt"}


@dataclass
class Multistart:
    optimizer: str
    workers: Workers
    folder: Path | None
    progress: Progress | None
    most: int = 0
    _finished: list[float] = field(default_factory=list)

    def __call__(self, objective: Objective, points: list[Point]) -> list[Evaluation]:
        kept = Checkpoint(self.folder, objective, self.optimizer) if self.folder else None
        recalled = parallel_map(kept.recall, points) if kept else [None] * len(points)
        for end in filter(None, recalled):
            self._count(end)
        left = [point for point, end in zip(points, recalled, strict=True) if end is None]

        def finished(number: int, end: Evaluation) -> None:
            if kept:
                kept.keep(left[number], end)
            self._count(end)

        climb = functools.partial(_from_point, self.optimizer, objective)
        ends = iter(self.workers.map(climb, left, finished))
        return [end or next(ends) for end in recalled]

    def _count(self, end: Evaluation) -> None:
        self._finished.append(end.value)
        if self.progress:
            self.progress(len(self._finished), max(self.most, len(self._finished)))


def _from_point(optimizer: str, objective: Objective, point: Point) -> Evaluation:
    at, given = objective(point), objective.space.point(objective.space.given)
    for _ in range(MOST_RETREATS):  # a draw may make something that was seen impossible
        if not np.isfinite(at.value):
            at = objective(point := (point + given) / 2)
    if not np.isfinite(at.value):
        return at
    end = importlib.import_module(f"{__package__}.{MODULES[optimizer]}").maximise(objective, at)
    if optimizer != "newton":  # L-BFGS can stall on a wall or a ridge, which is no further maximum
        end = maximise(objective, end)
    ordered = TypeLabels(objective.criterion.model, objective.space).in_order(end.point)
    return end if np.array_equal(ordered, end.point) else objective(ordered)
