"""A one-period model that is a static logit, and the textbook estimator of it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from dpsjax import Model, Parameter

OPTIMIZERS = ["newton", *(pytest.param(x, marks=pytest.mark.slow) for x in ("optax", "jaxopt"))]


def utility(s, p):
    return {"no": 0.0, "yes": p["a"] + p["b"] * s.x + p["c"] * s.z}


def model(**changes):
    declaration = {
        "periods": range(1),
        "states": {},
        "choices": ["no", "yes"],
        "covariates": ["x", "z"],
        "utility": utility,
        "discount": 0.9,
        "parameters": {name: Parameter() for name in "abc"},
    }
    return Model(**declaration | changes)


def people(count=600):
    generator = np.random.default_rng(0)
    group = generator.integers(30, size=count)
    x, z = generator.integers(-2, 3, count) * 1.0, generator.integers(2, size=count) * 1.0
    index = 0.3 + 0.8 * x - 0.5 * z + generator.normal(size=30)[group]
    return pd.DataFrame(
        {
            "period": 0,
            "x": x,
            "z": z,
            "y": (generator.random(count) < expit(index)).astype(int),
            "group": group,
            "weight": generator.integers(1, 5, count),
        }
    )


def textbook(frame, weights=None):
    """Coefficients, information, and each row's weighted score."""
    design = np.column_stack([np.ones(len(frame)), frame["x"], frame["z"]])
    weights = np.ones(len(frame)) if weights is None else np.asarray(weights)
    peer = LogisticRegression(C=1e300, fit_intercept=False, solver="newton-cholesky", tol=1e-13)
    coefficients = peer.fit(design, frame["y"], sample_weight=weights).coef_[0]
    chance = expit(design @ coefficients)
    information = (design.T * weights * chance * (1 - chance)) @ design
    return coefficients, information, design * (weights * (frame["y"].to_numpy() - chance))[:, None]


def sandwich(information, meat):
    return np.sqrt(np.diag(np.linalg.solve(information, np.linalg.solve(information, meat).T)))
