"""Arithmetic over choices and their branches, written out if they are few, or along an array axis.

Sums that are written out fuse into one loop and run fastest, but take ever longer to compile. The
solver calls the same methods on either kind, and which it gets is settled when a model is traced.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpsjax.layout.graph import Edges
from dpsjax.runtime import logs

Values = Float[Array, "item type lane"]
BySeen = Float[Array, "type step slot"]
ByChoice = Any  # a sequence of `Values`, or one array [item, choice, type, lane]


def rows(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Seen(NamedTuple):
    """A tile's observations."""

    item: Array  # [step, slot]
    lane: Array
    choice: Array  # negative where there is none
    successors: Array  # [edge, item]

    def pick(self, array: Values, item: Array | None = None) -> BySeen:
        _, types, lanes = array.shape
        item = self.item if item is None else item
        type_ = jnp.arange(types, dtype=item.dtype).reshape(-1, *[1] * item.ndim)
        at = (item * types + type_) * lanes + (self.lane if lanes > 1 else 0)
        return rows(array.ravel(), at.ravel()).reshape(at.shape)


@dataclass(frozen=True)
class Unrolled:
    """Its shares are the probabilities of all choices but the first."""

    edges: Edges

    softmax = staticmethod(logs.softmax)
    average = staticmethod(logs.average)
    share_changes = staticmethod(logs.share_changes)
    total = staticmethod(logs.total)

    def probabilities(self, shares: ByChoice) -> ByChoice:
        return tuple(logs.probabilities(shares)) if shares else (1.0,)

    def blank_shares(self, blank: Values) -> ByChoice:
        return [blank] * (len(self.edges) - 1)

    def for_each(self, values: Values) -> Any:
        """To stand beside each choice's values in arithmetic."""
        return values

    def as_array(self, by_choice: ByChoice) -> Float[Array, "choice item type lane"]:
        return jnp.stack(jnp.broadcast_arrays(*by_choice))

    def from_array(self, array: Float[Array, "choice item type lane"]) -> ByChoice:
        return tuple(array)

    def by_branch(self, transitions: Any) -> Float[Array, "branch item type lane"]:
        return self.as_array(jax.tree.leaves(transitions))

    def later(self, values: Values, successors: Array) -> Any:
        """The value at the end of each edge."""
        return [rows(values, edge.ravel()) for edge in successors]

    def added_to(self, values: Values, later: Any, successors: Array) -> Values:
        """The transpose of `later`."""
        return _add(values, successors.ravel(), jnp.concatenate(later))

    def expected(self, transitions: Any, later: Any) -> ByChoice:
        return tuple(
            logs.total([chance * later[edge] for chance, edge in zip(*each, strict=True)])
            for each in zip(transitions, self.edges, strict=True)
        )

    def under_policy(self, policy: ByChoice, transitions: Any) -> tuple["Unrolled", Any]:
        """One choice, which is to follow the policy, and its transitions."""
        merged = [
            x * chance for x, each in zip(policy, transitions, strict=True) for chance in each
        ]
        return Unrolled((sum(self.edges, ()),)), (tuple(merged),)

    def only(self, values: Values) -> ByChoice:
        return (values,)

    def matrix(self, transitions: Any, successors: Array, shape: Any) -> tuple[Array, Array, Any]:
        """Of one choice: its entries [edge, item, type, lane], their columns, and its product."""
        weights = [jnp.zeros(shape)] * len(successors)
        for chance, edge in zip(transitions[0], self.edges[0], strict=True):
            weights[edge] += chance

        def times(values: Values) -> Any:
            return sum(x * values[edge] for x, edge in zip(weights, successors, strict=True))

        return jnp.stack(weights), successors, times

    def options_seen(self, utility: Any, transitions: Any, values: Values, seen: Seen) -> Any:
        """The value of the choice made, and the expected maximum."""
        later = [seen.pick(values, rows(edge, seen.item)) for edge in seen.successors]
        expected = self.expected(jax.tree.map(seen.pick, transitions), later)
        options = [seen.pick(x) + y for x, y in zip(utility, expected, strict=True)]
        return self._of_choice(options, seen, 0), logs.logsumexp(options)

    def move_seen(self, transitions: Any, following: Array, seen: Seen) -> BySeen:
        """The probability that the choice made leads to the item `following`."""
        leads = [rows(edge, seen.item) == following for edge in seen.successors]
        return self._of_choice(self.expected(jax.tree.map(seen.pick, transitions), leads), seen, 1)

    def on_host(self, shares: Any, transitions: Any) -> tuple[list[np.ndarray], Any]:
        """With a leading axis of tiles: the choices but the first, and each one's branches."""
        return shares, transitions

    def _of_choice(self, by_choice: Any, seen: Seen, otherwise: float) -> BySeen:
        found: Any = otherwise
        for code, values in enumerate(by_choice):
            found = jnp.where(seen.choice == code, values, found)
        return found


