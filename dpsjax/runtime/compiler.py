"""Compiles kernels for the kind of device at hand."""

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from dpsjax.runtime.precision import in_float64
from dpsjax.runtime.recent import Recent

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
# A kernel holds up to several hundred memory maps, and Linux ends a process that has 65,530.
MOST_KERNELS = 64

_code: Recent[Any] = Recent(MOST_KERNELS)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def _accepted(name: str, value: Any) -> bool:
    """The options affect only speed, and XLA does not promise to keep their names."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiled(kernel: Callable[..., Any], hot: bool = False) -> Any:
    """Its first argument is static. A `hot` kernel runs thousands of times, the others a few."""

    @in_float64
    def call(static: Hashable, *arguments: Any) -> Any:
        key = kernel, hot, static
        return _code.get(key, lambda: _jitted(*key))(*arguments)

    return call


def _jitted(kernel: Callable[..., Any], hot: bool, static: Hashable) -> Any:
    """A function of its own, since JAX keeps compiled code for as long as the function lives."""
    traces = itertools.count()

    def function(*arguments: Any) -> Any:
        if next(traces):  # for other shapes
            _code.grow((kernel, hot, static))
        return kernel(static, *arguments)

    function.__name__ = kernel.__name__
    if not on_cpu():
        return jax.jit(function)
    # Once glibc has freed a large block it keeps blocks up to that size, where otherwise it would
    # hand XLA's scratch memory back to the system after every call.
    np.empty(31 << 20, dtype=np.uint8)
    wanted = CPU_OPTIONS if hot else CPU_OPTIONS | QUICK_TO_COMPILE
    options = {name: value for name, value in wanted.items() if _accepted(name, value)}
    return jax.jit(function, compiler_options=options)
