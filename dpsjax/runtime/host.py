"""Calls NumPy and SciPy from compiled code, on any device.

This is `jax.pure_callback`, less the step that turns the arguments into JAX's arrays. That step
rounds them to float32, since the thread is not ours. And it waits for the pool of threads in which
the callback runs, so with a callback on every core it never ends.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array

from dpsjax.runtime.blas import one_blas_thread


def on_host(function: Callable[..., Any], shape: tuple[int, ...], *arrays: Any) -> Array:
    """The floats, of this shape, that a pure function of arrays gives. They have no derivative.

    The function must neither call JAX nor keep its arguments.
    """

    def in_halves(*given: Any) -> np.ndarray:  # JAX would round the result too
        with one_blas_thread():
            found = np.array(function(*map(np.asarray, given)), np.float64, order="C")
        return found.reshape(*shape, 1).view(np.uint32)

    halves = _call.bind(*map(jnp.asarray, arrays), function=in_halves, shape=(*shape, 2))
    return lax.bitcast_convert_type(halves, np.float64)


def _lowered(context: Any, *operands: Any, function: Any, shape: Any) -> Any:
    return mlir.emit_python_callback(
        context,
        lambda *given: (function(*given),),
        None,
        list(operands),
        context.avals_in,
        context.avals_out,
        has_side_effect=False,
        returns_token=False,
    )[0]


def _in_turn(arrays: Any, axes: Any, **settings: Any) -> tuple[Array, int]:
    """Under `vmap`."""
    pairs = list(zip(arrays, axes, strict=True))

    def one(number: Array) -> Array:
        own = [x if axis is None else jnp.take(x, number, axis) for x, axis in pairs]
        return _call.bind(*own, **settings)

    count = next(x.shape[axis] for x, axis in pairs if axis is not None)
    return lax.map(one, jnp.arange(count)), 0


_call = Primitive("on_host")
_call.def_impl(lambda *arrays, function, shape: jnp.asarray(function(*arrays)))
_call.def_abstract_eval(lambda *_, function, shape: jax.core.ShapedArray(shape, np.uint32))
mlir.register_lowering(_call, _lowered, cacheable=False)
batching.primitive_batchers[_call] = _in_turn
