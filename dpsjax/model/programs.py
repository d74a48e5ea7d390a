"""Looks into a JAX program, and at what its text leaves out: constants, derivatives, callbacks."""

import hashlib
import itertools
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

DERIVATIVES = 2  # a rule may call its own function, so they never end; we take two


class Identity(NamedTuple):
    """Programs with equal identities compute the same."""

    digest: str  # the same in any process
    callbacks: tuple[Any, ...]  # the Python that it calls while it runs


_identities: Any = [weakref.WeakKeyDictionary() for _ in range(DERIVATIVES + 1)]


def identity_of(program: core.ClosedJaxpr, derivatives: int = DERIVATIVES) -> Identity:
    """This also fixes the program for good.

    JAX keeps the user's own arrays as constants, and traces a custom derivative when it is first
    needed. So we copy those, and trace these now.
    """
    known, key = _identities[derivatives], program if program.consts else program.jaxpr
    if (found := known.get(key)) is None:
        digest, callbacks = hashlib.sha256(str(program).encode()), list[Any]()
        _add_constants(digest, program.consts)
        for equation in equations(program.jaxpr):
            literals = [x.val for x in equation.invars if isinstance(x, core.Literal)]
            digest.update(b"".join(np.asarray(x).tobytes() for x in literals))
            for inner in jax.tree.leaves(equation.params):
                if isinstance(inner, core.ClosedJaxpr):
                    _add_constants(digest, inner.consts)
            if "callback" in equation.params:
                callbacks.append(equation.params["callback"])
            rule = derivative_identity(equation, derivatives)
            digest.update(rule.digest.encode())
            callbacks += rule.callbacks
        found = known[key] = Identity(digest.hexdigest(), tuple(callbacks))
    return found


def derivative_identity(equation: Any, derivatives: int = DERIVATIVES) -> Identity:
    rule = derivative_of(equation) if derivatives else None
    return Identity("", ()) if rule is None else identity_of(rule, derivatives - 1)


def derivative_of(equation: Any) -> core.ClosedJaxpr | None:
    """The rule of a `custom_jvp` call."""
    rule = equation.params.get("jvp_jaxpr_fun")
    if rule is None:
        return None
    count = len(equation.invars) - equation.params["num_consts"]
    try:
        jaxpr, constants, _ = rule.call_wrapped(*[False] * count)  # JAX keeps what this gives
    except Exception:  # it may never be needed, and will fail again if it is
        return None
    _copy_in_place(constants)
    return core.ClosedJaxpr(jaxpr, constants)


def equations(jaxpr: core.Jaxpr) -> Iterator[Any]:
    """With those of its calls, loops and branches."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_programs(equation):
            yield from equations(inner)


def has_while_loop(*found: Any) -> bool:
    """Within these equations. JAX cannot check the indexing of one that has been vectorised."""
    inner = (x for each in found for jaxpr in inner_programs(each) for x in equations(jaxpr))
    return any(x.primitive is jax.lax.while_p for x in itertools.chain(found, inner))


def inner_programs(equation: Any) -> list[core.Jaxpr]:
    settings = jax.tree.leaves(equation.params)
    return [
        x.jaxpr if isinstance(x, core.ClosedJaxpr) else x
        for x in settings
        if isinstance(x, core.ClosedJaxpr | core.Jaxpr)
    ]


def applied(jaxpr: core.Jaxpr, equation: Any, *operands: Any) -> list[Any]:
    """One of a program's equations, on other operands."""
    variables = [core.Var(atom.aval) for atom in equation.invars]
    results = [core.Var(each.aval) for each in equation.outvars]
    alone = jaxpr.replace(
        constvars=[],
        invars=variables,
        outvars=results,
        eqns=[equation.replace(invars=variables, outvars=results)],
        debug_info=jaxpr.debug_info.with_unknown_names(),
    )
    return core.jaxpr_as_fun(core.ClosedJaxpr(alone, []))(*operands)


def _add_constants(digest: Any, constants: list[Any]) -> None:
    _copy_in_place(constants)
    for constant in constants:
        if not isinstance(constant, jax.core.Tracer):
            keys = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(constant) if keys else constant).tobytes())


def _copy_in_place(constants: list[Any]) -> None:
    for at, constant in enumerate(constants):
        if not isinstance(constant, jax.Array) and np.asarray(constant).flags.writeable:
            constants[at] = np.array(constant)
            constants[at].flags.writeable = False
