"""Numbered draws, each of which gives some quantities or says why it failed."""

import functools
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pandas as pd

from dpsjax.optimise.multistart import Progress
from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.precision import in_float64
from dpsjax.runtime.scheduler import workers_at
from dpsjax.runtime.threads import MOST_TOGETHER, cores
from dpsjax.runtime.workers import Scheduler
from evaluation.errors import InputError, shortlist

FAILED = "it did not converge"

Outcome = dict | str  # a draw's quantities, or why it has none

_users_code = threading.RLock()


def one_at_a_time(needed: bool = True) -> AbstractContextManager:
    """For a user's code, which may use what all threads share, such as `np.random.seed`."""
    return _users_code if needed else nullcontext()


def run_draws(
    side_by_side: Callable[[int], Any] | None,
    in_turn: Callable[[Any], Outcome] | None,
    numbers: range,
    scheduler: Scheduler,
    progress: Progress | None,
) -> tuple[pd.DataFrame, dict[int, str]]:
    """A row for every draw, of NaN where it failed; and the reasons.

    A draw's number goes through one step and then the other. `in_turn` holds the user's code, so
    on this machine it runs as in a plain loop: in order, and in the caller's thread.
    """
    if len(numbers) < 2:
        raise InputError("At least two draws are needed.")
    done: list[int] = []

    def finished(position: int, _: object) -> None:
        done.append(position)
        if progress:
            progress(len(done), len(numbers))

    with workers_at(scheduler) as workers:
        if scheduler is not None or in_turn is None:
            found = workers.map(functools.partial(_both, side_by_side, in_turn), numbers, finished)
        else:
            found, size = [], 4 * max(cores(), MOST_TOGETHER)  # so many fits are held at once
            for begin in range(0, len(numbers), size):
                begun: Any = numbers[begin : begin + size]
                for each in workers.map(side_by_side, begun, _unheard) if side_by_side else begun:
                    found.append(_then(in_turn, each))
                    finished(len(found), None)
    rows = pd.DataFrame([{} if isinstance(x, str) else x for x in found], numbers, dtype=float)
    return rows, {number: x for number, x in zip(numbers, found, strict=True) if isinstance(x, str)}


def _both(side_by_side: Any, in_turn: Any, number: int) -> Outcome:
    begun: Any = side_by_side(number) if side_by_side else number
    with one_at_a_time(in_turn is not None):  # a Dask worker may have several threads
        return _then(in_turn, begun) if in_turn else begun


@in_float64
@one_blas_thread()
def _then(in_turn: Callable[[Any], Outcome], begun: Any) -> Outcome:
    return begun if isinstance(begun, str) else in_turn(begun)


def _unheard(position: int, result: object) -> None:
    pass


def converged(kind: str, count: int, failures: Mapping[int, str], of_the_rest: str) -> str:
    text = f"{count - len(failures):,} of {count:,} {kind} draws converged."
    reasons = shortlist((f"draw {number}: {why}" for number, why in failures.items()), 3)
    return f"{text} {of_the_rest} ({reasons})." if failures else text
