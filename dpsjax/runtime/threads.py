"""Spreads calls over a CPU's cores. Work within work takes whichever cores are idle."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from dpsjax.runtime.compiler import on_cpu
from dpsjax.runtime.precision import in_float64
from evaluation.cores import available, spare
from evaluation.cores import cores as cores

T = TypeVar("T")
R = TypeVar("R")

MOST_TOGETHER = 8  # calls that a GPU runs as one, each from a thread of its own
DEEPEST = 4  # draws, starts, directions, tiles: a thread may wait at each level

_thread = threading.local()


def among_others() -> bool:
    """Whether this thread runs one of several tasks."""
    return getattr(_thread, "among_others", False)


class _Pool:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(DEEPEST * max(available(), MOST_TOGETHER))

    def start(self, function: Callable[[], Any], most: int) -> list[Future]:
        """In as many threads as there are idle cores. Those of a GPU's batch only wait."""

        def occupied() -> None:
            try:
                function()
            finally:
                spare.give_back(1)

        size = cores() if on_cpu() else max(cores(), MOST_TOGETHER)
        return [self._pool.submit(occupied) for _ in range(spare.take(most, size))]

    def wait(self, helpers: list[Future]) -> list[Future]:
        """Those that began. To wait for one that has no thread yet could be to wait for ever."""
        begun = [helper for helper in helpers if not helper.cancel()]
        spare.give_back(1 + len(helpers) - len(begun))
        try:
            wait(begun)
        finally:
            spare.give_back(-1)
        return begun


_pool = functools.cache(_Pool)


@contextmanager
def _set(name: str) -> Iterator[None]:
    before = getattr(_thread, name, False)
    setattr(_thread, name, True)
    try:
        yield
    finally:
        setattr(_thread, name, before)


def alone() -> Any:
    """Within this block, the thread takes no other cores."""
    return _set("alone")


@contextmanager
def in_background(function: Callable[[], Any]) -> Iterator[None]:
    """Run preparatory work beside the block, if a core is idle.

    If it fails, so will the work that needs it.
    """
    helpers = [] if getattr(_thread, "alone", False) else _pool().start(in_float64(function), 1)
    yield
    _pool().wait(helpers)


def parallel_map(function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    """The results, in the order of the tasks."""
    function = in_float64(function)
    if len(tasks) < 2 or getattr(_thread, "alone", False):
        return [function(task) for task in tasks]
    pool, left = _pool(), deque(range(len(tasks)))
    results: list[Any] = [None] * len(tasks)
    helpers: list[Future] = []

    def work(recruits: bool = False) -> None:
        with _set("among_others"):
            try:
                while (number := _next(left)) is not None:
                    if recruits:
                        helpers.extend(pool.start(work, len(left)))
                    results[number] = function(tasks[number])
            finally:
                left.clear()  # after an error, the others stop too

    try:
        work(recruits=True)
    finally:
        begun = pool.wait(helpers) if helpers else []
    for helper in begun:
        helper.result()
    return results


def _next(left: deque[int]) -> int | None:
    try:
        return left.popleft()
    except IndexError:
        return None
