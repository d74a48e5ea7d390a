"""A first stage's variants in a saved fit. They tell its covariance, and nothing of any row."""

from dataclasses import replace
from typing import Any

import numpy as np

from dpsjax.model.declaration import Model
from dpsjax.model.frozen import frozen
from dpsjax.optimise.inference import Uncertainty
from dpsjax.results.first_stage import FirstStage, TwoStepUncertainty, Variant
from dpsjax.results.specification import Specification

State = dict[str, Any]


def first_stage_content(uncertainty: Any, model: Model | None, state: State | None) -> State:
    """Changes of tables need only the model to open them. The rest needs a `state`."""
    stage: FirstStage = uncertainty.first_stage
    content: State = {
        "step": stage.step,
        "columns": stage.columns,
        "in_functions": stage.in_functions,
        "with_parameters": uncertainty.with_first_stage,
    }
    if model and stage.variants and not (stage.columns or stage.in_functions):
        content["tables"] = [_shifts(each.model, model) for each in stage.variants]
    elif stage.variants and state is not None:
        content["states"] = [_changes(x.state(own), state) for x, own in stage.variants]
    return content


def with_saved_first_stage(
    uncertainty: Uncertainty,
    content: State,
    specification: Specification,
    model: Model | None,
    state: State | None,
) -> TwoStepUncertainty:
    variants = None
    if model and "tables" in content:
        variants = [Variant(specification, _shifted(model, each)) for each in content["tables"]]
    elif state is not None and "states" in content:
        made = (specification.from_state(_changed(state, x)) for x in content["states"])
        names = model.parameter_names if model else ()
        variants = [Variant(each, frozen(own.for_parameters(names))) for each, own in made]
    stage = FirstStage(variants, content["step"], content["columns"], content["in_functions"])
    cross = np.array(content["with_parameters"], dtype=float)
    return TwoStepUncertainty(
        uncertainty.covariance, uncertainty.flat, first_stage=stage, with_first_stage=cross
    )


def _shifts(new: Model, old: Model) -> State:
    """Differences, since JSON has no infinity, which a table may hold."""
    pairs = {x: (np.asarray(new.tables[x]), np.asarray(table)) for x, table in old.tables.items()}
    return {
        name: np.subtract(*pair, out=np.zeros(pair[0].shape), where=pair[0] != pair[1], dtype=float)
        for name, pair in pairs.items()
        if not np.array_equal(*pair, equal_nan=True)
    }


def _shifted(model: Model, shifts: State) -> Model:
    changed = {
        name: np.asarray(model.tables[name]) + np.array(x, float) for name, x in shifts.items()
    }
    return frozen(replace(model, tables={**model.tables, **changed}))


def _changes(new: Any, old: Any) -> Any:
    """Most of a state is settings, which need not be written again for each variant."""
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    return {
        key: _changes(value, old.get(key))
        for key, value in new.items()
        if key not in old or not _equal(value, old[key])
    }


def _equal(new: Any, old: Any) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        return new.keys() == old.keys() and all(_equal(x, old[key]) for key, x in new.items())
    if isinstance(new, list | tuple) and isinstance(old, list | tuple):
        return len(new) == len(old) and all(map(_equal, new, old))
    return new == old if type(new) is type(old) is float else np.array_equal(new, old)


def _changed(old: Any, changes: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(changes, dict)):
        return changes
    return old | {key: _changed(old.get(key), value) for key, value in changes.items()}
