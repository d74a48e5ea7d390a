"""What a user's `moves` returns, in any of its forms, as one list of branches."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from dpsjax.model.declaration import Model
from evaluation.errors import InputError, suggestion

FORMS = (
    "For each choice, `moves` must give a dict of next states, or a list of "
    "(probability, dict of next states)."
)


class Branches(NamedTuple):
    """In order of choice. Each part is one branch, or a vector of them."""

    counts: tuple[int, ...]  # for each choice
    probabilities: list[Any]
    next_states: dict[str, list[Any]]


def branches_of(model: Model, given: Any, now: Mapping[str, Any]) -> Branches:
    by_choice = isinstance(given, Mapping) and set(given) == set(model.choices)
    if isinstance(given, Mapping) and not by_choice and not given.keys() <= now.keys():
        raise InputError(
            f"`moves` must return a dict with the keys {list(model.choices)}, or one of states "
            "whose next values are arrays over the choices."
        )
    if by_choice:
        each = [[_vector(x, now) for x in _pairs(given[choice])] for choice in model.choices]
        counts = tuple(sum(np.size(part[0]) for part in parts) for parts in each)
        parts = [part for parts in each for part in parts]
    else:
        tables = [_table(pair, now, len(model.choices)) for pair in _pairs(given)]
        parts = [[jnp.hstack(each).ravel() for each in zip(*tables, strict=True)]]
        counts = (parts[0][0].size // len(model.choices),) * len(model.choices)
    probabilities, *states = map(list, zip(*parts, strict=True))
    return Branches(counts, probabilities, dict(zip(now, states, strict=True)))


def _pairs(move: Any) -> list[Any]:
    def is_pair(pair: Any) -> bool:
        return isinstance(pair, Sequence) and len(pair) == 2 and isinstance(pair[1], Mapping)

    if isinstance(move, Mapping):
        return [(1.0, move)]
    if is_pair(move):
        return [move]
    if isinstance(move, Sequence) and move and all(map(is_pair, move)):
        return list(move)
    raise InputError(FORMS)


def _columns(pair: Any, now: Mapping[str, Any]) -> tuple[list[Any], tuple[int, ...]]:
    """The probability and each state's next value, and the shape that they have in common."""
    probability, change = pair
    for name in change.keys() - now.keys():
        raise InputError(f"`moves` changes '{name}', which is no state. {suggestion(name, now)}")
    given = [probability, *(change.get(name, now[name]) for name in now)]
    found = [jnp.asarray(np.asarray(x) if isinstance(x, range) else x) for x in given]
    try:
        return found, np.broadcast_shapes(*(each.shape for each in found))
    except ValueError:
        shapes = ", ".join(str(each.shape) for each in found if each.shape)
        raise InputError(
            f"In `moves`, a probability and its next states have the shapes {shapes}, which do "
            "not match."
        ) from None


def _vector(pair: Any, now: Mapping[str, Any]) -> list[Any]:
    found, shape = _columns(pair, now)
    return [jnp.broadcast_to(each, shape).ravel() for each in found] if shape else found


def _table(pair: Any, now: Mapping[str, Any], choices: int) -> list[Any]:
    """[choice, branch]. A vector is over the choices, unless it stands beside such a table."""
    found, shape = _columns(pair, now)
    if len(shape) < 2:
        found, shape = [each.reshape(-1, 1) for each in found], (*(shape or [1]), 1)
    if len(shape) > 2 or shape[0] not in (1, choices):
        raise InputError(
            f"`moves` gives arrays of shape {shape}, where one row belongs to each of the "
            f"{choices} choices, and one column to each branch."
        )
    return [jnp.broadcast_to(each, (choices, shape[1])) for each in found]
