"""The sampling error of any first stage, found by running it again under other weights."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg
from jaxtyping import Float

from dpsjax.estimators.sampling_error import (
    ByUnit,
    SamplingError,
    Units,
    difference,
    fixed_values,
    what_differs,
)
from dpsjax.model.declaration import Model
from dpsjax.results.first_stage import FirstStage, Variant
from dpsjax.results.specification import Declared, Specification
from dpsjax.runtime.streams import stream
from evaluation import InputError, columns

SHORT_STEP, PROBING_STEP, LONG_STEP = 1e-3, 0.5, 0.9  # in standard errors
PROBES = 6  # since a median may well stay where it is in one
# Runs under random weights. Each direction costs a solution, and the first stage alone far less.
MOST_DIRECTIONS, MOST_RUNS = 100, 400
DEEPEST = 8  # objects within objects, among which a function's numbers are looked for


class BlackBox:
    """Each run moves the units' weights in one pattern, and shows what that does to the numbers.

    The first patterns span the second stage's scores, so the two stages' covariance is exact. The
    others are at right angles to those: all such where units are few, and otherwise random ones,
    whose squares are right on average. Patterns are then combined into as few as there are numbers.

    A median, or an optimiser with a tolerance, does not answer a short step. Such a first stage is
    run under random weights that differ about as much as a bootstrap's do.
    """

    def __init__(self, declared: Declared, units: Units) -> None:
        self._declared, self._units = declared, units
        self._count = units.of_person.max() + 1
        for number in range(PROBES):
            self._probe = self._run(self._signs(number) * PROBING_STEP)
            self._columns, self._in_functions = what_differs(declared, self._probe)
            self._base, numbers = self._numbers(declared), self._numbers(self._probe)
            if self._in_functions or not np.array_equal(self._base, numbers, equal_nan=True):
                break

    def warnings(self) -> list[str]:
        """Numbers that heed the rows but not their weights would pass for known."""
        specification, frame, _ = self._declared
        people = self._units.people
        kept = self._rank[self._units.of_person][people.sample.person_of_row] % 10 > 0
        try:
            fewer = specification.declared_on(
                frame[kept], people.weights[people.sample.person_of_row][kept]
            )
        except Exception:  # the user's code never promised to work on other rows
            return []
        whole, probe = _by_name(self._declared, kept), _by_name(self._probe, kept)
        names = [
            name
            for name, values in _by_name(fewer, slice(None)).items()
            if name in whole
            and values.shape == whole[name].shape == probe[name].shape
            and difference(values, whole[name]).any()
            and not difference(probe[name], whole[name]).any()
        ]
        warning = (
            f"{type(specification).__name__} takes {', '.join(names)} from the rows without using "
            "their `weights`, so neither the errors nor the bootstrap can allow for that."
        )
        return [warning] if names else []

    def sampling_error(self, scores: Callable[[], ByUnit]) -> SamplingError | None:
        """None if nothing is estimated, and then `scores` is not called."""
        probe = self._probe
        moved = self._change(probe).any()
        if not (self._in_functions or moved):
            return None
        again = self._run(np.zeros(self._count))
        if not moved and what_differs(self._declared, again)[1]:
            return None  # its functions are new each time, whatever the weights
        if np.abs(self._change(again)).max(initial=0) > 1e-4 * np.abs(self._change(probe)).sum():
            raise InputError(
                f"The first stage of {type(again.specification).__name__} gives other numbers "
                "each time that it runs on the same rows. Give whatever is random in it a seed."
            )
        by_unit = scores()
        if self._is_smooth():
            patterns, step = self._combined(by_unit), SHORT_STEP
        else:
            root = np.sqrt(MOST_DIRECTIONS)
            patterns = np.array(list(map(self._signs, range(MOST_DIRECTIONS)))) / root
            step = LONG_STEP * root / np.sqrt(self._units.correction)
        runs = (self._run(pattern * step) for pattern in patterns)
        variants = [Variant(each.specification, each.model) for each in runs]
        stage = FirstStage(variants, step, self._columns, self._in_functions)
        return SamplingError(stage, (patterns @ by_unit).T)

    def _is_smooth(self) -> bool:
        short, long = (
            np.array([self._slope(self._signs(number), step) for number in range(PROBES)])
            for step in (SHORT_STEP, PROBING_STEP)
        )
        misses, sizes = np.linalg.norm([short - long, long], axis=1)
        return bool((misses <= 0.5 * sizes).all())

    def _combined(self, scores: ByUnit) -> Float[np.ndarray, "direction unit"]:
        sizes = np.linalg.norm(scores, axis=0)
        spanned = scipy.linalg.orth(scores[:, sizes > 0] / sizes[sizes > 0]).T
        left_out = scipy.linalg.orth(np.vstack([spanned, self._units.level]).T).T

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
        specification, frame, _ = self._declared
        frame = frame.drop(columns=list(specification.added_columns), errors="ignore")
        hashes = pd.util.hash_pandas_object(
            frame.select_dtypes(["number", "bool"]).astype(np.float32), index=False
        )
        keys = np.zeros(self._count, np.uint64)
        unit = self._units.of_person[self._units.people.sample.person_of_row]
        np.add.at(keys, unit, hashes.to_numpy())
        return keys.argsort(kind="stable").argsort()

    def _slope(self, pattern: np.ndarray, step: float = PROBING_STEP) -> np.ndarray:
        step /= max(1, np.abs(pattern).max())
        return self._change(self._run(pattern * step, freeze=self._in_functions)) / step

    def _run(self, pattern: np.ndarray, freeze: bool = True) -> Declared:
        units, (specification, frame, _) = self._units, self._declared
        people, person = units.people, units.people.sample.person_of_row
        change = units.shift * pattern[units.of_person] * np.sqrt(units.correction)
        copies = np.maximum(people.copies + change, people.copies / 10)
        frame = frame.assign(**{Specification.TIMES_DRAWN: copies[person]})
        declare = specification.declared_on if freeze else specification.unfrozen_on
        return declare(frame, (copies * people.sampling)[person])

    def _change(self, moved: Declared) -> np.ndarray:
        numbers = self._numbers(moved)
        if numbers.shape != self._base.shape:
            raise InputError(
                f"Under other weights, {type(moved.specification).__name__} declares tables of "
                "other shapes. Let their shapes depend on the rows alone."
            )
        return difference(numbers, self._base)[self._distinct]

    @functools.cached_property
    def _distinct(self) -> np.ndarray:
        """Positions among the numbers. Rows that an added column treats alike count once."""
        frame = self._declared.frame
        own = len(self._base) - len(frame) * len(self._columns)
        found = [np.arange(own)]
        for at, name in enumerate(self._columns):
            both = [each[name].to_numpy(float) for each in (frame, self._probe.frame)]
            rows = columns.distinct_rows(list(np.nan_to_num(both)), len(frame))[1]
            found.append(own + at * len(frame) + rows[:: 1 + len(rows) // 20_000])
        return np.concatenate(found)

    def _numbers(self, declared: Declared) -> np.ndarray:
        model = declared.model
        parts = [*model.tables.values(), fixed_values(model)]
        if self._in_functions:
            parts += _numbers_in(model, set(), DEEPEST)
        parts += [declared.frame[name] for name in self._columns]
        return np.concatenate([np.asarray(each, dtype=float).ravel() for each in parts])


def _by_name(declared: Declared, rows: Any) -> dict[str, np.ndarray]:
    """Its tables and covariates of real numbers."""
    _, frame, model = declared
    found = {name: frame[name].to_numpy()[rows] for name in model.covariates}
    found |= {name: np.asarray(table) for name, table in model.tables.items()}
    return {name: values for name, values in found.items() if values.dtype.kind == "f"}


def _numbers_in(holder: Any, seen: set[int], depth: int) -> Iterator[np.ndarray]:
    """The real numbers that a model's functions can reach, other than by a global."""
    if isinstance(holder, float) or hasattr(holder, "__array__"):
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
