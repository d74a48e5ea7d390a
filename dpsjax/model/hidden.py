"""How hidden states start and move, from whichever way they were declared."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsjax.model.constraints import ROUNDING
from dpsjax.model.declaration import Model, ModelFunction
from dpsjax.model.moves import Branches, branches_of
from evaluation.errors import InputError

Call = Callable[[ModelFunction], Any]  # for one person in one state


def branches_with_hidden(model: Model, moves: Any, now: Mapping[str, Any], call: Call) -> Branches:
    """Each branch of the user's `moves`, with each next value of the hidden states."""
    for name in (x for x in model.hidden if x in _keys_within(moves) - set(model.choices)):
        raise InputError(f"`moves` changes '{name}', which moves by its own `transition`.")
    found = branches_of(model, moves, {x: y for x, y in now.items() if x not in model.hidden})
    for name in model.hidden:
        found = _crossed(found, name, _transitions(model, name, now[name], call))
    return found._replace(next_states={name: found.next_states[name] for name in now})


def chance_of_start(model: Model, now: Mapping[str, Any], call: Call) -> Array:
    """That the hidden states begin with these values. It is NaN if that is no probability."""
    found = jnp.ones(())
    for name, hidden in model.hidden.items():
        given = _estimated_start(model, name) if hidden.initial is None else hidden.initial
        chances = _as_array(call(given) if callable(given) else given)
        if chances.shape != (hidden.count,):
            raise InputError(f"The `initial` of '{name}' must give {hidden.count} probabilities.")
        sound = (jnp.abs(chances.sum() - 1) < ROUNDING) & (chances.min() > -ROUNDING)
        found *= jnp.where(sound, chances[now[name]], jnp.nan)
    return found


def _transitions(model: Model, name: str, now: Any, call: Call) -> Array:
    """[choice, next value]."""
    hidden = model.hidden[name]
    given = _estimated_matrix(model, name) if hidden.transition is None else hidden.transition
    given = call(given) if callable(given) else given

    def row(given: Any) -> Array:
        array = _as_array(given)
        if array.shape not in [(hidden.count,), (hidden.count,) * 2]:
            raise InputError(
                f"The `transition` of '{name}' must give {hidden.count} probabilities, or a matrix "
                f"with a row of them for each present value, or a dict of either with the keys "
                f"{list(model.choices)}."
            )
        return array[now] if array.ndim == 2 else array

    if isinstance(given, Mapping) and set(given) == set(model.choices):
        return jnp.stack([row(given[choice]) for choice in model.choices])
    return jnp.broadcast_to(row(given), (len(model.choices), hidden.count))


def _crossed(branches: Branches, name: str, chances: Array) -> Branches:
    count, sizes = chances.shape[1], [np.size(part) for part in branches.probabilities]
    choice = np.arange(len(branches.counts)).repeat(branches.counts)
    parts = zip(branches.probabilities, np.split(choice, np.cumsum(sizes)[:-1]), strict=True)
    states = {x: [jnp.repeat(part, count) for part in y] for x, y in branches.next_states.items()}
    return Branches(
        tuple(each * count for each in branches.counts),
        [(part.reshape(-1, 1) * chances[own]).ravel() for part, own in parts],
        states | {name: [jnp.asarray(np.tile(np.arange(count), size)) for size in sizes]},
    )


def _estimated_matrix(model: Model, name: str) -> ModelFunction:
    values = model.hidden[name]

    def matrix(s: Any, p: Any) -> Array:
        leaving = jnp.array(
            [[0.0 if a == b else p[f"{name}[{a}->{b}]"] for b in values] for a in values]
        )
        return leaving + jnp.diag(1 - leaving.sum(axis=1))

    return matrix


def _estimated_start(model: Model, name: str) -> ModelFunction:
    hidden = model.hidden[name]

    def shares(s: Any, p: Any) -> Array:
        terms = {"const": 1.0} | {term: model.term(term, s) for term in hidden.terms}
        indexes = [sum(p[f"{name}[{k}:{x}]"] * y for x, y in terms.items()) for k in hidden[1:]]
        return jax.nn.softmax(jnp.array([0.0, *indexes]))

    return shares


def _as_array(given: Any) -> Array:
    try:
        return jnp.asarray(given, dtype=float)
    except (TypeError, ValueError):
        return jnp.zeros(())


def _keys_within(moves: Any) -> set[Any]:
    if isinstance(moves, Mapping):
        return set(moves).union(*map(_keys_within, moves.values()))
    return set().union(*map(_keys_within, moves)) if isinstance(moves, list | tuple) else set()
