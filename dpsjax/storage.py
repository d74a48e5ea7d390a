"""Fits as versioned JSON. A file holds estimates and settings, never data or code."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from dpsjax import __version__
from dpsjax.engine.model import Model, Parameter
from dpsjax.estimation.estimate import Estimate, Optimum
from dpsjax.estimation.inference import Uncertainty
from dpsjax.files import refuse_newer, strict_json
from dpsjax.fit import Columns, Fit
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.schooling.model import SchoolingModel
from evaluation.errors import InputError

FORMAT = 1
KIND = "dpsjax fit"


def as_json(fit: Fit) -> str:
    return strict_json(content_of(fit))


def content_of(fit: Fit) -> dict[str, Any]:
    content: dict[str, Any] = {
        "kind": KIND,
        "format": FORMAT,
        "dpsjax": __version__,
        "columns": fit.columns._asdict(),
        "estimate": asdict(fit.estimate),
    }
    if isinstance(fit, SchoolingFit):
        content["schooling"] = {
            "settings": fit.schooling.settings.model_dump(mode="json"),
            "parameters": {name: asdict(each) for name, each in fit.model.parameters.items()},
            "tables": dict(fit.model.tables),
            "mean_effect": fit.mean_effect,
            "mean_effect_std_error": fit.mean_effect_std_error,
        }
    return content


def load(path: Path, model: Model | None) -> Fit:
    try:
        content = json.loads(path.read_bytes())
        if content["kind"] != KIND:
            raise KeyError(KIND)
        refuse_newer(path, content["format"], FORMAT)
        return from_content(content, model)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a saved fit, or is damaged ({error!r}).") from None


def from_content(content: dict[str, Any], model: Model | None) -> Fit:
    columns, estimate = Columns(**content["columns"]), _estimate(content["estimate"])
    saved = content.get("schooling")
    if saved:
        schooling = SchoolingModel(**saved["settings"])
        parameters = {name: _parameter(each) for name, each in saved["parameters"].items()}
        tables = {name: np.array(table) for name, table in saved["tables"].items()}
        model = schooling.with_inputs(parameters, tables)
    names = list(estimate.optima[0].params)
    if model is not None and model.parameter_names != names:
        raise InputError(f"The fit is of another model, whose parameters are {', '.join(names)}.")
    if not saved:
        return Fit(model, columns, estimate, None)
    effect = saved["mean_effect"], saved["mean_effect_std_error"]
    return SchoolingFit(model, columns, estimate, None, schooling, *effect)


def _parameter(saved: dict[str, Any]) -> Parameter:
    return Parameter(**{key: value for key, value in saved.items() if value is not None})


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _estimate(saved: dict[str, Any]) -> Estimate:
    covariance = np.array(saved["uncertainty"]["covariance"], dtype=float)
    flat = np.array(saved["uncertainty"]["flat"], dtype=float).reshape(-1, len(covariance))
    return replace(
        Estimate(**saved),
        optima=[Optimum(**each | {"loglik": _or_nan(each["loglik"])}) for each in saved["optima"]],
        other_priors=[Optimum(**each) for each in saved["other_priors"]],
        uncertainty=Uncertainty(covariance, flat),
        gain_left=math.inf if saved["gain_left"] is None else saved["gain_left"],
    )
