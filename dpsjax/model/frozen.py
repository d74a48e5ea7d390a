"""A model that later edits of its tables, or of globals that it reads, cannot change."""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NoReturn

import jax
import numpy as np

from dpsjax.model.declaration import Model
from dpsjax.model.named import PARAMETER, SITUATION, TABLE
from dpsjax.model.programs import identity_of
from dpsjax.model.recorded import Recorded, Signature, recorded
from dpsjax.runtime.precision import checked_tables
from evaluation.errors import InputError


class _ReadOnly(dict):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "The model of a fit, a solution or a Problem cannot be edited. Pass `tables=` to the "
            "method that you call, or make another model with dataclasses.replace."
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = _refuse
    setdefault = update = _refuse

    def __reduce__(self) -> tuple:
        """A copy may be edited."""
        return dict, (dict(self),)


def frozen(model: Model) -> Model:
    """A copy, in which every function of `(s, p)` is recorded, in whichever field it lies.

    Those that were recorded before stay as they are, and cost nothing. So a model that is made from
    this one with `dataclasses.replace` keeps them too.
    """
    tables = checked_tables(model.tables)
    for table in tables.values():
        table.flags.writeable = False
    signature, found = _signature(model, tables), copy.copy(model)
    others = _copied(_all_but_tables(model), lambda function: recorded(function, signature))
    vars(found).update(others, tables=_ReadOnly(tables))
    return found


def key_of(model: Model) -> Hashable:
    """Of a frozen model: equal for two that have the same `Primitives`."""
    timing = [x if isinstance(x, str) else None for x in (model.discount, model.shock_scale)]
    parameters = [(name, each.by_type) for name, each in model.parameters.items()]
    names = model.variables, model.choices, model.covariates, parameters, model.outcomes
    functions: list[Hashable] = []

    def note(function: Recorded) -> None:
        functions.append((function.digest, identity_of(function.program).callbacks))

    _copied(_all_but_tables(model), note)
    return (
        *map(tuple, (*names, timing, functions, _signature(model, model.tables).items())),
        *(model.moves is None, model.terminal is None, model.shock_scale == 1),
        *(model.stationary, model.types.count),
        *((name, *each.key) for name, each in model.hidden.items()),
    )


def refuse_changed(model: Model, again: Model) -> None:
    """Both are frozen, and were declared by one specification from the same rows."""
    timing = [(x.discount, x.shock_scale) for x in (model, again)]
    if (key_of(model), timing[0]) != (key_of(again), timing[1]) or not all(
        np.allclose(x, again.tables[name], rtol=1e-9, atol=0, equal_nan=True)
        for name, x in model.tables.items()
    ):
        raise InputError(
            "From the same rows, the specification now declares another model than the one that "
            "was fitted. Has a global or a table that it reads changed since the Problem was made?"
        )


def _all_but_tables(model: Model) -> dict[str, Any]:
    return {x.name: getattr(model, x.name) for x in dataclasses.fields(Model) if x.name != "tables"}


def _signature(model: Model, tables: Mapping[str, np.ndarray]) -> Signature:
    whole, real = (jax.ShapeDtypeStruct((), dtype) for dtype in (np.int64, np.float64))
    return {
        **{(SITUATION, name): whole for name in model.variables},
        **{(SITUATION, name): real for name in model.covariates},
        **{(PARAMETER, name): real for name in model.parameters},
        **{(TABLE, name): jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in tables.items()},
    }


def _copied(part: Any, of_function: Callable[[Any], Any]) -> Any:
    if isinstance(part, str | int | float | range | None):
        return part
    if callable(part):
        return of_function(part)
    if isinstance(part, Mapping):
        return _ReadOnly({key: _copied(value, of_function) for key, value in part.items()})
    if type(part) in (list, tuple):
        return type(part)(_copied(each, of_function) for each in part)
    if dataclasses.is_dataclass(part):
        found = copy.copy(part)
        vars(found).update(_copied(vars(part), of_function))
        return found
    return copy.deepcopy(part)
