"""Estimates dynamic structural models in seconds, and says whether to trust them."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0.dev0"

if TYPE_CHECKING:
    from dpsjax.engine.model import Model, Parameter, Types
    from dpsjax.fit import Fit
    from dpsjax.prediction import simulate
    from dpsjax.problem import Problem
    from dpsjax.schooling.fit import SchoolingFit
    from dpsjax.schooling.model import SchoolingModel
    from dpsjax.studies.load import load_problem
    from evaluation.errors import InputError

# Imported on first use, so that `dpsjax --help` does not wait for JAX.
_HOMES = {
    "Fit": "dpsjax.fit",
    "InputError": "evaluation.errors",
    "Model": "dpsjax.engine.model",
    "Parameter": "dpsjax.engine.model",
    "Problem": "dpsjax.problem",
    "SchoolingFit": "dpsjax.schooling.fit",
    "SchoolingModel": "dpsjax.schooling.model",
    "Types": "dpsjax.engine.model",
    "load_problem": "dpsjax.studies.load",
    "simulate": "dpsjax.prediction",
}
__all__ = [
    "Fit",
    "InputError",
    "Model",
    "Parameter",
    "Problem",
    "SchoolingFit",
    "SchoolingModel",
    "Types",
    "load_problem",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpsjax' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
