"""Records a function once as a JAX program, and reads what that program depends on."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from dpsjax.runtime.precision import FLOAT32_REMEDY, is_narrow
from evaluation.errors import InputError


@dataclass(frozen=True)
class Recording:
    """Equal programs are equal recordings, and so share compiled code.

    Keying that code on the Python function would keep old values of the globals that it reads.
    """

    digest: str
    program: core.ClosedJaxpr = field(compare=False)
    outputs: Any = field(compare=False)  # their tree structure
    sources: Any = field(compare=False)  # for each output, the paths of the inputs that it reads

    def __call__(self, inputs: Any) -> Any:
        return jax.tree.unflatten(self.outputs, self.leaves(inputs))

    def leaves(self, inputs: Any) -> list[Any]:
        return core.jaxpr_as_fun(self.program)(*jax.tree.leaves(inputs))


def record(function: Callable[[Any], Any], inputs: Any) -> Recording:
    try:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(inputs)
    except jax.errors.JAXTypeError as error:
        raise InputError(
            "The model's functions must be plain JAX: use jnp.where in place of `if`, jax.numpy in "
            "place of numpy and math, and Model(tables=...) for arrays that a state indexes."
        ) from error
    outputs = jax.tree.structure(shapes)
    digest = hashlib.sha256(f"{jax.tree.structure(inputs)} {outputs} {program}".encode())
    for constant in constants_of(program):
        if is_narrow(constant.dtype):
            raise InputError(f"The model has a {constant.dtype} constant. {FLOAT32_REMEDY}")
        digest.update(constant.tobytes())
    return Recording(digest.hexdigest(), program, outputs, _sources(program.jaxpr, inputs))


def constants_of(program: core.ClosedJaxpr) -> Iterator[np.ndarray]:
    yield from map(np.asarray, program.consts)
    for equation in program.eqns:
        for atom in equation.invars:
            if is_narrow(getattr(atom.aval, "dtype", np.float64)):
                raise InputError(
                    f"The model computes with {atom.aval.str_short()}. {FLOAT32_REMEDY}"
                )
            if isinstance(atom, core.Literal):
                yield np.asarray(atom.val)
        for inner in jax.tree.leaves(equation.params):
            if isinstance(inner, core.ClosedJaxpr):
                yield from constants_of(inner)


def _sources(jaxpr: core.Jaxpr, inputs: Any) -> list[set[tuple]]:
    paths = [path for path, _ in jax.tree.leaves_with_path(inputs)]
    reached = {
        variable: {tuple(jax.tree_util.keystr((key,), simple=True) for key in path)}
        for variable, path in zip(jaxpr.invars, paths, strict=True)
    }

    def sources(atom: Any) -> set[tuple]:
        return set() if isinstance(atom, core.Literal) else reached.get(atom, set())

    for equation in jaxpr.eqns:
        read = set().union(*map(sources, equation.invars))
        reached.update(dict.fromkeys(equation.outvars, read))
    return [sources(atom) for atom in jaxpr.outvars]
