"""A user's function as it was when we first met it, whatever becomes of the globals it read."""

import copy
import hashlib
import itertools
import warnings
from collections.abc import Iterator, Mapping, MappingView
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from dpsjax.model.declaration import ModelFunction
from dpsjax.model.named import PARAMETER, SITUATION, TABLE, Named, was_listed
from dpsjax.model.programs import equations, identity_of, inner_programs
from dpsjax.model.rewriting import rewritten
from dpsjax.model.snapshot import Shared, is_from_a_library, snapshot
from dpsjax.model.tracing import reached_from, traced
from dpsjax.runtime.precision import in_float64
from dpsjax.runtime.recent import Recent
from evaluation.errors import InputError

Key = tuple[str, str]  # a kind, and a name
Signature = dict[Key, jax.ShapeDtypeStruct]

_with_callbacks: Recent["Recorded"] = Recent(32)
# JAX remembers the trace of a function under `jit`, `cond` or a loop, until this changes.
_occasion, _occasions = jax.make_user_context(), itertools.count()


class _Slot(NamedTuple):
    output: int


@dataclass(frozen=True, eq=False, repr=False)
class Recorded(Shared):
    """Called as the function was. It looks up only what that read, so more may be declared."""

    source: ModelFunction
    signature: Signature
    reads: list[Key]
    lists: bool  # whether it asked which names there are
    program: core.ClosedJaxpr
    outputs: Any  # what it returned, with a `_Slot` for each of the program's results
    digest: str

    @in_float64
    def __call__(self, s: Any, p: Any) -> Any:
        given = [_looked_up(s, p, *key) for key in self.reads]
        kinds = [self.signature[key] for key in self.reads]
        if not all(map(_fits, given, kinds)):  # as when it is called with a column for each state
            return self.source(s, p)
        inputs = (jnp.asarray(x, kind.dtype) for x, kind in zip(given, kinds, strict=True))
        results = core.jaxpr_as_fun(self.program)(*inputs)
        return _mapped(lambda x: results[x.output] if isinstance(x, _Slot) else x, self.outputs)

    def suits(self, signature: Signature) -> bool:
        if self.lists and signature.keys() != self.signature.keys():
            return False
        return all(signature.get(key) == self.signature[key] for key in self.reads)

    def __deepcopy__(self, _: Any) -> "Recorded":
        return self

    def __reduce__(self) -> tuple:
        """A program cannot be pickled, so another process traces the function again."""
        kinds = {key: (x.shape, x.dtype) for key, x in self.signature.items()}
        return _traced_again, (self.source, kinds, self.digest)

    def __repr__(self) -> str:
        return f"<recorded {self.source!r}>"


@in_float64
def recorded(function: ModelFunction, signature: Signature) -> Recorded:
    if isinstance(function, Recorded):
        return function if function.suits(signature) else recorded(function.source, signature)

    def afresh(function: ModelFunction) -> Recorded:
        with _occasion(next(_occasions)):
            return _recorded(function, signature)[0]

    found, may_be_stale = _recorded(function, signature)
    if may_be_stale:
        found = afresh(function)
    if not identity_of(found.program).callbacks:
        return found
    # A callback stays Python, and reads its globals whenever it runs. So it gets its own.
    try:
        own, key = snapshot(function)
        return _with_callbacks.get((found.digest, key, *signature.items()), lambda: afresh(own))
    except Exception as error:
        warnings.warn(
            f"What the model's callback reads could not be copied ({error!r}). Leave that as it "
            "is while you use the results, or they will change with it.",
            stacklevel=2,
        )
        return found


