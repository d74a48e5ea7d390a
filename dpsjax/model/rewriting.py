"""Rewrites the parts of a user's program that the engine could not take as they are.

The engine works in float64, maps over states, and differentiates in both directions. But JAX makes
float32 of a short integer, differentiates `while_loop` only forward and `custom_vjp` only backward,
and shortens a callback's numbers in threads where float64 is off.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend import core

from dpsjax.model.programs import applied, derivative_of, equations, inner_programs
from dpsjax.runtime.precision import FLOAT32_REMEDY, in_float64, is_narrow
from evaluation.errors import InputError

CALLS = {"jit", "closed_call", "remat2", "checkpoint"}
REWRITTEN = {"while", "custom_vjp_call", "pure_callback", "remat2", "checkpoint"}
DTYPES = "new_dtype", "dtype", "preferred_element_type"
SURE_DIGITS = 6  # a number written with no more can be read back from its float32

Function = Callable[..., Sequence[Any]]


def rewritten(program: core.ClosedJaxpr) -> core.ClosedJaxpr:
    if not any(map(_needs_rewriting, program.eqns)):
        return program
    like = [
        jax.ShapeDtypeStruct(x.shape, _wide(x.dtype), weak_type=x.weak_type)
        for x in program.in_avals
    ]
    return jax.make_jaxpr(functools.partial(_evaluated, program))(*like)


def _needs_rewriting(equation: Any, rules: bool = True) -> bool:
    within = [equation, *(x for inner in inner_programs(equation) for x in equations(inner))]
    if any(x.primitive.name in REWRITTEN or _has_narrow(x) for x in within):
        return True
    found = filter(None, map(derivative_of, within if rules else ()))
    return any(_needs_rewriting(x, rules=False) for rule in found for x in rule.eqns)


def _has_narrow(equation: Any) -> bool:
    return any(map(_is_narrow, (*equation.invars, *equation.outvars)))


def _is_narrow(atom: Any) -> bool:
    return is_narrow(getattr(atom.aval, "dtype", np.float64))


def _wide(dtype: Any) -> Any:
    return np.dtype(np.float64) if dtype is not None and is_narrow(dtype) else dtype


def _evaluated(program: core.ClosedJaxpr, *inputs: Any) -> list[Any]:
    jaxpr = program.jaxpr
    for constant in filter(_is_narrow, jaxpr.constvars):
        raise InputError(f"The model has a {constant.aval.str_short()} constant. {FLOAT32_REMEDY}")
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(atom: Any) -> Any:
        if not isinstance(atom, core.Literal):
            return values[atom]
        return _as_written(atom.val) if _is_narrow(atom) else atom.val

    for equation in jaxpr.eqns:
        step = _step(jaxpr, equation) if _needs_rewriting(equation) else None
        results = (step or functools.partial(applied, jaxpr, equation))(*map(read, equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _as_written(number: Any) -> np.float64:
    """The 0.1 in `(s.age > 30) / 2 * 0.1`, which JAX has already rounded to float32."""
    short = np.asarray(number)[()]
    written = np.float64(f"{short:.{SURE_DIGITS}g}")
    if short.dtype == np.float32 and short.dtype.type(written) == short:
        return written
    if not np.isfinite(short) or (abs(short) < 2**16 and short * 64 % 1 == 0):
        return np.float64(short)
    raise InputError(
        f"The model computes with {short:.8g} as a {short.dtype}, which loses digits. JAX makes "
        "float32 of a comparison, or of an int32 such as jnp.digitize gives: convert that first, "
        "with .astype(float). And make constants with numpy.array, not jax.numpy.array."
    )


def _step(jaxpr: core.Jaxpr, equation: Any) -> Function:
    name, settings = equation.primitive.name, equation.params
    as_it_is = functools.partial(applied, jaxpr, equation)
    if name == "pure_callback":
        return _callback(**settings)
    if name in CALLS or name in ("custom_jvp_call", "custom_vjp_call"):
        inner = settings.get("call_jaxpr") or settings["jaxpr"]
        closed = inner if isinstance(inner, core.ClosedJaxpr) else core.ClosedJaxpr(inner, [])
        call = functools.partial(_evaluated, closed)
        # Parameters are float64, so a call that is given float32 alone is never differentiated.
        floats = [x for x in equation.invars if _is_float(x.aval)]
        if name in CALLS or all(map(_is_narrow, floats)):
            return call
        if any(map(_is_narrow, floats)):  # its rule is traced for those
            raise InputError(
                "A function with a custom derivative is given a float32, which JAX makes of a "
                "comparison or an int32. Convert that first, with .astype(float)."
            )
        mode = jax.jacrev if name == "custom_vjp_call" else jax.jacfwd
        return _with_jacobian(call, as_it_is, mode, settings["num_consts"])
    if name == "while" and settings["cond_jaxpr"].out_avals[0].shape:
        raise InputError(
            "The model has a while_loop under jax.vmap, where its indexing cannot be checked. Use "
            "jax.lax.map in place of that vmap."
        )
    changed = {
        key: _wide(value) if key in DTYPES else jax.tree.map(_rewritten_setting, value)
        for key, value in settings.items()
    }
    step = functools.partial(applied, jaxpr, equation.replace(params=changed))
    return _with_jacobian(step, step, jax.jacfwd, None) if name == "while" else step


def _rewritten_setting(setting: Any) -> Any:
    return rewritten(setting) if isinstance(setting, core.ClosedJaxpr) else setting


def _is_float(value: Any) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, np.floating))


def _with_jacobian(value: Function, given: Function, mode: Any, constants: int | None) -> Function:
    """A product with a Jacobian can be differentiated either way, however that was found.

    With no count of `constants`, it is found only for the operands that change.
    """
    function = jax.custom_jvp(lambda *operands: list(value(*operands)))

    def derivative(operands: tuple, changes: tuple) -> tuple[list[Any], list[Any]]:
        results = function(*operands)
        moving = [
            at
            for at in range(constants or 0, len(operands))
            if _is_float(changes[at]) and not isinstance(changes[at], SymbolicZero)
        ]

        def floats(*operands: Any) -> list[Any]:
            return list(filter(_is_float, given(*operands)))

        program = jax.make_jaxpr(mode(floats, moving))(*operands)
        blocks = iter(_evaluated(program, *operands))

        def change(result: Any) -> Any:
            if not _is_float(result):
                return np.zeros(result.shape, jax.dtypes.float0)
            terms = (jnp.tensordot(next(blocks), changes[x], changes[x].ndim) for x in moving)
            return sum(terms, zero_from_primal(result))

        return results, list(map(change, results))

    function.defjvp(derivative, symbolic_zeros=constants is None)
    return function


def _callback(callback: Any, result_avals: Any, vmap_method: str | None, **_: Any) -> Function:
    """Its 64-bit numbers travel as pairs of 32-bit ones, which no setting shortens."""

    def packed(dtype: Any, shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
        long = dtype.itemsize == 8
        return jax.ShapeDtypeStruct((*shape, 2) if long else shape, np.uint32 if long else dtype)

    def cast(array: Any, dtype: Any) -> Any:
        return array if array.dtype == dtype else lax.bitcast_convert_type(array, dtype)

    for result in result_avals:
        if is_narrow(result.dtype):
            raise InputError(f"A callback returns {result.dtype}. Declare its result as float64.")

    @jax.custom_jvp
    def function(*operands: Any) -> list[Any]:
        operands = tuple(map(jnp.asarray, operands))
        dtypes = [x.dtype for x in operands]

        @in_float64
        def on_host(*arrays: Any) -> list[np.ndarray]:
            given = [
                np.array(x).view(dtype)[..., 0] if dtype.itemsize == 8 else np.array(x)
                for x, dtype in zip(arrays, dtypes, strict=True)
            ]
            pairs = zip(callback(*given), result_avals, strict=True)
            found = [np.array(x, like.dtype, order="C") for x, like in pairs]
            return [x[..., None].view(np.uint32) if x.itemsize == 8 else x for x in found]

        results = jax.pure_callback(
            on_host,
            [packed(x.dtype, x.shape) for x in result_avals],
            *(cast(x, packed(x.dtype, ()).dtype) for x in operands),
            vmap_method=vmap_method or "sequential",
        )
        return [cast(x, like.dtype) for x, like in zip(results, result_avals, strict=True)]

    @function.defjvp
    def refused(*_: Any) -> NoReturn:
        raise InputError(
            "A pure_callback reads a parameter, and JAX cannot differentiate a callback. Give it a "
            "derivative with jax.custom_jvp, and give any callback in that rule one too."
        )

    return function
