"""Float64 and JAX's usual rules for our own work, without touching its global settings."""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from evaluation.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")

FLOAT32_REMEDY = (
    "It has already lost digits. Make constants with numpy.array, not jax.numpy.array, "
    "and pass those that you index by a state as Model(tables=...)."
)
# A user may have changed these to check code of their own. Ours broadcasts, mixes types, and makes
# infinities and NaNs that it then discards.
USUAL: list[tuple[Any, Any]] = [
    (jax.enable_x64, True),
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    (jax.debug_nans, False),
    (jax.debug_infs, False),
    (jax.check_tracer_leaks, False),
]


def in_float64(function: Callable[P, R]) -> Callable[P, R]:
    """The settings belong to a thread, so every function that a worker runs needs this too."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        with ExitStack() as settings:
            for setting, usual in USUAL:
                if setting.value != usual:
                    settings.enter_context(setting(usual))
            if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
                settings.enter_context(jax.disable_jit(False))
            return function(*args, **kwargs)

    return wrapped


def is_narrow(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, np.floating)) and dtype != np.float64


def checked_tables(tables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Copies, since JAX may go on reading the very array that it was given."""
    arrays = {name: np.array(table) for name, table in tables.items()}
    for name, array in arrays.items():
        if is_narrow(array.dtype):
            raise InputError(f"Table '{name}' is {array.dtype}. {FLOAT32_REMEDY}")
    return arrays
