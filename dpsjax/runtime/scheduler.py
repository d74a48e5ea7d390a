"""Chooses where tasks run. Dask is imported only if it is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager

from dpsjax.runtime.workers import Scheduler, Workers
from evaluation.errors import InputError


@contextmanager
def workers_at(scheduler: Scheduler) -> Iterator[Workers]:
    if scheduler is None:
        yield Workers()
        return
    try:
        from dpsjax.runtime.cluster import connected
    except ModuleNotFoundError as error:
        raise InputError(
            f"A scheduler needs {error.name}. In a clone of dpsjax, run: pip install '.[dask]'"
        ) from None
    with connected(scheduler) as workers:
        yield workers
