"""Joins a model to its rows, with the defaults that depend on what those show."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from dpsjax.layout.first_states import common_start, conditioned, first_states
from dpsjax.layout.people import People, read_people
from dpsjax.layout.sample import Sample, type_shares
from dpsjax.layout.steps import LEFT_OUT
from dpsjax.model.declaration import Model
from dpsjax.model.primitives import PARAMETERS, primitives_of, refuse_unused
from dpsjax.optimise.estimate import Estimate
from dpsjax.results.data import Columns
from dpsjax.solver.likelihood import Likelihood
from dpsjax.solver.misfits import refuse_misfits
from evaluation import columns
from evaluation.collinearity import refuse_collinear
from evaluation.errors import InputError

TELLING = 3.3  # standard errors, which chance gives once in a thousand


def joined(
    model: Model, frame: pd.DataFrame, named: Columns, moves: str | None
) -> tuple[Columns, Likelihood, People]:
    if named.choice in (*model.variables, *model.covariates, *model.types.shares):
        raise InputError(f"Column '{named.choice}' is the choice, so it cannot also explain it.")
    if moves not in ("check", "score", "ignore", None):
        raise InputError(f'moves is "check", "score" or "ignore", not {moves!r}.')
    model = model.with_first_states((), ())
    estimated = any(kind in PARAMETERS for kind, _ in primitives_of(model).read_by_transitions)
    named = named._replace(moves=moves or ("score" if estimated else "check"))
    sample = named.sample(model, frame)
    if moves == "score" and sample.elapsed is None:
        raise InputError(
            f"No person has rows in consecutive values of '{model.period}', so there is no move "
            "to score. Name the column of each `person`."
        )
    _refuse_other_starts(model, frame, sample)
    people = read_people(sample, frame, named.weights, named.frequency, named.cluster)
    terms = sample.share_terms[1:, people.history_weights > 0]
    refuse_collinear(dict(zip(model.types.terms[1:], terms, strict=True)), "the type shares")
    model, sample = conditioned(model, sample, people.history_weights)
    likelihood = Likelihood(model, sample, named.moves == "score")
    refuse_unused(model, likelihood.primitives)
    refuse_misfits(likelihood, frame)
    named = named._replace(first_state=common_start(model, sample, frame))
    return named, likelihood, replace(people, sample=sample)


def about_the_panel(likelihood: Likelihood, people: People, found: Estimate) -> list[str]:
    """Warnings."""
    said = []
    if count := np.sum(likelihood.sample.step_of_row == LEFT_OUT):
        said.append(
            f"{count:,} rows were left out: a state is missing in them, and no earlier row shows "
            "where the person was. With Model(initial=...) they would be used."
        )
    if names := _ignored_first_states(likelihood, people, found):
        said.append(
            f"People's first {', '.join(names)} tells their types apart, and the type shares leave "
            "that out, so the estimates are biased. Add it to them, or give Model(initial=...)."
        )
    return said


def _ignored_first_states(likelihood: Likelihood, people: People, found: Estimate) -> list[str]:
    """A score test, for shares that the user chose."""
    model, sample, weights = likelihood.model, likelihood.sample, people.history_weights
    if model.types.count == 1 or model.types.added or len(sample.choice) == 1:
        return []
    first = first_states(model, sample)
    left_out = {x: y for x, y in first.items() if x not in model.types.shares and np.ptp(y)}
    if not left_out:
        return []
    theta, names = np.array(list(found.optima[0].params.values())), []
    surprise = softmax(likelihood.log_joint(theta), axis=1) - type_shares(model, sample, theta)
    free = np.eye(len(theta))[[name not in found.flags for name in model.parameter_names]]
    own = np.nan_to_num(likelihood.scores(theta, free)) if len(free) else surprise[:, :0]
    root = np.sqrt(weights)[:, None]
    for name, values in left_out.items():
        scores = np.where(root > 0, surprise * (values - values.mean())[:, None], 0)
        rest = scores - own @ np.linalg.lstsq(own * root, scores * root)[0]
        errors = np.sqrt(np.diag(people.score_variance(rest)))
        if (np.abs(weights @ rest) > TELLING * errors + 1e-6).any():
            names.append(name)
    return names


def _refuse_other_starts(model: Model, frame: pd.DataFrame, sample: Sample) -> None:
    """A first row that needed no step before it is at the start, or earlier."""
    if model.initial is None:
        return
    first = first_states(model, sample)
    for name, value in model.initial.items():
        if name in first and not isinstance(value, str):
            columns.refuse_rows(
                frame,
                (first[name] != value)[sample.history_of_row] & (sample.step_of_row == 0),
                f"The model's `initial` has {name} = {value}, but a person starts elsewhere",
                "Give the name of a column that holds each person's, or leave `initial` out.",
            )
