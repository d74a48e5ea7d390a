"""Copies a Python function together with the globals, closures and objects that it reads."""

import hashlib
import io
import pickle
import site
import sys
import sysconfig
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax

LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
    "<frozen",
)


def is_from_a_library(file: str) -> bool:
    return file.startswith(LIBRARIES)


class Shared:
    """Never changes, so a snapshot need not copy it."""


def snapshot(function: Callable[..., Any]) -> tuple[Callable[..., Any], Hashable]:
    """The copy, and a key that is equal for equal copies while this one lives.

    Classes, modules, libraries' functions and what cannot be pickled are shared, and not copied.
    """
    writer = _Writer(file := io.BytesIO())
    writer.dump(function)
    copy = _Reader(file.getvalue(), writer.shared).load()
    shared = (x if isinstance(x, CodeType) else id(x) for x in writer.shared)
    return copy, (hashlib.sha256(file.getvalue()).digest(), *shared)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self.shared: list[Any] = []

    def persistent_id(self, thing: Any) -> int | None:
        if _is_copied(thing):
            return None
        self.shared.append(thing)
        return len(self.shared) - 1

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, MethodType):
            return MethodType, (thing.__func__, thing.__self__)
        if isinstance(thing, jax.custom_vjp):  # which pickle cannot make anew
            return _blank_object, (type(thing),), vars(thing)
        if not isinstance(thing, FunctionType):
            return NotImplemented
        code, known = thing.__code__, thing.__globals__
        module = sys.modules.get(known.get("__name__", "")) if _is_a_librarys(thing) else None
        read = {} if module else {x: known[x] for x in ("__name__", *_names(code)) if x in known}
        cells = dict(_contents(thing.__closure__ or ()))
        state = read, cells, thing.__defaults__, thing.__kwdefaults__, vars(thing)
        return _blank, (code, module), state, None, None, _fill  # in two steps: it may call itself


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._shared = shared

    def persistent_load(self, position: int) -> Any:
        return self._shared[position]


def _is_copied(thing: Any) -> bool:
    if isinstance(thing, type | ModuleType | CodeType | Shared):
        return False
    if isinstance(thing, FunctionType):  # a library's closure, as from vmap, may hold the user's
        return bool(thing.__closure__) or not _is_a_librarys(thing)
    if callable(thing) and isinstance(inner := getattr(thing, "__wrapped__", None), FunctionType):
        return _is_copied(inner) and _can_be_pickled(thing)
    return type(thing) in (str, bytes, int, float, bool, tuple, list, dict, MethodType) or (
        thing is None or _can_be_pickled(thing)
    )


def _is_a_librarys(function: FunctionType) -> bool:
    return is_from_a_library(function.__code__.co_filename)


def _can_be_pickled(thing: Any) -> bool:
    try:
        return not isinstance(thing.__reduce_ex__(4), str)  # which would be only its name
    except Exception:
        return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _contents(cells: tuple[CellType, ...]) -> Iterator[tuple[int, Any]]:
    return ((at, cell.cell_contents) for at, cell in enumerate(cells) if cell != CellType())


def _blank_object(kind: type) -> Any:
    return object.__new__(kind)


def _blank(code: CodeType, module: ModuleType | None) -> FunctionType:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(module) if module else {}, closure=cells)


def _fill(function: Any, state: tuple) -> None:
    read, cells, function.__defaults__, function.__kwdefaults__, attributes = state
    function.__globals__.update(read)
    vars(function).update(attributes)
    for at, value in cells.items():
        function.__closure__[at].cell_contents = value
