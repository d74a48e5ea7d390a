"""Tasks on Dask. All that they need travels with them, so workers need none of the files."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import cloudpickle
import dask.config
from distributed import Client, KilledWorker, as_completed
from distributed.client import FutureCancelledError

from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.precision import in_float64
from dpsjax.runtime.threads import alone
from dpsjax.runtime.workers import Finished, R, Scheduler, T, Workers
from evaluation.errors import InputError

SAME_EVERYWHERE = ("dpsjax", "jax", "jaxlib", "numpy", "scipy", "pandas", "scikit-learn")


class Cluster(Workers):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._sent: tuple[bytes, Any] = b"", None

    @in_float64  # or a JAX array would be unpickled in float32
    def map(self, function: Callable[[T], R], tasks: Sequence[T], finished: Finished) -> list[R]:
        submit, results = functools.partial(self._client.submit, pure=False), {}
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            # As a task and not as scattered data, which would die with the worker that held it.
            if (packed := cloudpickle.dumps(function)) != self._sent[0]:
                self._sent = packed, submit(bytes, packed)
            futures = {
                submit(_run, _versions(), self._sent[1], cloudpickle.dumps(task)): number
                for number, task in enumerate(tasks)
            }
        try:
            for future in as_completed(futures, loop=self._client.loop):
                number = futures[future]
                results[number] = cloudpickle.loads(future.result())
                finished(number, results[number])
        except KilledWorker:
            raise InputError(
                "One task ended several Dask workers in turn. Do they have enough memory?"
            ) from None
        except FutureCancelledError as error:
            raise InputError(f"The Dask scheduler dropped the work: {error}") from None
        finally:
            for future in futures:  # after an error, the cluster must not work on
                future.release()
        return [results[number] for number in range(len(tasks))]


@contextmanager
def connected(scheduler: Scheduler) -> Iterator[Cluster]:
    """A client that was given stays open."""
    if isinstance(scheduler, Client):
        yield Cluster(scheduler)
        return
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield Cluster(client)


@functools.cache
def _versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in SAME_EVERYWHERE}


@functools.lru_cache(maxsize=2)
def _unpacked(function: bytes) -> Callable[[Any], Any]:
    try:
        return cloudpickle.loads(function)
    except ModuleNotFoundError as error:
        raise InputError(
            f"A Dask worker cannot import '{error.name}'. Install that on every worker, or define "
            "the functions in the script that you run."
        ) from None


@in_float64
@one_blas_thread()
def _run(versions: dict[str, str], function: bytes, task: bytes) -> bytes:
    for name, version in _versions().items():
        if version != versions[name]:
            raise InputError(
                f"A Dask worker has {name} {version}, and this machine has {versions[name]}. "
                "Install the same on both, or their numbers may differ."
            )
    with alone():  # Dask has already shared out the cores
        return cloudpickle.dumps(_unpacked(function)(cloudpickle.loads(task)))
