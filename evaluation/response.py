"""Each row's chance of having an outcome, so that those who have one can stand for the rest."""

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from evaluation import columns

SMALLEST_GROUP = 30  # an intercept for fewer rows would mostly fit their own luck
SLOPE_PRECISION, GROUP_PRECISION = 0.1, 1.0  # of weak normal priors, which keep the fit finite
MOST_STEPS_A_TERM, ROWS_A_STEP = 16, 5  # the latter among the fewer of the lost and the observed
LEAST_CHANCE, MOST_STEPS = 0.02, 50


def chance_observed(
    observed: np.ndarray, terms: np.ndarray, group: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """From a logit on `terms` and on steps in them, with an intercept for each large group."""
    if observed.all():
        return np.ones(len(observed))
    weight, terms = weight / weight.mean(), _with_steps(terms, observed)
    shares, terms = weight / weight.sum(), terms - terms[0]  # a constant column becomes zeros
    standard = columns.orthonormal(terms - shares @ terms, shares)
    dense = np.column_stack([np.ones(len(observed)), standard])
    large = np.bincount(group)[group] >= SMALLEST_GROUP
    members = sparse.csr_array((large * 1.0, (group, np.arange(len(group)))))
    precision = np.r_[0, np.full(standard.shape[1], SLOPE_PRECISION)]

    def index(slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        return dense @ slopes + intercepts @ members

    def objective(slopes: np.ndarray, intercepts: np.ndarray) -> float:
        fit = weight @ log_expit((2 * observed - 1) * index(slopes, intercepts))
        return fit - (precision @ slopes**2 + GROUP_PRECISION * intercepts @ intercepts) / 2

    slopes, intercepts = np.zeros(dense.shape[1]), np.zeros(members.shape[0])
    for _ in range(MOST_STEPS):
        # Newton's step, with the intercepts' diagonal block eliminated.
        chance = expit(index(slopes, intercepts))
        score, curvature = weight * (observed - chance), weight * chance * (1 - chance)
        own, across = members @ curvature + GROUP_PRECISION, members @ (dense * curvature[:, None])
        pull = (members @ score - GROUP_PRECISION * intercepts) / own
        step = np.linalg.solve(
            (dense.T * curvature) @ dense + np.diag(precision) - (across.T / own) @ across,
            score @ dense - precision * slopes - pull @ across,
        )
        shift, before = pull - across @ step / own, objective(slopes, intercepts)
        while objective(slopes + step, intercepts + shift) < before - 1e-9 * abs(before):
            step, shift = step / 2, shift / 2
        slopes, intercepts = slopes + step, intercepts + shift
        if max(np.abs(step).max(), np.abs(shift).max()) < 1e-7:
            break
    return np.maximum(expit(index(slopes, intercepts)), LEAST_CHANCE)


def _with_steps(terms: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """People seldom drop out along a straight line: it may be only the oldest, or the richest."""
    distinct = [np.unique(values) for values in terms.T]
    graded = [at for at, values in enumerate(distinct) if len(values) > 2]
    room = min(observed.sum(), (~observed).sum()) // ROWS_A_STEP // max(len(graded), 1)
    count, steps = min(room, MOST_STEPS_A_TERM), []
    for at in graded:
        cuts = distinct[at][:-1]
        if len(cuts) > count:
            shares = np.arange(1, count + 1) / (count + 1)
            cuts = np.unique(np.quantile(terms[:, at], shares, method="lower"))
        steps.append(terms[:, [at]] > cuts)
    return np.column_stack([terms, *steps])