@dataclass(frozen=True)
class Stacked:
    """As `Unrolled`, with an axis of choices, branches or edges after that of items."""

    edges: Edges

    def softmax(self, options: ByChoice) -> tuple[Values, ByChoice]:
        return _softmax(options)

    def average(self, shares: ByChoice, options: ByChoice) -> Values:
        return self.total(shares * options)

    def share_changes(self, shares: ByChoice, changes: ByChoice, mean: Values) -> ByChoice:
        return shares * (changes - mean[:, None])

    def total(self, by_choice: ByChoice) -> Values:
        return by_choice.sum(axis=1)

    def probabilities(self, shares: ByChoice) -> ByChoice:
        return shares

    def blank_shares(self, blank: Values) -> ByChoice:
        return jnp.zeros((len(blank), len(self.edges), *blank.shape[1:]))

    def for_each(self, values: Values) -> Any:
        return values[:, None]

    def as_array(self, by_choice: ByChoice) -> Float[Array, "choice item type lane"]:
        return jnp.swapaxes(by_choice, 0, 1)

    from_array = by_branch = as_array

    def later(self, values: Values, successors: Array) -> Any:
        return rows(values, successors.reshape(len(successors), -1).T)

    def added_to(self, values: Values, later: Any, successors: Array) -> Values:
        return _add(values, successors.T, later)

    def expected(self, transitions: Any, later: Any) -> ByChoice:
        terms = transitions * _along(later, self._edge)
        if len(set(self._counts)) == 1:
            return terms.reshape(len(terms), len(self.edges), -1, *terms.shape[2:]).sum(axis=2)
        sums = jnp.zeros((len(terms), len(self.edges), *terms.shape[2:]))
        return sums.at[:, self._choice].add(terms, indices_are_sorted=True)

    def under_policy(self, policy: ByChoice, transitions: Any) -> tuple["Stacked", Any]:
        return Stacked((tuple(self._edge.tolist()),)), _along(policy, self._choice) * transitions

    def only(self, values: Values) -> ByChoice:
        return values[:, None]

    def matrix(self, transitions: Any, successors: Array, shape: Any) -> tuple[Array, Array, Any]:
        weights = (
            jnp.zeros((shape[0], len(successors), *shape[1:])).at[:, self._edge].add(transitions)
        )
        return (
            self.as_array(weights),
            successors,
            lambda values: self.total(weights * self.later(values, successors)),
        )

    def options_seen(self, utility: Any, transitions: Any, values: Values, seen: Seen) -> Any:
        options = utility + self.expected(transitions, self.later(values, seen.successors))
        made = seen.item * len(self.edges) + jnp.maximum(seen.choice, 0)
        return seen.pick(_merged(options), made), seen.pick(self.softmax(options)[0])

    def move_seen(self, transitions: Any, following: Array, seen: Seen) -> BySeen:
        choice, counts = jnp.maximum(seen.choice, 0), jnp.array(self._counts)
        within = jnp.arange(max(self._counts))[:, None, None]
        branch = (counts.cumsum() - counts)[choice] + within % counts[choice]
        arrival = seen.successors[jnp.array(self._edge)[branch], seen.item]
        leads = (arrival == following) & (within < counts[choice])
        chances = seen.pick(_merged(transitions), seen.item * len(self._edge) + branch)
        return (chances * leads).sum(axis=1)

    def on_host(self, shares: Any, transitions: Any) -> tuple[list[np.ndarray], Any]:
        by_branch = np.split(np.moveaxis(transitions, 2, 0), np.cumsum(self._counts)[:-1])
        return list(np.moveaxis(shares, 2, 0)[1:]), by_branch

    @functools.cached_property
    def _counts(self) -> list[int]:
        return list(map(len, self.edges))

    @functools.cached_property
    def _edge(self) -> np.ndarray:
        """Of each branch."""
        return np.concatenate(self.edges)

    @functools.cached_property
    def _choice(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.edges)), self._counts)


Choices = Unrolled | Stacked


def _add(values: Values, index: Array, amounts: Array) -> Values:
    return values.at[index].add(amounts, mode="promise_in_bounds", wrap_negative_indices=False)


def _along(array: Array, index: np.ndarray) -> Array:
    """Of its second axis. A repetition is no gather, and its transpose no scatter."""
    width = array.shape[1]
    times = len(index) // width
    if np.array_equal(index, np.tile(np.arange(width), times)):
        return jnp.tile(array, (1, times, 1, 1))
    if np.array_equal(index, np.repeat(np.arange(width), times)):
        return jnp.repeat(array, times, axis=1)
    return array[:, index]


def _merged(array: Array) -> Values:
    return array.reshape(-1, *array.shape[2:])


@jax.custom_jvp
def _softmax(options: Array) -> tuple[Values, Array]:
    """An option of minus infinity has a share of zero, and a derivative of zero."""
    largest = options.max(axis=1, keepdims=True)
    ratios = jnp.exp(options - largest)
    whole = ratios.sum(axis=1, keepdims=True)
    return (largest + jnp.log(whole))[:, 0], ratios / whole


@_softmax.defjvp
def _softmax_derivative(primals: tuple, tangents: tuple) -> tuple:
    value, shares = _softmax(*primals)
    mean = (shares * tangents[0]).sum(axis=1)
    return (value, shares), (mean, shares * (tangents[0] - mean[:, None]))
