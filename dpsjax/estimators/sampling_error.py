"""The directions in which a first stage would differ in another sample.

A unit is what was sampled independently: a cluster, or a person. A first stage's variance is the
sum over units of the square of each one's influence on it. A specification may know those
influences. Otherwise it is a black box, which is run again under other weights.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
from jaxtyping import Float
from scipy import sparse

from dpsjax.layout.people import People
from dpsjax.model.declaration import Model
from dpsjax.model.primitives import primitives_of
from dpsjax.results.first_stage import FirstStage, Variant
from dpsjax.results.specification import Declared, Specification
from dpsjax.runtime.streams import stream
from evaluation import InputError

# In standard errors. A black box needs long steps: it may hold a median, or an optimiser.
KNOWN_STEP, BLACK_BOX_STEP, PROBING_STEP = 1e-4, 0.1, 0.5
# Runs under random weights. Each direction costs a solution, and the first stage alone far less.
MOST_DIRECTIONS, MOST_RUNS = 100, 400
ROUNDING = 1e-10
DEEPEST = 8  # objects within objects, among which a function's numbers are looked for

ByUnit = Float[np.ndarray, "unit parameter"]


@dataclass(frozen=True)
class Units:
    people: People
    of_person: np.ndarray
    shift: np.ndarray  # [person]: the standard deviation of their copies, from sample to sample
    correction: float  # of a variance, for few clusters

    @classmethod
    def of(cls, people: People, times_drawn: np.ndarray | float = 1.0) -> "Units":
        """In a bootstrap draw, a person's cluster stands for `times_drawn` independent ones."""
        if people.cluster is None or people.clusters is None:
            return cls(people, np.arange(len(people.copies)), np.sqrt(people.copies), 1.0)
        shift = people.copies / np.sqrt(np.maximum(times_drawn, 1))
        return cls(people, people.cluster, shift, people.clusters / (people.clusters - 1))

    def sums(self, by_history: np.ndarray) -> np.ndarray:
        """Centred, so that their products sum to a sandwich's meat."""
        people = self.people
        centred = by_history - np.average(by_history, axis=0, weights=people.history_weights)
        members = self.shift * people.sampling, (self.of_person, people.sample.history_of_person)
        shape = self.of_person.max() + 1, len(by_history)
        return sparse.csr_array(members, shape) @ centred * np.sqrt(self.correction)


class SamplingError(NamedTuple):
    first_stage: FirstStage
    with_scores: Float[np.ndarray, "parameter direction"]  # their covariance


def sampling_error(
    declared: Declared, units: Units, scores: Callable[[], ByUnit]
) -> SamplingError | None:
    """None if the specification estimates nothing, and then `scores` is not called."""
    people, person = units.people, units.people.sample.person_of_row
    by_row = people.weights, units.of_person, units.shift * people.sampling
    known = declared.specification.influence(declared.frame, *(x[person] for x in by_row))
    if known is None:
        return _BlackBox(declared, units).sampling_error(scores)
    sums, slopes = known
    if not slopes.size:
        return None
    variance = slopes.T @ (sums.T @ sums).toarray() @ slopes * units.correction
    sizes = np.sqrt(np.diag(variance).clip(0))
    sizes[sizes < ROUNDING * sizes.max()] = np.inf
    if not sizes.any():
        return None
    values, vectors = np.linalg.eigh(variance / np.outer(sizes, sizes))
    kept = values > 1e-13 * values[-1]
    to_directions = vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]
    changes = (variance @ to_directions).T * KNOWN_STEP

    def shifted(change: np.ndarray) -> Variant:
        return Variant(*declared.specification.shifted(declared.model, change))

    specification, model = shifted(changes.sum(axis=0))
    probe = Declared(specification, specification.with_columns(declared.frame), model)
    stage = FirstStage(list(map(shifted, changes)), KNOWN_STEP, *_what_differs(declared, probe))
    by_unit = scores()
    cross = (sums[: len(by_unit)].T @ by_unit).T @ slopes * np.sqrt(units.correction)
    return SamplingError(stage, cross @ to_directions)


