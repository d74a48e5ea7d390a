"""Arithmetic and logic over columns, written as text. An expression cannot run code."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from evaluation import columns, dates, missing_codes, operands, value_labels
from evaluation.errors import InputError, suggestion

LONGEST, MOST_PARTS = 2000, 400

ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
OF_ONE = ("log", "exp", "sqrt", "abs", "floor", "ceil", "round")
OF_SEVERAL = {"min": "minimum", "max": "maximum"}
OF_A_COLUMN = ("missing", "year", "month")
SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Name),
    *(ast.Constant, ast.Load, ast.And, ast.Or, ast.Not, *ARITHMETIC, *COMPARISONS),
)


class Expression:
    """Works on NumPy and JAX arrays alike. True is 1 and false is 0."""

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > LONGEST:
            raise InputError(
                f"An expression has {len(text):,} characters; the limit is {LONGEST:,}."
            )
        try:
            tree = ast.parse(f"({text}\n)", mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise InputError(f'Cannot read the expression "{text}": {error.args[0]}.') from None
        if sum(1 for _ in ast.walk(tree)) > MOST_PARTS:
            raise InputError(f'The expression "{text[:40]}..." is too long. Derive it in steps.')
        self._tree: ast.expr = _InPairs().visit(tree)
        nodes = list(ast.walk(self._tree))
        self._constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
        allowed = all(isinstance(node, SYNTAX) for node in nodes)
        if not allowed or not all(isinstance(x, int | float | str) for x in self._constants):
            raise InputError(
                f'The expression "{text}" may hold only columns, numbers, quoted text, arithmetic, '
                "comparisons, in, and, or, not, if and else, and functions such as log."
            )
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        for call in calls:
            _refuse_bad_call(call, text)
        functions = {id(call.func) for call in calls}
        names = (x.id for x in nodes if isinstance(x, ast.Name) and id(x) not in functions)
        self.names = sorted(set(names))
        self._tested = {ast.unparse(x.args[0]) for x in calls if _function(x) == "missing"}

    @property
    def texts(self) -> list[str]:
        return [constant for constant in self._constants if isinstance(constant, str)]

    def __call__(self, values: Any) -> Any:
        """`values[name]` gives each column."""
        return _OnArrays(values).value(self._tree)

    def on_table(self, frame: pd.DataFrame) -> pd.Series:
        """A gap in an input is a gap in the result, unless `missing` asks about that input."""
        known = columns.known(frame, [name for name in self.names if name not in self._tested])
        table = _OnTable(frame)
        try:
            with np.errstate(all="ignore"):
                result = np.where(known, table.answer(self._tree), np.nan)
        except TypeError:
            texts = [name for name in self.names if frame[name].dtype.kind == "O"]
            where = f" Columns with text: {', '.join(texts)}." if texts else ""
            raise InputError(
                f'The expression "{self.text}" mixes text and numbers.{where}'
            ) from None
        for name in table.as_numbers - table.guarded:
            missing_codes.refuse(frame[name])
        return operands.as_column(result, frame.index)


class _InPairs(ast.NodeTransformer):
    """Rewrites `a < b < c` and `a in (b, c)` as comparisons of two things."""

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        sides, parts = [node.left, *node.comparators], list[ast.expr]()
        for left, operation, right in zip(sides, node.ops, sides[1:], strict=False):
            if not isinstance(operation, ast.In | ast.NotIn):
                parts.append(ast.Compare(left, [operation], [right]))
                continue
            listed = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else []
            tests: list[ast.expr] = [ast.Compare(left, [ast.Eq()], [x]) for x in listed or [right]]
            found: ast.expr = ast.BoolOp(ast.Or(), tests)
            parts.append(found if isinstance(operation, ast.In) else ast.UnaryOp(ast.Not(), found))
        if sum(1 for part in parts for _ in ast.walk(part)) > 10 * MOST_PARTS:
            raise InputError("An expression has too many comparisons. Derive it in steps.")
        return parts[0] if len(parts) == 1 else ast.BoolOp(ast.And(), parts)


def _function(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else ast.unparse(call.func)


def _refuse_bad_call(call: ast.Call, text: str) -> None:
    name, known = _function(call), [*OF_ONE, *OF_SEVERAL, *OF_A_COLUMN]
    if name not in known:
        raise InputError(
            f"The expression \"{text}\" may hold no function '{name}'. {suggestion(name, known)}"
        )
    if name in OF_SEVERAL and len(call.args) < 2:
        raise InputError(f'In "{text}", {name} compares two or more values within each row.')
    if name not in OF_SEVERAL and len(call.args) != 1:
        raise InputError(f'In "{text}", {name} takes one value.')
    if name in OF_A_COLUMN and not isinstance(call.args[0], ast.Name):
        raise InputError(f'In "{text}", {name} takes the name of a column.')


class _OnArrays:
    def __init__(self, values: Any) -> None:
        self._values = values

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return np.float64(number)
            case ast.Name(id=name):
                return self._values[name] * 1.0
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return 1 - self.truth(operand)
            case ast.UnaryOp(op=sign, operand=operand):
                return self.apply(ARITHMETIC[type(sign)], self.value(operand))
            case ast.BinOp(left=left, op=sign, right=right):
                return self.apply(ARITHMETIC[type(sign)], self.value(left), self.value(right))
            case ast.Compare(left=left, ops=[sign], comparators=[right]):
                return self.apply(COMPARISONS[type(sign)], self.value(left), self.value(right))
            case ast.BoolOp(op=ast.And(), values=parts):
                return functools.reduce(self.both, map(self.truth, parts))
            case ast.BoolOp(values=parts):
                return 1 - functools.reduce(self.both, (1 - self.truth(x) for x in parts))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return self.either(self.truth(test), self.value(body), self.value(otherwise))
            case ast.Call(args=arguments) if (name := _function(node)) not in OF_A_COLUMN:
                given = [self.real(self.value(each)) for each in arguments]
                if name == "round":  # a half goes away from zero, as in Stata and spreadsheets
                    library = _library(*given)
                    return library.sign(given[0]) * library.floor(abs(given[0]) + 0.5)
                function = getattr(_library(*given), OF_SEVERAL.get(name, name))
                return functools.reduce(function, given) if given[1:] else function(given[0])
            case ast.Call():
                raise InputError(f"{ast.unparse(node)} needs a table. Derive it there.")
        raise TypeError

    def truth(self, node: ast.expr) -> Any:
        return self.apply(operator.ne, self.value(node), np.float64(0))

    def apply(self, operation: Callable[..., Any], *given: Any) -> Any:
        return operation(*given) * 1.0

    def both(self, left: Any, right: Any) -> Any:
        return left * right

    def either(self, test: Any, yes: Any, no: Any) -> Any:
        return _library(test, yes, no).where(test != 0, yes, no)

    def real(self, value: Any) -> Any:
        return value


class _OnTable(_OnArrays):
    """Adds what only a table has: gaps, text, labels, dates and long whole numbers."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self.as_numbers: set[str] = set()
        self.guarded: set[str] = set()  # whose doubted codes some comparison sets apart

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() as number):
                return operands.exact(number)
            case ast.Name(id=name):
                self.as_numbers.add(name)
                return operands.numbers(self._frame, name)
            case ast.Call(args=[ast.Name(id=name)]) if _function(node) in OF_A_COLUMN:
                return operands.part_of(self._frame, name, _function(node))
            case ast.Compare(left=left, ops=[sign], comparators=[right]):
                return self._compared(COMPARISONS[type(sign)], left, right)
        return super().value(node)

    def answer(self, node: ast.expr) -> Any:
        """A column of yes and no that stands alone is 1 and 0, whatever its codes."""
        found = None
        if isinstance(node, ast.Name):
            found = value_labels.answers(columns.column(self._frame, node.id))
        return self.value(node) if found is None else found

    def truth(self, node: ast.expr) -> Any:
        return self.apply(operator.ne, self.answer(node), np.float64(0))

    def apply(self, operation: Callable[..., Any], *given: Any) -> Any:
        return operands.applied(operation, *given)

    def both(self, left: Any, right: Any) -> Any:
        return np.where((left == 0) | (right == 0), 0.0, left * right)

    def either(self, test: Any, yes: Any, no: Any) -> Any:
        return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))

    def real(self, value: Any) -> Any:
        return np.asarray(value, dtype=float)

    def _compared(self, test: Callable[..., Any], left: ast.expr, right: ast.expr) -> Any:
        if not isinstance(left, ast.Name) and isinstance(right, ast.Name):
            left, right, test = right, left, operands.MIRRORED.get(test, test)
        if not isinstance(left, ast.Name):
            return self.apply(test, self.value(left), self.value(right))
        given = columns.column(self._frame, left.id)
        match right:
            case ast.Constant(value=str() as text):
                found = operands.against_text(self._frame, left.id, test, text)
            case ast.Constant(value=bool() as yes) if value_labels.answers(given) is not None:
                found = self.apply(test, self.truth(left), np.float64(yes))
            case ast.Constant() if dates.are_dates(given):
                raise InputError(
                    f"Column '{left.id}' holds dates. Compare it with one in quotes, such as "
                    f"'1995-01-01', or compare year({left.id})."
                )
            case ast.Name(id=name) if operands.is_text(columns.column(self._frame, name)):
                found = operands.texts_compared(given, test, self._frame[name])
            case _:
                found = self.apply(test, operands.numbers(self._frame, left.id), self.value(right))
        doubted = missing_codes.doubted(given)
        if doubted is not None:
            others = found[~doubted & ~np.isnan(found)]
            if not len(others):  # the doubt is about every value, as when labels are other numbers
                if not (isinstance(right, ast.Constant) and isinstance(right.value, str)):
                    self.as_numbers.add(left.id)
            elif given.dtype.kind != "O" and not np.isin(found[doubted], others).all():
                self.guarded.add(left.id)
            elif test not in (operator.eq, operator.ne):
                self.as_numbers.add(left.id)
        return found


def _library(*arrays: Any) -> Any:
    """JAX's functions if any array is JAX's, with no need to import it."""
    found = (x.__array_namespace__() for x in arrays if hasattr(x, "__array_namespace__"))
    return next((each for each in found if each is not np), np)
