"""The distributions that a model may give its outcomes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy
from scipy.special import ndtri


class Normal(NamedTuple):
    mean: Any
    sd: Any

    def log_density(self, value: Any) -> Any:
        return -(((value - self.mean) / self.sd) ** 2 + math.log(2 * math.pi)) / 2 - jnp.log(
            self.sd
        )

    def quantile(self, share: np.ndarray) -> np.ndarray:
        return self.mean + self.sd * ndtri(share)


class LogNormal(NamedTuple):
    """`mean` and `sd` are those of the logarithm."""

    mean: Any
    sd: Any

    def log_density(self, value: Any) -> Any:
        return Normal(*self).log_density(jnp.log(value)) - jnp.log(value)

    def quantile(self, share: np.ndarray) -> np.ndarray:
        return np.exp(Normal(*self).quantile(share))


class Poisson(NamedTuple):
    mean: Any

    def log_density(self, value: Any) -> Any:
        found = xlogy(value, self.mean) - self.mean - gammaln(value + 1)
        return jnp.where(value % 1 == 0, found, -jnp.inf)

    def quantile(self, share: np.ndarray) -> np.ndarray:
        from scipy.stats import poisson  # slow to import, and seldom needed

        return poisson.ppf(share, self.mean).clip(0)


class Categorical(NamedTuple):
    """The chances of 0, 1, 2, ..., in proportion."""

    chances: Sequence[Any]

    def log_density(self, value: Any) -> Any:
        own = sum(jnp.where(value == at, chance, 0) for at, chance in enumerate(self.chances))
        return log_chance(own / sum(self.chances))

    def quantile(self, share: np.ndarray) -> np.ndarray:
        return among(np.array(self.chances), share)


Distribution = Normal | LogNormal | Poisson | Categorical


def log_chance(chance: Any) -> Any:
    """With a derivative of zero where something is impossible, as it may be for only some types."""
    return jnp.where(chance > 0, jnp.log(jnp.where(chance > 0, chance, 1)), -jnp.inf)


def among(chances: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The outcome that each person's uniform number gives, for chances [outcome, person]."""
    below = chances.cumsum(axis=0)
    return (uniform * below[-1] >= below[:-1]).sum(axis=0)
