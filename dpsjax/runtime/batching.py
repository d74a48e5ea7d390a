"""Runs the small calls of several threads as one, since a GPU is slow to start and quick to work.

Each start or bootstrap draw keeps its own thread and its own optimiser. While one batch runs, the
calls for the next gather.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax


class Batcher:
    """`run` takes exactly `size` calls, so that it compiles once, and gives outputs by call."""

    def __init__(self, run: Callable[[list[Any]], Any], size: int) -> None:
        self._run, self._size, self._turn = run, size, threading.Lock()
        self._waiting: deque[tuple[Any, Future]] = deque()

    def __call__(self, arguments: Any) -> Any:
        mine: Future = Future()
        self._waiting.append((arguments, mine))
        with self._turn:
            while not mine.done():
                self._run_next()
        return mine.result()

    def _run_next(self) -> None:
        taken = [self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))]
        try:
            calls = [taken[number % len(taken)][0] for number in range(self._size)]
            outputs = jax.device_get(self._run(calls))
            for number, (_, future) in enumerate(taken):
                future.set_result([each[number] for each in outputs])
        except BaseException as error:  # every waiting thread must learn of it
            for _, future in taken:
                if not future.done():
                    future.set_exception(error)
