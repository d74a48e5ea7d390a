"""Evidence on the number of types."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.estimators.problem import Problem
from dpsjax.resampling.refitting import Refitter
from dpsjax.runtime.blas import one_blas_thread
from dpsjax.runtime.streams import stream
from dpsjax.runtime.threads import parallel_map
from evaluation import InputError


@one_blas_thread()
def choose_types(
    problem: Problem, counts: Sequence[int] = (1, 2, 3, 4), *, folds: int = 5, **settings: Any
) -> pd.DataFrame:
    """For each number of types: the fit's information criteria, and its held-out log-likelihood.

    Folds are of clusters. Each starts from the whole sample's maximum. Keywords go to `fit`.
    """
    found = {}
    for count in counts:
        other = problem.with_model(problem.specification.with_types(count))
        fit = other.fit(**{"first_stage_errors": False, **settings})
        free = fit.estimate.free_parameters or 0
        found[count] = {
            "loglik": fit.loglik,
            "parameters": free,
            "aic": 2 * free - 2 * fit.loglik,
            "bic": free * math.log(fit.estimate.people) - 2 * fit.loglik,
            "held_out_loglik": _held_out(Refitter(other, fit), folds) if fit.converged else np.nan,
            "converged": fit.converged,
        }
    return pd.DataFrame.from_dict(found, "index").rename_axis("types")


def _held_out(refitter: Refitter, folds: int) -> float:
    if not 2 <= folds <= refitter.unit.max() + 1:
        raise InputError("There must be at least two folds, and no more than people or clusters.")
    fold = stream(0, "folds").permutation(refitter.unit.max() + 1)[refitter.unit] % folds

    def of_fold(number: int) -> float:
        fit, _, likelihood, _ = refitter(refitter.people.copies * (fold != number))
        held = likelihood.sample.per_history(refitter.people.weights * (fold == number))
        return likelihood.weighted(held).loglik(fit.theta)

    return sum(parallel_map(of_fold, range(folds)))