class _BlackBox:
    """Each run moves the units' weights in one pattern, and shows what that does to the numbers.

    The first patterns span the second stage's scores, so the two stages' covariance is exact. The
    others are at right angles to those: all such where units are few, and otherwise random ones,
    whose squares are right on average. Patterns are then combined into as few as there are numbers.
    """

    def __init__(self, declared: Declared, units: Units) -> None:
        self._declared, self._units = declared, units
        self._count = units.of_person.max() + 1

    def sampling_error(self, scores: Callable[[], ByUnit]) -> SamplingError | None:
        probe = self._run(self._signs(0) * PROBING_STEP)
        self._columns, self._in_functions = _what_differs(self._declared, probe)
        self._base = self._numbers(self._declared)
        if not (self._in_functions or self._change(probe).any()):
            return None
        again = self._run(np.zeros(self._count))
        if np.abs(self._change(again)).max(initial=0) > 1e-4 * np.abs(self._change(probe)).sum():
            raise InputError(
                f"The first stage of {type(again.specification).__name__} gives other numbers "
                "each time that it runs on the same rows. Give whatever is random in it a seed."
            )
        by_unit = scores()
        patterns = self._combined(by_unit)
        variants = []
        for pattern in patterns:
            moved = self._run(pattern * BLACK_BOX_STEP)
            variants.append(Variant(moved.specification, moved.model))
        stage = FirstStage(variants, BLACK_BOX_STEP, self._columns, self._in_functions)
        return SamplingError(stage, (patterns @ by_unit).T)

    def _combined(self, scores: ByUnit) -> Float[np.ndarray, "direction unit"]:
        shift = self._units.shift
        level = np.bincount(self._units.of_person, self._units.people.copies * (shift > 0))
        level = np.sqrt(level) if self._units.people.cluster is None else 1.0 * (level > 0)
        sizes = np.linalg.norm(scores, axis=0)
        # More of everybody is no other sample, so that pattern is left out.
        spanned = scipy.linalg.orth(scores[:, sizes > 0] / sizes[sizes > 0]).T
        left_out = scipy.linalg.orth(np.vstack([spanned, level / np.linalg.norm(level)]).T).T

        def random(number: int) -> np.ndarray:
            signs = self._signs(number)
            return signs - left_out.T @ (left_out @ signs)

        slopes = list(map(self._slope, spanned))
        runs = 0
        if self._count > MOST_RUNS:
            runs, others = MOST_DIRECTIONS, [self._slope(random(n)) for n in range(MOST_DIRECTIONS)]
            if len(self._combinations(others)) < MOST_DIRECTIONS:
                runs = MOST_RUNS
                others += [self._slope(random(n)) for n in range(MOST_DIRECTIONS, runs)]
            rest: Any = (random(n) / np.sqrt(runs) for n in range(runs))
            slopes += [each / np.sqrt(runs) for each in others]
        else:
            rest = scipy.linalg.null_space(left_out).T
            slopes += map(self._slope, rest)
        combinations = self._combinations(slopes)
        found = combinations[:, : len(spanned)] @ spanned
        for weights, pattern in zip(combinations.T[len(spanned) :], rest, strict=True):
            found += np.outer(weights, pattern)
        return found

    def _combinations(self, slopes: list[np.ndarray]) -> Float[np.ndarray, "direction run"]:
        matrix = np.array(slopes)
        sizes = np.linalg.norm(matrix, axis=0)
        if not sizes.any():  # its numbers are out of sight, so every pattern counts
            return np.eye(len(matrix))
        return scipy.linalg.orth(matrix[:, sizes > 0] / sizes[sizes > 0], 1e-8).T

    def _signs(self, number: int) -> np.ndarray:
        return stream(0, "first stage", number).choice([-1.0, 1.0], self._count)[self._rank]

    @functools.cached_property
    def _rank(self) -> np.ndarray:
        """By their rows' contents, so that the table's order changes nothing."""
        frame = self._declared.frame.drop(columns=list(self._declared.specification.added_columns))
        hashes = pd.util.hash_pandas_object(
            frame.select_dtypes(["number", "bool"]).astype(np.float32), index=False
        )
        keys = np.zeros(self._count, np.uint64)
        np.add.at(keys, self._units.of_person[self._units.people.sample.person_of_row], hashes)
        return keys.argsort(kind="stable").argsort()

    def _slope(self, pattern: np.ndarray) -> np.ndarray:
        step = PROBING_STEP / max(1, np.abs(pattern).max())
        return self._change(self._run(pattern * step)) / step

    def _run(self, pattern: np.ndarray) -> Declared:
        units, (specification, frame, _) = self._units, self._declared
        people, person = units.people, units.people.sample.person_of_row
        change = units.shift * pattern[units.of_person] * np.sqrt(units.correction)
        copies = np.maximum(people.copies + change, people.copies / 10)
        frame = frame.assign(**{Specification.TIMES_DRAWN: copies[person]})
        return specification.declared_on(frame, (copies * people.sampling)[person])

    def _change(self, moved: Declared) -> np.ndarray:
        numbers = self._numbers(moved)
        if numbers.shape != self._base.shape:
            raise InputError(
                f"Under other weights, {type(moved.specification).__name__} declares tables of "
                "other shapes. Let their shapes depend on the rows alone."
            )
        return _difference(numbers, self._base)[self._distinct]

    @functools.cached_property
    def _distinct(self) -> np.ndarray:
        """An added column may be long, but of few values, or of few that move independently."""
        frame = self._declared.frame
        own = len(self._base) - len(frame) * len(self._columns)
        found = [np.arange(own)]
        for at, name in enumerate(self._columns):
            rows = np.unique(frame[name].to_numpy(float), return_index=True)[1]
            found.append(own + at * len(frame) + rows[:: 1 + len(rows) // 20_000])
        return np.concatenate(found)

    def _numbers(self, declared: Declared) -> np.ndarray:
        model = declared.model
        parts = [*model.tables.values(), fixed_values(model)]
        if self._in_functions:
            parts += _numbers_in(model, set(), DEEPEST)
        parts += [declared.frame[name] for name in self._columns]
        return np.concatenate([np.asarray(each, dtype=float).ravel() for each in parts])


def fixed_values(model: Model) -> np.ndarray:
    """A first stage may declare its estimate as a fixed parameter. The others are zero here."""
    own = [x * each.fixed for name, each in model.parameters.items() for x in model.starts(name)]
    return np.pad(np.array(own, dtype=float), (0, len(model.parameter_names) - len(own)))


def _what_differs(declared: Declared, probe: Declared) -> tuple[list[str], bool]:
    model, frames = declared.model, (declared.frame, probe.frame)
    read = dict.fromkeys([*model.covariates, *model.types.terms[1:], *model.outcomes])
    columns = [
        name
        for name in read
        if name in declared.frame
        and not frames[0][name].equals(frames[1][name])
        and _difference(*(each[name].to_numpy(float) for each in frames)).any()
    ]
    return columns, primitives_of(probe.model) != primitives_of(model)


def _difference(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(new - old) > 1e-13 * np.abs(old), new - old, 0)


def _numbers_in(holder: Any, seen: set[int], depth: int) -> Iterator[np.ndarray]:
    """The real numbers that a model's functions can reach, other than by a global."""
    if isinstance(holder, float | np.floating | pd.Series) or hasattr(holder, "__array__"):
        if not isinstance(holder, type) and (values := np.asarray(holder)).dtype.kind == "f":
            yield values
    elif depth and id(holder) not in seen and not isinstance(holder, type | type(np)):
        seen.add(id(holder))
        for each in _parts_of(holder):
            yield from _numbers_in(each, seen, depth - 1)


def _parts_of(holder: Any) -> list[Any]:
    if isinstance(holder, dict):
        return list(holder.values())
    if isinstance(holder, list | tuple):
        return list(holder)
    if isinstance(holder, Model):  # its parameters' starts and scales change no result
        return [each for name, each in vars(holder).items() if name not in ("parameters", "tables")]
    if isinstance(holder, functools.partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    cells = [cell.cell_contents for cell in getattr(holder, "__closure__", None) or ()]
    held = [getattr(holder, name, None) for name in ("__self__", "__defaults__", "__kwdefaults__")]
    return [*cells, *held, *getattr(holder, "__dict__", {}).values()]
