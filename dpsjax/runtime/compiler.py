"""Compiles kernels for the kind of device at hand."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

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
