"""The initial conditions: what the state in which someone is first seen says of what is unseen."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dpsjax.layout.probe import Probe
from dpsjax.layout.sample import Sample
from dpsjax.model.declaration import Model
from dpsjax.model.primitives import primitives_of
from dpsjax.runtime.precision import in_float64
from evaluation import columns
from evaluation.errors import InputError

FEWEST = 20  # people who start in a category, for it to have a coefficient of its own


def conditioned(model: Model, sample: Sample, weights: np.ndarray) -> tuple[Model, Sample]:
    """Where first states differ, type shares and hidden starts depend on them (Wooldridge 2005).

    They then depend on the covariates too: of two people who have got equally far, the one whom
    the covariates held back is likelier to be keen, and the more so the longer that has gone on.
    `weights` are by history. Neither the model nor the sample has such terms yet.
    """
    if not model.mixture:
        return model, sample
    first = first_states(model, sample)
    differing = [name for name, values in first.items() if np.ptp(values[weights > 0]) > 0]
    _refuse_unclear_start(model, first)
    if not differing:
        return model, sample
    values = first | dict(zip(model.covariates, sample.covariates[:, sample.profile], strict=True))
    terms = [x for name in differing for x in _terms(model, sample, name, first[name], weights)]
    terms += model.covariates
    if model.period in differing:
        terms += [f"{model.period}*{name}" for name in model.covariates]
    given = {term: np.asarray(model.term(term, values), dtype=float) for term in terms}

    types, of_types = model.types, []
    open_to_them = types.first_states and not {*types.shares} & {*model.variables}
    if types.count > 1 and open_to_them and len(model.states) > len(model.hidden):
        of_types = _independent(sample.share_terms, given, weights)
    of_hidden = _independent(np.ones((1, len(weights))), given, weights)
    share_terms = np.vstack([sample.share_terms, *(given[term] for term in of_types)])
    return model.with_first_states(of_types, of_hidden), replace(sample, share_terms=share_terms)


def common_start(model: Model, sample: Sample, frame: pd.DataFrame) -> dict[str, int] | None:
    """The period and state in which everyone was first seen, if there is one, and none declared."""
    if model.initial is not None or not model.mixture or model.period not in frame:
        return None
    first = first_states(model, sample)
    if model.stationary:
        if sample.elapsed is None:
            return None
        first[model.period] = columns.numbers(frame, model.period)[sample.first_row]
    if any(np.ptp(values) for values in first.values()):
        return None
    return {name: int(values[0]) for name, values in first.items()}


def first_states(model: Model, sample: Sample) -> dict[str, np.ndarray]:
    values = sample.values_at(model, 0, np.arange(len(sample.profile)))
    return {name: each for name, each in values.items() if name not in model.hidden}


def _terms(
    model: Model, sample: Sample, name: str, values: np.ndarray, weights: np.ndarray
) -> list[str]:
    levels, level = np.unique(values, return_inverse=True)
    if name == model.period or len(levels) < 3 or not _names_a_choice(model, sample, name):
        return [name]
    people = np.bincount(level, weights)
    common = (people >= FEWEST) & (np.arange(len(levels)) != people.argmax())
    return [f"{name}={each}" for each in levels[common]]


@in_float64
def _names_a_choice(model: Model, sample: Sample, name: str) -> bool:
    """As a brand or a place does, whose codes have no order: three choices each set it."""
    first = np.array(list(sample.values_at(model, 0, np.arange(len(sample.profile))).values()))
    probe = Probe(model, primitives_of(model), sample)
    arrivals = probe.unchecked_arrivals(np.unique(first, axis=1))
    following = probe.decoded(arrivals.clip(0))[list(model.states).index(name)]
    by_choice = np.split(following, np.cumsum(probe.branches)[:-1])
    return len({each.flat[0] for each in by_choice if np.ptp(each) == 0}) >= 3


def _independent(given: np.ndarray, terms: dict[str, np.ndarray], weights: np.ndarray) -> list[str]:
    """Those that say something which the given ones, and those before them, do not."""
    root = np.sqrt(weights)
    basis, found = np.linalg.qr((given * root).T)[0], []
    for name, values in terms.items():
        centred = (values - np.average(values, weights=weights)) * root
        rest = centred - basis @ (basis.T @ centred)
        if np.ptp(values[weights > 0]) and np.linalg.norm(
            rest
        ) > 10 * columns.COLLINEAR * np.linalg.norm(centred):
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
            found.append(name)
    return found


def _refuse_unclear_start(model: Model, first: dict[str, np.ndarray]) -> None:
    if model.initial is not None or model.stationary or not np.ptp(first[model.period]):
        return
    for name, hidden in model.hidden.items():
        if hidden.initial is not None and not callable(hidden.initial):
            raise InputError(
                f"People are first seen at different values of '{model.period}', and the `initial` "
                f"probabilities of '{name}' cannot hold at all of them. Say where everyone starts, "
                "with Model(initial=...); or leave them out, to be estimated for each first state."
            )
