"""What the schooling model takes from a sample: its tables, and each parameter's natural scale."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from dpsjax import Parameter
from dpsjax.runtime.streams import stream
from dpsjax.schooling.settings import SchoolingSettings
from dpsjax.schooling.structure import Structure
from evaluation import columns
from evaluation.collinearity import refuse_collinear
from evaluation.errors import refuse_repeats


def tables(c: SchoolingSettings, rates: Any) -> dict[str, np.ndarray]:
    return {
        "grant": c.grant.table(c.ages, c.last_grade),
        "entitled": np.array([0.0, 1.0]),  # by arm; a counterfactual gives the grant to all or none
        "pass_rate": np.asarray(rates),
        "wage_age_slope": np.asarray(c.wage.age_slope),
    }


def checked_columns(model: Structure, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    c = model.settings
    rows = {name: columns.numbers(frame, name) for name in model.covariates}
    rows[c.age] = columns.positions(frame, c.age, c.ages) + c.first_age
    rows[c.grade] = columns.positions(frame, c.grade, c.grades)
    for name in filter(None, (c.male, c.treatment)):
        columns.binary(frame, name)
    if not c.wage.from_roster:
        c.offers(frame)  # refuses a wage that is no logarithm
    return rows


def linear_terms(model: Structure, rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    with np.errstate(all="ignore"):
        terms = model.terms(rows)
    refuse_repeats("terms", [name for name, _ in terms])
    shape = rows[model.settings.age].shape
    return {name: np.broadcast_to(values, shape).astype(float) for name, values in terms}


def offers(c: SchoolingSettings, rows: dict[str, np.ndarray]) -> np.ndarray:
    return np.exp(rows[c.wage.log_level] + c.wage.age_slope * rows[c.age])


def parameters(model: Structure, frame: pd.DataFrame, weights: np.ndarray) -> dict[str, Parameter]:
    """Scales are one unit of utility for a standard deviation of the term, so units cancel."""
    c = model.settings
    rows = checked_columns(model, frame)
    terms = linear_terms(model, rows)
    for name, values in terms.items():
        fault = f"The term '{name}' is not a finite number"
        columns.refuse_rows(frame, ~np.isfinite(values), fault, "Does it divide by zero?")

    def scale(values: np.ndarray) -> float:
        if np.ptp(values[weights > 0]) == 0:
            return 1 / (abs(values[weights > 0][0]) or 1)
        return float(np.cov(values, aweights=weights, bias=True) ** -0.5)

    money = scale(offers(c, rows))
    treated = rows[c.treatment] * weights > 0 if c.treatment else np.zeros(len(frame), dtype=bool)
    by_sex = c.grant.table(c.ages, c.last_grade).sum(axis=(1, 2))
    anyone_paid = by_sex[rows[c.male][treated].astype(int)].any()
    means = {name: float(np.average(x, weights=weights)) for name, x in terms.items()}
    means["wage"] = -float(np.average(offers(c, rows), weights=weights))
    scales = {name: scale(values) for name, values in terms.items()}
    return _declared(c, scales, money, means, bool(anyone_paid))


def first_states(
    c: SchoolingSettings, frame: pd.DataFrame, weights: np.ndarray, person: str | None
) -> tuple[str, ...]:
    """Age and grade, each if it tells the children apart further.

    Who has reached a grade by an age depends on their type, so the shares must depend on both.
    """
    first, found = weights > 0, dict[str, np.ndarray]()
    if person:
        age = pd.Series(columns.numbers(frame, c.age))
        first &= (
            age == age.groupby(columns.group_codes(frame, person)).transform("min")
        ).to_numpy()
    for name in c.age, c.grade:
        values = columns.numbers(frame, name)[first]
        terms = np.column_stack([np.ones(len(values)), *found.values(), values])
        if np.linalg.matrix_rank(terms) == terms.shape[1]:
            found[name] = values
    return tuple(found)


def unscaled(model: Structure) -> dict[str, Parameter]:
    """For a model that is only solved."""
    c = model.settings
    terms = linear_terms(model, dict.fromkeys([c.age, c.grade, *model.covariates], np.ones(1)))
    return _declared(c, dict.fromkeys(terms, 1.0), 1.0, {}, True)


def refuse_collinear_terms(model: Structure, frame: pd.DataFrame, fixed: Collection[str]) -> None:
    anywhere = _terms_in_any_state(model, checked_columns(model, frame))
    free = {name: values for name, values in anywhere.items() if name not in fixed}
    refuse_collinear(free, "the utility of school")


def _declared(
    c: SchoolingSettings,
    scales: dict[str, float],
    money: float,
    means: dict[str, float],
    anyone_paid: bool,
) -> dict[str, Parameter]:
    slope = 2.4 / c.last_grade  # the terminal value then rises over all grades
    built_in = {
        "wage": Parameter(0.1 * money, scale=money),
        "grant_ratio": Parameter(1, scale=2, prior_mean=1, fixed=not anyone_paid),
        "type": Parameter(
            np.linspace(0, 3, c.types).tolist(), scale=4, term_means=means, by_type=True
        ),
    }
    terminal = {
        "terminal[scale]": Parameter(5, lower=0, scale=8),
        "terminal[slope]": Parameter(slope, lower=0, scale=slope, prior_mean=slope),
        "terminal[secondary]": Parameter(0, scale=2),
    }
    refuse_repeats("parameters", [*built_in, *scales, *terminal])
    return built_in | {name: Parameter(scale=x) for name, x in scales.items()} | terminal


def _terms_in_any_state(model: Structure, rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Terms that coincide only in the observed states can still differ in the children's future.

    So each child is also put in another state, and every state gets some child.
    """
    c = model.settings
    children, states = len(rows[c.age]), len(c.ages) * len(c.grades)
    turn = np.arange(max(children, 20 * states))
    moved = {name: values[turn % children] for name, values in rows.items()}
    state = stream(0, "any state").permutation(turn) % states
    moved[c.age], moved[c.grade] = c.first_age + state // len(c.grades), state % len(c.grades)
    terms = linear_terms(model, {name: np.r_[rows[name], moved[name]] for name in rows})
    return {name: np.where(np.isfinite(values), values, 0) for name, values in terms.items()}
