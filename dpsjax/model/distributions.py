"""The distributions that a model may give its outcomes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy


class Normal(NamedTuple):
    mean: Any
    sd: Any

    def log_density(self, value: Any) -> Any:
        return -(((value - self.mean) / self.sd) ** 2 + math.log(2 * math.pi)) / 2 - jnp.log(
            self.sd
        )

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return generator.normal(self.mean, self.sd)


class LogNormal(NamedTuple):
    """`mean` and `sd` are those of the logarithm."""

    mean: Any
    sd: Any

    def log_density(self, value: Any) -> Any:
        return Normal(*self).log_density(jnp.log(value)) - jnp.log(value)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return generator.lognormal(self.mean, self.sd)


class Poisson(NamedTuple):
    mean: Any

    def log_density(self, value: Any) -> Any:
        found = xlogy(value, self.mean) - self.mean - gammaln(value + 1)
        return jnp.where(value % 1 == 0, found, -jnp.inf)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return generator.poisson(self.mean)


class Categorical(NamedTuple):
    """The chances of 0, 1, 2, ..., in proportion."""

    chances: Sequence[Any]

    def log_density(self, value: Any) -> Any:
        own = sum(jnp.where(value == at, chance, 0) for at, chance in enumerate(self.chances))
        return jnp.log(own / sum(self.chances))

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return draw_among(np.array(self.chances), generator)


Distribution = Normal | LogNormal | Poisson | Categorical


def draw_among(chances: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """One outcome for each column of [outcome, person]."""
    below = chances.cumsum(axis=0)
    return (generator.random(chances.shape[1]) * below[-1] >= below[:-1]).sum(axis=0)
