"""An unfitted scikit-learn estimator as JSON, from which nothing but arithmetic can be built.

A recipe may come from a stranger, so it is read as a list of what is allowed. A setting that a
later scikit-learn adds can name no file, since it can hold no text.
"""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import all_estimators

from evaluation import InputError
from evaluation.errors import suggestion

# These change no result, but use files, start processes or print.
DROPPED = {"memory", "n_jobs", "pre_dispatch", "verbose"}
# Settings whose text picks one of scikit-learn's own options, or names a step or a column.
CHOICES = {
    *("activation", "algorithm", "bandwidth", "categorical_features", "categories", "criterion"),
    *("direction", "drop", "eigen_solver", "encode", "estimators", "extrapolation"),
    *("feature_names_out", "features", "gamma", "gcv_mode", "handle_unknown", "init"),
    *("interaction_cst", "kernel", "knots", "learning_rate", "link", "linkage", "loss"),
    *("max_features", "method", "metric", "min_resources", "mode", "n_components", "norm"),
    *("optimizer", "order", "out_of_bounds", "output_distribution", "penalty", "quantile_method"),
    *("refit", "scoring", "selection", "solver", "splitter", "steps", "strategy", "svd_solver"),
    *("target_type", "threshold", "transformer_list", "transformers", "weights", "error_score"),
}
WORDS = {"all", "auto", "deprecated", "drop", "passthrough", "warn"}  # allowed in any setting
# Other tables of options are passed on to solvers, some of which write files.
TABLES = {
    *("kernel_params", "metric_params", "monotonic_cst"),
    *("param_distributions", "param_grid", "transformer_weights"),
}


@functools.cache
def _estimators(kind: str | None = None) -> dict[str, type]:
    return dict(all_estimators(kind))


def named_estimator(name: str, options: Mapping[str, Any], kind: str | None = "regressor") -> Any:
    """Only scikit-learn's own are found, so that a name in a file cannot run other code."""
    try:
        return _named(name, kind)(**options)
    except TypeError as error:
        raise InputError(f"{error}.") from None


def _named(name: str, kind: str | None) -> type:
    known = _estimators(kind)
    if name not in known:
        raise InputError(
            f"scikit-learn has no {kind or 'estimator'} '{name}'. {suggestion(name, known)}"
        )
    return known[name]


def recipe_of(estimator: Any) -> dict[str, Any] | None:
    """None if it holds code, or a setting that `built` would refuse."""
    try:
        recipe = _recipe(estimator)
        built(recipe)
    except InputError:
        return None
    return recipe


def _recipe(value: Any) -> dict[str, Any]:
    if (name := type(value).__name__, type(value)) in _estimators().items():
        return {"estimator": [name, _recipe(value.get_params(deep=False))]}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _recipe(each) for key, each in _kept(value).items()}}
    if isinstance(value, list | tuple):
        return {"tuple" if isinstance(value, tuple) else "list": list(map(_recipe, value))}
    if isinstance(value, np.ndarray):
        return {"array": value}
    if isinstance(value, float):
        return {"float": repr(float(value))}  # JSON has no NaN or infinity
    if value is None or isinstance(value, str | int | np.integer):
        return {"plain": value}
    raise InputError(f"A {name} cannot be frozen.")


def built(recipe: Mapping[str, Any], setting: str = "") -> Any:
    """`setting` is the name of the setting whose value this is, or is part of."""
    match next(iter(recipe.items())):
        case "estimator", (name, {"dict": options}):
            return _estimator(name, options)
        case "dict", entries if setting in TABLES:
            return {key: built(each, _setting(key)) for key, each in _kept(entries).items()}
        case "list", items:
            return [built(each, setting) for each in items]
        case "tuple", items:
            return tuple(built(each, setting) for each in items)
        case "float", text:
            return float(text)
        case "array", np.ndarray() as array if array.dtype.kind in "biuf":
            return array
        case "plain", str() as text if setting in CHOICES or text in WORDS:
            return text
        case "plain", None | int() | np.integer() as value:
            return value
    raise InputError(f"The regressor's setting '{setting}' could name a file or code.")


def _estimator(name: str, options: Mapping[str, Any]) -> Any:
    """A setting that this scikit-learn lacks is left out; the refit's check says if it mattered."""
    kind = _named(name, None)
    known = inspect.signature(kind).parameters
    return kind(
        **{
            key: built(each, key)
            for key, each in _kept(options).items()
            if key in known and not _is_default(each.get("plain"), known[key].default)
        }
    )


def _is_default(value: Any, default: Any) -> bool:
    return isinstance(value, str) and isinstance(default, str) and value == default


def _kept(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in options.items() if _setting(key) not in DROPPED}


def _setting(key: str) -> str:
    """A search's grid reaches an inner estimator's setting as `step__setting`."""
    return key.rpartition("__")[2]
