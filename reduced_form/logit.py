"""A static logit, the yardstick for a dynamic model's fit."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit, log_expit

from evaluation import columns

MOST_STEPS, SMALLEST_GAIN = 100, 1e-8


def logit_loglik(
    terms: Float[np.ndarray, "term row"], outcome: np.ndarray, weights: np.ndarray
) -> tuple[float, int]:
    """The highest log-likelihood with a constant and these terms; the number of coefficients.

    Only the value is wanted, so collinear terms and perfect prediction are ordinary cases.
    """
    code, example = columns.distinct_rows([outcome, *terms], len(outcome))
    weight, sign = np.bincount(code, weights), 2 * outcome[example] - 1
    design = np.column_stack([np.ones(len(example)), terms[:, example].T])
    design /= np.where(design.any(axis=0), np.abs(design).max(axis=0), 1)
    basis, sizes, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, sizes > 1e-10 * sizes[0]] * sign[:, None]

    margin = np.zeros(len(example))
    loglik = np.sum(weight * log_expit(margin))
    for _ in range(MOST_STEPS):
        miss = expit(-margin)
        information = (basis.T * weight * miss * (1 - miss)) @ basis
        step = basis @ np.linalg.lstsq(information, basis.T @ (weight * miss))[0]
        while (higher := np.sum(weight * log_expit(margin + step))) < loglik:
            step /= 2
        margin, gain, loglik = margin + step, higher - loglik, higher
        if gain < SMALLEST_GAIN:
            break
    return float(loglik), basis.shape[1]
