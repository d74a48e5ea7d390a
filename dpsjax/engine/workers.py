"""Runs independent tasks: on this machine's cores, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from dpsjax.blas import one_blas_thread
from dpsjax.engine.threads import spread
from evaluation.errors import InputError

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

        return spread(run, range(len(tasks)))


@contextmanager
def workers_at(scheduler: Scheduler) -> Iterator[Workers]:
    if scheduler is None:
        yield Workers()
        return
    try:
        from dpsjax.engine.cluster import connected
    except ModuleNotFoundError as error:
        raise InputError(
            f"A scheduler needs {error.name}. In a clone of dpsjax, run: pip install '.[dask]'"
        ) from None
    with connected(scheduler) as workers:
        yield workers