def _recorded(function: ModelFunction, signature: Signature) -> tuple[Recorded, bool]:
    outputs, asked = [], []

    def flat(inputs: list[Any]) -> list[Any]:
        named: dict[str, dict[str, Any]] = {SITUATION: {}, TABLE: {}, PARAMETER: {}}
        for (kind, name), value in zip(signature, inputs, strict=True):
            named[kind][name] = value
        tables = Named(TABLE, named[TABLE])
        s = Named(SITUATION, {"tables": tables, **named[SITUATION]})
        asked.extend([tables, s, p := Named(PARAMETER, named[PARAMETER])])
        results: list[Any] = []

        def kept(leaf: Any) -> Any:
            if not isinstance(leaf, jax.Array):
                return copy.deepcopy(leaf)
            results.append(leaf)
            return _Slot(len(results) - 1)

        outputs.append(_mapped(kept, function(s, p)))
        return results

    whole = traced(flat, list(signature.values()))[0]
    _refuse_hidden_parameters(whole.jaxpr, signature)
    atoms = [*whole.jaxpr.outvars, *(x for equation in whole.eqns for x in equation.invars)]
    used = {x for x in atoms if isinstance(x, core.Var)}
    reads = {key: x for key, x in zip(signature, whole.jaxpr.invars, strict=True) if x in used}
    unnamed = whole.jaxpr.debug_info.with_unknown_names()
    jaxpr = whole.jaxpr.replace(invars=list(reads.values()), debug_info=unnamed)
    as_written = core.ClosedJaxpr(jaxpr, whole.consts)
    identity_of(as_written)  # for its copies of the constants, which the rewritten one may share
    program = rewritten(as_written)
    text = f"{list(reads)} {_mapped(_in_full, outputs[0])} {identity_of(program).digest}"
    digest, lists = hashlib.sha256(text.encode()).hexdigest(), any(map(was_listed, asked))
    found = Recorded(function, signature, list(reads), lists, program, outputs[0], digest)
    return found, _has_inner_functions(jaxpr)


def _has_inner_functions(jaxpr: core.Jaxpr) -> bool:
    """Whether JAX may have recalled an old trace of some function of the user's."""
    return any(
        equation.primitive.name in ("scan", "while")
        or not is_from_a_library(inner.debug_info.func_filename or "")
        for equation in equations(jaxpr)
        for inner in inner_programs(equation)
    )


def _refuse_hidden_parameters(jaxpr: core.Jaxpr, signature: Signature) -> None:
    """JAX would take their derivative to be zero."""
    sources = reached_from(jaxpr, list(signature))
    for equation in (x for x in jaxpr.eqns if x.primitive.name.startswith("custom_")):
        for atom in equation.invars[: equation.params.get("num_consts", 0)]:
            if names := sorted(name for kind, name in sources(atom) if kind == PARAMETER):
                raise InputError(
                    f"A function with a custom derivative reads '{names[0]}' from outside, so its "
                    "rule cannot cover that. Pass it as an argument."
                )


def _traced_again(source: ModelFunction, kinds: dict[Key, tuple], digest: str) -> Recorded:
    found = recorded(source, {key: jax.ShapeDtypeStruct(*x) for key, x in kinds.items()})
    if found.digest != digest:
        raise InputError(
            "In another process the model's functions compute something else. Have a global that "
            "they read, or the code of their module, changed since the Problem was made?"
        )
    return found


def _looked_up(s: Any, p: Any, kind: str, name: str) -> Any:
    def item(of: Any, name: str) -> Any:
        return of[name] if hasattr(of, "keys") else getattr(of, name)

    return item(p if kind == PARAMETER else item(s, "tables") if kind == TABLE else s, name)


def _fits(value: Any, kind: jax.ShapeDtypeStruct) -> bool:
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    return array.shape == kind.shape and np.can_cast(array.dtype, kind.dtype)


def _mapped(function: Any, tree: Any) -> Any:
    """Unlike JAX's own, it keeps the order of keys, which need not be of one type."""
    if isinstance(tree, Mapping):
        return {key: _mapped(function, value) for key, value in tree.items()}
    if isinstance(tree, _Slot) or not isinstance(tree, tuple | list | Iterator | MappingView):
        return function(tree)
    parts = [_mapped(function, part) for part in tree]  # type: ignore[union-attr]
    if hasattr(tree, "_fields"):
        return type(tree)(*parts)
    return tuple(parts) if isinstance(tree, tuple) else parts


def _in_full(leaf: Any) -> Any:
    """An array's own text is rounded, and cut short."""
    if not hasattr(leaf, "__array__"):
        return leaf
    array = np.asarray(leaf)
    content = str(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return array.dtype, array.shape, hashlib.sha256(content).hexdigest()
