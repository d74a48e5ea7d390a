"""Float64 for our own work, without touching JAX's global settings."""

import functools
from collections.abc import Callable, Mapping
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


def in_float64(function: Callable[P, R]) -> Callable[P, R]:
    """The setting belongs to a thread, so every function that a worker runs needs this too."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


def is_narrow(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, np.floating)) and dtype != np.float64


def checked_tables(tables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    arrays = {name: np.asarray(table) for name, table in tables.items()}
    for name, array in arrays.items():
        if is_narrow(array.dtype):
            raise InputError(f"Table '{name}' is {array.dtype}. {FLOAT32_REMEDY}")
    return arrays
