"""Fits as versioned JSON. A file holds estimates and settings, never data or code."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import dpsjax
from dpsjax.files import refuse_newer
from dpsjax.model.declaration import Model
from dpsjax.model.frozen import frozen
from dpsjax.optimise.estimate import Estimate, Optimum
from dpsjax.optimise.inference import Uncertainty
from dpsjax.results.data import Columns
from dpsjax.results.first_stage import first_stage_in, of_parameters
from dpsjax.results.saved_first_stage import first_stage_content, with_saved_first_stage
from dpsjax.results.specification import AsDeclared, Specification
from evaluation.errors import InputError

FORMAT = 2
KIND = "dpsjax fit"

Parts = tuple[Specification, Model | None, Columns, Estimate]


def content_of(parts: Parts) -> dict[str, Any]:
    specification, model, columns, estimate = parts
    state = specification.state(model) if model else None
    uncertainty = estimate.uncertainty
    content = {
        "kind": KIND,
        "format": FORMAT,
        "dpsjax": dpsjax.__version__,
        "columns": columns._asdict(),
        "estimate": asdict(replace(estimate, uncertainty=of_parameters(uncertainty))),
        "specification": None if state is None else [type(specification).__name__, state],
    }
    if first_stage_in(uncertainty):
        content["first_stage"] = first_stage_content(uncertainty, model, state)
    return content


@contextmanager
def opened(path: Path) -> Iterator[dict[str, Any]]:
    try:
        content = json.loads(path.read_bytes())
        if content["kind"] != KIND:
            raise KeyError(KIND)
        refuse_newer(path, content["format"], FORMAT)
        yield content
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a saved fit, or is damaged ({error!r}).") from None


def parts_of(content: dict[str, Any], given: Any) -> Parts:
    """`given` is a model, a specification or its class. A file may name only those of dpsjax."""
    content = _from_format_1(content) if content["format"] == 1 else content
    estimate, (name, state) = _estimate(content["estimate"]), content["specification"] or ("", None)
    kind = getattr(dpsjax, name) if name in dpsjax.__all__ else given  # type: ignore[attr-defined]
    kind = kind if isinstance(kind, type) else type(kind)
    specification: Specification
    if not issubclass(kind, Specification):
        specification, model = AsDeclared(given), given
    elif state is None:
        raise InputError(f"{kind.__name__} saved no `state`, so give its Model to Fit.load.")
    else:
        specification, model = kind.from_state(state)
    names = list(estimate.optima[0].params)
    model = model and model.for_parameters(names)
    if model is not None and model.parameter_names != names:
        raise InputError(f"The fit is of another model, whose parameters are {', '.join(names)}.")
    model = model and frozen(model)
    if saved := content.get("first_stage"):
        state = state if issubclass(kind, Specification) else None
        uncertainty = with_saved_first_stage(
            estimate.uncertainty, saved, specification, model, state
        )
        estimate = replace(estimate, uncertainty=uncertainty)
    return specification, model, Columns(**content["columns"]), estimate


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """It could save one specification, with one quantity."""
    saved, estimate = content.get("schooling"), dict(content["estimate"])
    for key in "optima", "other_priors":
        estimate[key] = [dict(each) for each in estimate[key]]
        for each in estimate[key]:
            effect = each.pop("mean_effect")
            each["quantities"] = {"mean_effect": effect} if saved else {}
    estimate["quantity_errors"] = {"mean_effect": saved["mean_effect_std_error"]} if saved else {}
    return content | {"estimate": estimate, "specification": saved and ["SchoolingModel", saved]}


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _optimum(saved: dict[str, Any]) -> Optimum:
    quantities = {name: _or_nan(value) for name, value in saved["quantities"].items()}
    return replace(Optimum(**saved), loglik=_or_nan(saved["loglik"]), quantities=quantities)


def _estimate(saved: dict[str, Any]) -> Estimate:
    covariance = np.array(saved["uncertainty"]["covariance"], dtype=float)
    flat = np.array(saved["uncertainty"]["flat"], dtype=float).reshape(-1, len(covariance))
    return replace(
        Estimate(**saved),
        optima=list(map(_optimum, saved["optima"])),
        other_priors=list(map(_optimum, saved["other_priors"])),
        uncertainty=Uncertainty(covariance, flat),
        gain_left=math.inf if saved["gain_left"] is None else saved["gain_left"],
    )
