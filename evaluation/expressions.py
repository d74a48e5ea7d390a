"""Arithmetic and logic over columns, written as text. An expression cannot run code."""

import ast
import contextlib
import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from evaluation import columns, value_labels
from evaluation.errors import InputError

LONGEST, MOST_PARTS = 2000, 400

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: lambda x: x == 0,
    ast.And: lambda x, y: (x != 0) & (y != 0),
    ast.Or: lambda x, y: (x != 0) | (y != 0),
}
SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Name, ast.Constant, ast.Load)


class Expression:
    """Works on NumPy and JAX arrays alike. True is 1 and false is 0."""

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > LONGEST:
            raise InputError(
                f"An expression has {len(text):,} characters; the limit is {LONGEST:,}."
            )
        try:
            self._tree = ast.parse(f"({text}\n)", mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise InputError(f'Cannot read the expression "{text}": {error.args[0]}.') from None
        nodes = list(ast.walk(self._tree))
        if len(nodes) > MOST_PARTS:
            raise InputError(f'The expression "{text[:40]}..." is too long. Derive it in steps.')
        self._constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
        allowed = all(isinstance(node, (*SYNTAX, *OPERATORS)) for node in nodes)
        if not allowed or not all(isinstance(x, int | float | str) for x in self._constants):
            raise InputError(
                f'The expression "{text}" may hold only columns, numbers, quoted text, '
                "arithmetic, comparisons, and, or and not."
            )
        self.names = sorted({node.id for node in nodes if isinstance(node, ast.Name)})

    @property
    def texts(self) -> list[str]:
        return [constant for constant in self._constants if isinstance(constant, str)]

    def __call__(self, values: Any) -> Any:
        """`values[name]` gives each column."""
        return _evaluate(self._tree, values)

    def on_table(self, frame: pd.DataFrame) -> pd.Series:
        """A gap in an input is a gap in the result."""
        known = columns.known(frame, self.names)
        arrays = {name: frame[name][known].to_numpy() for name in self.names}
        result = np.full(len(frame), np.nan)
        try:
            with np.errstate(all="ignore"):
                result[known] = _evaluate(_with_codes(self._tree, frame, arrays), arrays)
        except InputError:
            raise
        except (TypeError, ValueError):
            texts = [name for name, array in arrays.items() if array.dtype == object]
            where = f" Columns with text: {', '.join(texts)}." if texts else ""
            raise InputError(
                f'The expression "{self.text}" mixes text and numbers.{where}'
            ) from None
        return pd.Series(result, frame.index)


def _with_codes(tree: ast.expr, frame: pd.DataFrame, arrays: dict[str, np.ndarray]) -> ast.expr:
    """A label that is compared with a column of codes becomes its code.

    A column of digits that was kept as text, and meets no text here, becomes numbers in `arrays`.
    """
    tree, meets_text = copy.deepcopy(tree), set()
    for node in ast.walk(tree):
        sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        names = [side.id for side in sides if isinstance(side, ast.Name)]
        for side in sides:
            if names and isinstance(side, ast.Constant) and isinstance(side.value, str):
                meets_text.update(names)
                if not _is_text(arrays[names[0]]):
                    code = value_labels.code_of(frame, names[0], side.value)
                    side.value = side.value if code is None else code
    for name in arrays.keys() - meets_text:
        if _is_text(arrays[name]):
            with contextlib.suppress(ValueError, TypeError):
                arrays[name] = arrays[name].astype(float)
    return tree


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or getattr(value, "dtype", None) == np.dtype(object)


def _evaluate(node: ast.AST, values: Any) -> Any:
    def apply(operation: ast.AST, *operands: Any) -> Any:
        # Python would call text unequal to any number, and so select no rows without a word.
        if len({_is_text(operand) for operand in operands}) > 1:
            raise TypeError
        return OPERATORS[type(operation)](*operands) * 1.0

    parts = [_evaluate(x, values) for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Constant(value=text):
            return text
        case ast.Name(id=name):
            return values[name] if _is_text(values[name]) else values[name] * 1.0
        case ast.BoolOp(op=operation):
            return functools.reduce(functools.partial(apply, operation), parts)
        case ast.Compare(ops=operations):
            return functools.reduce(operator.mul, map(apply, operations, parts, parts[1:]))
        case _:
            return apply(node.op, *parts)  # type: ignore[attr-defined]
