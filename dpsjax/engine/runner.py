"""Compiles kernels for the device at hand, and spreads calls over a CPU's cores."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np

from dpsjax.engine.precision import in_float64

T = TypeVar("T")
R = TypeVar("R")

CPU_OPTIONS: dict[str, Any] = {
    # Each core runs whole tiles. Left to itself, XLA passes a tile's operations from core to core,
    # which loses the cache and takes half as much time again.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # The library to which XLA hands reductions is several times slower on ours.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
# Two fifths less time to compile, and a fifth more to run.
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 1, "xla_cpu_use_fusion_emitters": False}

_thread = threading.local()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def workers() -> int:
    """The threads at hand. Only the outermost work is spread: starts, or else one start's tiles."""
    if getattr(_thread, "busy", False):
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _accepted(name: str, value: Any) -> bool:
    """The options affect only speed, and XLA does not promise to keep their names."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


@functools.cache
def compiled(kernel: Callable[..., Any], hot: bool = False) -> Any:
    """Its first argument is static. A `hot` kernel runs thousands of times, the others a few."""
    if not on_cpu():
        return jax.jit(kernel, static_argnums=0)
    # Once glibc has freed a large block it keeps blocks up to that size, where otherwise it would
    # hand XLA's scratch memory back to the system after every call.
    np.empty(31 << 20, dtype=np.uint8)
    wanted = CPU_OPTIONS if hot else CPU_OPTIONS | QUICK_TO_COMPILE
    options = {name: value for name, value in wanted.items() if _accepted(name, value)}
    return jax.jit(kernel, static_argnums=0, compiler_options=options)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers(), initializer=setattr, initargs=(_thread, "busy", True))


@contextmanager
def meanwhile(function: Callable[[], Any]) -> Iterator[None]:
    """Run preparatory work beside the block. If it fails, so will the work that needs it."""
    with ThreadPoolExecutor(1, initializer=setattr, initargs=(_thread, "busy", True)) as helper:
        helper.submit(in_float64(function))
        yield


def spread(function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    """The results, in the order of the tasks."""
    function = in_float64(function)
    if min(len(tasks), workers()) < 2:
        return [function(task) for task in tasks]
    if len(tasks) > workers():
        return list(_pool().map(function, tasks))
    # The caller takes a task itself, as waking a thread costs a twentieth of a likelihood.
    others = _pool().map(function, tasks[1:])
    _thread.busy = True
    try:
        return [function(tasks[0]), *others]
    finally:
        _thread.busy = False
