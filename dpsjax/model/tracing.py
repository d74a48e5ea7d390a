"""Records a function once as a JAX program, and reads what that program depends on."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from dpsjax.model.programs import equations, identity_of
from dpsjax.runtime.precision import FLOAT32_REMEDY, is_narrow
from evaluation.errors import InputError


@dataclass(frozen=True)
class Recording:
    """Equal programs are equal recordings, and so share compiled code.

    Keying that code on the Python function would keep old values of the globals that it reads.
    """

    digest: str
    callbacks: tuple[Any, ...]
    program: core.ClosedJaxpr = field(compare=False)
    outputs: Any = field(compare=False)  # their tree structure
    sources: Any = field(compare=False)  # for each output, the paths of the inputs that it reads

    def __call__(self, inputs: Any) -> Any:
        return jax.tree.unflatten(self.outputs, self.leaves(inputs))

    def leaves(self, inputs: Any) -> list[Any]:
        return core.jaxpr_as_fun(self.program)(*jax.tree.leaves(inputs))


def traced(function: Callable[[Any], Any], inputs: Any) -> tuple[core.ClosedJaxpr, Any]:
    """The program, and the shapes of its outputs."""
    try:
        return jax.make_jaxpr(function, return_shape=True)(inputs)
    except jax.errors.JAXTypeError as error:
        raise InputError(
            "The model's functions must be plain JAX: use jnp.where in place of `if`, jax.numpy in "
            "place of numpy and math, and Model(tables=...) for arrays that a state indexes."
        ) from error


def record(function: Callable[[Any], Any], inputs: Any) -> Recording:
    program, shapes = traced(function, inputs)
    for equation in equations(program.jaxpr):
        for atom in equation.invars:
            if is_narrow(getattr(atom.aval, "dtype", np.float64)):
                raise InputError(f"The model has a {atom.aval.dtype} constant. {FLOAT32_REMEDY}")
    outputs, identity = jax.tree.structure(shapes), identity_of(program)
    digest = hashlib.sha256(f"{jax.tree.structure(inputs)} {outputs} {identity.digest}".encode())
    paths = [
        tuple(jax.tree_util.keystr((key,), simple=True) for key in path)
        for path, _ in jax.tree.leaves_with_path(inputs)
    ]
    sources = list(map(reached_from(program.jaxpr, paths), program.jaxpr.outvars))
    return Recording(digest.hexdigest(), identity.callbacks, program, outputs, sources)


def reached_from(jaxpr: core.Jaxpr, labels: Sequence[tuple]) -> Callable[[Any], set[tuple]]:
    """For any of a program's values, the labels of the inputs that it reads."""
    reached = {variable: {label} for variable, label in zip(jaxpr.invars, labels, strict=True)}

    def sources(atom: Any) -> set[tuple]:
        return set() if isinstance(atom, core.Literal) else reached.get(atom, set())

    for equation in jaxpr.eqns:
        read = set().union(*map(sources, equation.invars))
        reached.update(dict.fromkeys(equation.outvars, read))
    return sources
