"""Calls NumPy and SciPy from compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array

from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.compiler import on_cpu


def on_host(function: Callable[..., np.ndarray], shape: tuple[int, ...], *arrays: Any) -> Array:
    """The floats, of this shape, that a pure function of arrays gives. They have no derivative.

    The function must neither call JAX nor keep its arguments.
    """
    call = _in_place if on_cpu() else _copied
    return call(one_blas_thread()(function), shape, [jnp.asarray(each) for each in arrays])


def _in_place(function: Callable[..., np.ndarray], shape: tuple[int, ...], arrays: list) -> Array:
    """`pure_callback` would copy its arguments in the pool of threads that runs the callback.

    With a callback waiting on every core, the copies might never start.
    """

    def fill(_: Any, result: Any, *buffers: Any) -> None:
        np.asarray(result)[...] = function(*map(np.asarray, buffers))

    result = jax.ShapeDtypeStruct(shape, np.float64)
    return buffer_callback(fill, result, vmap_method="sequential")(*arrays)


def _copied(function: Callable[..., np.ndarray], shape: tuple[int, ...], arrays: list) -> Array:
    """As bytes: JAX would round floats to 32 bits in the callback's thread, which is not ours."""
    kinds = [(each.dtype, each.shape) for each in arrays]

    def of_bytes(*given: Any) -> np.ndarray:
        own = [
            np.frombuffer(np.ascontiguousarray(each), dtype).reshape(size)
            for each, (dtype, size) in zip(given, kinds, strict=True)
        ]
        return np.ascontiguousarray(function(*own), np.float64)[..., None].view(np.uint8)

    sent = [
        lax.bitcast_convert_type(x.astype("u1") if x.dtype == bool else x, "u1") for x in arrays
    ]
    result = jax.ShapeDtypeStruct((*shape, 8), np.uint8)
    found = jax.pure_callback(of_bytes, result, *sent, vmap_method="sequential")
    return lax.bitcast_convert_type(found, np.float64)
