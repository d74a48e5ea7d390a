"""Many starts: random ones first, then ones made from the best maxima found so far."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpsjax.engine.threads import spread
from dpsjax.estimation.climbers import Climbers
from dpsjax.estimation.labels import TypeLabels
from dpsjax.estimation.objective import Evaluation, Objective
from dpsjax.estimation.space import Point

DEFAULT_STARTS = 80
FIRST_ROUND, LATER_ROUNDS = 24, 8
# The default search ends early if its first so many starts agree. Once they differ, many starts at
# the best maximum so far say little of a higher one. Without types, other maxima are rare.
UNANIMOUS, UNANIMOUS_WITHOUT_TYPES = 8, 4
LEADERS = 6  # the best maxima, which are varied
SAME_HEIGHT, NEAR_THE_TOP = 0.05, 2
TETHER, RELEASED, VARIED_AFTER_RELEASE = 2.5, 12, 32


@dataclass
class Peak:
    at: Evaluation
    starts: int = 1
    varied: bool = False


def merged(peaks: Sequence[Peak]) -> list[Peak]:
    """Highest first, with those of the same height taken as one."""
    kept: list[Peak] = []
    for peak in sorted(peaks, key=lambda each: -each.at.value):
        if kept and kept[-1].at.value - peak.at.value < SAME_HEIGHT:
            kept[-1].starts += peak.starts
            kept[-1].varied |= peak.varied
        elif np.isfinite(peak.at.value):
            kept.append(Peak(peak.at, peak.starts, peak.varied))
    return kept


class Search:
    """Each round's starts depend only on the seed and earlier rounds, never on the workers."""

    def __init__(self, climbers: Climbers, labels: TypeLabels, seed: int) -> None:
        self._climbers, self._labels, self._seed = climbers, labels, seed

    def run(self, objective: Objective, starts: int | None, mixture: bool) -> list[Peak]:
        self._climbers.most = starts or DEFAULT_STARTS
        if objective.space.prior or not mixture or self._climbers.most == 1:
            return self._explore(objective, starts)
        # Left alone, a mixture's starts run off along the first ridge that they meet.
        spare = min(self._climbers.most, VARIED_AFTER_RELEASE)
        self._climbers.most += RELEASED + 1 + spare
        tethered = self._explore(objective.with_prior(TETHER), starts)
        given = Peak(objective(objective.space.start(0, self._seed)))  # it may be a maximum already
        peaks = self.climb_again(objective, [given, *tethered[:RELEASED]])
        while len(peaks) > 1 and (points := self._variations(objective, peaks)[:spare]):
            peaks, spare = merged(peaks + self._climb(objective, points)), spare - len(points)
        return peaks

    def climb_again(self, objective: Objective, peaks: Sequence[Peak]) -> list[Peak]:
        """From maxima of another objective."""
        ends = self._climb(objective, [peak.at.point for peak in peaks])
        return merged([Peak(end.at, peak.starts) for end, peak in zip(ends, peaks, strict=True)])

    def refined(self, objective: Objective, peaks: Sequence[Peak], first: int) -> list[Peak]:
        """From maxima of an approximation. The `first` best are climbed again, and then any that
        could come near the top by gaining twice as much as those did. The rest are only valued."""
        values = spread(objective, [peak.at.point for peak in peaks])
        left = merged([Peak(at, peak.starts) for at, peak in zip(values, peaks, strict=True)])
        done: list[Peak] = []
        count, gain = first, 0.0
        while count and left:
            chosen, left = left[:count], left[count:]
            ends = self._climb(objective, [peak.at.point for peak in chosen])
            for peak, end in zip(chosen, ends, strict=True):
                done.append(Peak(end.at, peak.starts))
                gain = max(gain, end.at.value - peak.at.value)
            best = max(peak.at.value for peak in done)
            count = sum(peak.at.value + 2 * gain > best - NEAR_THE_TOP for peak in left)
        return merged(done + left)

    def _explore(self, objective: Objective, starts: int | None) -> list[Peak]:
        budget, used, drawn = starts or DEFAULT_STARTS, 0, 0
        first_round = UNANIMOUS if objective.space.about_types.any() else UNANIMOUS_WITHOUT_TYPES
        peaks: list[Peak] = []
        while used < budget:
            points = self._variations(objective, peaks) if used >= FIRST_ROUND else []
            if not points:
                if starts is None and peaks and peaks[0].starts == used:
                    break
                size = max(FIRST_ROUND - drawn, LATER_ROUNDS) if drawn else first_round
                points = [objective.space.start(drawn + n, self._seed) for n in range(size)]
                drawn += size
            points = points[: budget - used]
            peaks = merged(peaks + self._climb(objective, points))
            used += len(points)
        return peaks

    def _variations(self, objective: Objective, peaks: list[Peak]) -> list[Point]:
        """A mixture's maxima differ in which type explains whom, and a product's in its signs."""
        first = objective.space.start(0, self._seed)
        points: list[Point] = []
        for peak in peaks[:LEADERS]:
            if not peak.varied and len(points) < LATER_ROUNDS:
                peak.varied, point = True, peak.at.point
                flipped = (point * first < 0) & ~objective.space.about_types
                point = np.where(flipped, first, point)
                points += [point] * bool(flipped.any()) + self._labels.exchanges(point)
        return points

    def _climb(self, objective: Objective, points: list[Point]) -> list[Peak]:
        return list(map(Peak, self._climbers(objective, points)))
