"""Runs independent tasks: on this machine's cores, or on a Dask cluster."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.threads import parallel_map

T = TypeVar("T")
R = TypeVar("R")

Scheduler = Any  # a Dask client, or a scheduler's address; None for this machine
Finished = Callable[[int, Any], None]  # a task's position, and its result


class Workers:
    @one_blas_thread()
    def map(self, function: Callable[[T], R], tasks: Sequence[T], finished: Finished) -> list[R]:
        """The results in order. `finished` hears of each as it comes, in this process."""

        def run(number: int) -> R:
            finished(number, result := function(tasks[number]))
            return result

        return parallel_map(run, range(len(tasks)))
