"""Many starts: random ones first, then ones made from the best maxima found so far."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpsjax.optimise.multistart import Multistart
from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.space import Point
from dpsjax.optimise.type_labels import TypeLabels
from dpsjax.runtime.threads import parallel_map

DEFAULT_STARTS = 80
FIRST_ROUND, LATER_ROUNDS = 24, 8
# The default search ends early if its first so many starts agree. Once they differ, many starts at
# the best maximum so far say little of a higher one. Without types, other maxima are rare.
UNANIMOUS, UNANIMOUS_WITHOUT_TYPES = 8, 4
LEADERS = 6  # the best maxima, which are varied
PARTNERS = 12  # the next best maxima, halfway to which the default search looks for a rival
SAME_HEIGHT, NEAR_THE_TOP = 0.05, 2
FIRST_PASS_PRIOR, FROM_FIRST_PASS, VARIED_AFTER_FIRST_PASS = 2.5, 12, 32


@dataclass
class LocalMaximum:
    at: Evaluation
    starts: int = 1
    varied: bool = False
    others: tuple[Point, ...] = ()  # where further starts ended at this height


def merged(maxima: Sequence[LocalMaximum]) -> list[LocalMaximum]:
    """Highest first, with those of the same height taken as one."""
    kept: list[LocalMaximum] = []
    for maximum in sorted(maxima, key=lambda each: -each.at.value):
        if kept and kept[-1].at.value - maximum.at.value < SAME_HEIGHT:
            kept[-1].starts += maximum.starts
            kept[-1].varied |= maximum.varied
            kept[-1].others += (maximum.at.point, *maximum.others)
        elif np.isfinite(maximum.at.value):
            kept.append(replace(maximum))
    return kept


class Search:
    """Each round's starts depend only on the seed and earlier rounds, never on the workers."""

    def __init__(self, multistart: Multistart, labels: TypeLabels, seed: int) -> None:
        self._multistart, self._labels, self._seed = multistart, labels, seed

    def run(self, objective: Objective, starts: int | None) -> list[LocalMaximum]:
        self._multistart.most = starts or DEFAULT_STARTS
        if objective.space.prior or not objective.space.mixture or self._multistart.most == 1:
            return self._explore(objective, starts)
        # Left alone, a mixture's starts run off along the first ridge that they meet.
        spare = min(self._multistart.most, VARIED_AFTER_FIRST_PASS)
        self._multistart.most += FROM_FIRST_PASS + 1 + spare
        penalised = self._explore(self._penalised(objective), starts)
        given = LocalMaximum(
            objective(objective.space.start(0, self._seed))
        )  # it may be a maximum already
        maxima = self.restarted(objective, [given, *penalised[:FROM_FIRST_PASS]])
        while len(maxima) > 1 and (points := self._variations(objective, maxima)[:spare]):
            maxima, spare = merged(maxima + self._maximised(objective, points)), spare - len(points)
        return maxima

    def restarted(self, objective: Objective, maxima: Sequence[LocalMaximum]) -> list[LocalMaximum]:
        """From maxima of another objective."""
        ends = self._maximised(objective, [maximum.at.point for maximum in maxima])
        return merged(
            [
                replace(maximum, at=end.at, varied=False)
                for end, maximum in zip(ends, maxima, strict=True)
            ]
        )

    def refined(
        self, objective: Objective, maxima: Sequence[LocalMaximum], first: int
    ) -> list[LocalMaximum]:
        """From maxima of an approximation. The `first` best are maximised again, and then any that
        could come near the top by gaining twice as much as those did. The rest are only valued."""
        values = parallel_map(objective, [maximum.at.point for maximum in maxima])
        left = merged([replace(maximum, at=at) for at, maximum in zip(values, maxima, strict=True)])
        done: list[LocalMaximum] = []
        count, gain = first, 0.0
        while count and left:
            chosen, left = left[:count], left[count:]
            ends = self._maximised(objective, [maximum.at.point for maximum in chosen])
            for maximum, end in zip(chosen, ends, strict=True):
                done.append(replace(maximum, at=end.at))
                gain = max(gain, end.at.value - maximum.at.value)
            best = max(maximum.at.value for maximum in done)
            count = sum(maximum.at.value + 2 * gain > best - NEAR_THE_TOP for maximum in left)
        return merged(done + left)

    def _penalised(self, objective: Objective) -> Objective:
        """Parameters with no declared scale are held near the start, by the ruler."""
        space = objective.space
        centre = np.where(
            space.measured, self._labels.alike(space.point(space.given)), space.centre
        )
        held = replace(space, prior=FIRST_PASS_PRIOR, metric=space.ruler, centre=centre)
        return Objective(objective.criterion, held)

    def _explore(self, objective: Objective, starts: int | None) -> list[LocalMaximum]:
        budget, used, drawn = starts or DEFAULT_STARTS, 0, 0
        first_round = UNANIMOUS if objective.space.mixture else UNANIMOUS_WITHOUT_TYPES
        maxima: list[LocalMaximum] = []
        while used < budget:
            points = self._variations(objective, maxima) if used >= FIRST_ROUND else []
            if not points:
                if starts is None and maxima and maxima[0].starts == used:
                    break
                size = max(FIRST_ROUND - drawn, LATER_ROUNDS) if drawn else first_round
                points = [objective.space.start(drawn + n, self._seed) for n in range(size)]
                drawn += size
            points = points[: budget - used]
            maxima = merged(maxima + self._maximised(objective, points))
            used += len(points)
        return maxima if starts else self._with_rivals(objective, maxima)

    def _with_rivals(self, objective: Objective, maxima: list[LocalMaximum]) -> list[LocalMaximum]:
        """A close rival of the best maximum shares much of it, and so tends to lie between it and
        others. These climbs are short. One that falls back on a known maximum is no news of how
        easily that is found, so it does not count as a start."""
        best = -np.inf
        while len(maxima) > 1 and maxima[0].at.value > best + SAME_HEIGHT:
            best, top = maxima[0].at.value, maxima[0].at.point
            points = [(top + each.at.point) / 2 for each in maxima[1 : PARTNERS + 1]]
            ends = [replace(each, starts=0) for each in self._maximised(objective, points)]
            maxima = [replace(each, starts=each.starts or 1) for each in merged(maxima + ends)]
        return maxima

    def _variations(self, objective: Objective, maxima: list[LocalMaximum]) -> list[Point]:
        """A mixture's maxima differ in which type explains whom, and a product's in its signs."""
        first = objective.space.start(0, self._seed)
        points: list[Point] = []
        for maximum in maxima[:LEADERS]:
            if not maximum.varied and len(points) < LATER_ROUNDS:
                maximum.varied, point = True, maximum.at.point
                flipped = (point * first < 0) & ~objective.space.about_types
                point = np.where(flipped, first, point)
                points += [point] * bool(flipped.any()) + self._labels.exchanges(point)
        return points

    def _maximised(self, objective: Objective, points: list[Point]) -> list[LocalMaximum]:
        return list(map(LocalMaximum, self._multistart(objective, points)))
