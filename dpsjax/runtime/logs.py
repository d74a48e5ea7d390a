"""Sums of exponentials, in logs.

In float64 on a CPU, XLA's logarithm is a scalar library call and its exponential divides. For two
terms, where those would be most of the solver's time, polynomials that vectorise take their place.
They agree with the library's functions to rounding.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array
from numpy.polynomial import Chebyshev, Polynomial

LOG_2 = math.log(2)
# LOG_2 in two parts, the first so short that its product with a whole number is exact.
LOG_2_HIGH, LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
LOWEST_EXPONENT = -708.0  # below this the exponential is not a normal float


def _economised(series: list[float], low: float, high: float, terms: int) -> list[float]:
    """A short polynomial that equals a long Taylor series, to rounding, on an interval."""
    chebyshev = Polynomial(series).convert(kind=Chebyshev, domain=[low, high])
    tail = Chebyshev([0] * terms + list(chebyshev.coef[terms:]), domain=[low, high])
    return (Polynomial(series) - tail.convert(kind=Polynomial)).coef[:terms].tolist()


EXP = _economised([1 / math.factorial(n) for n in range(18)], -LOG_2 / 2, LOG_2 / 2, terms=12)
# 2 atanh(z) / z, in powers of z squared, for z up to a third.
ATANH = _economised([2 / (2 * n + 1) for n in range(20)], 0, 1 / 9, terms=11)


def _polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """Even and odd powers apart, which halves the chain of dependent operations."""
    square = x * x
    even, odd = (
        functools.reduce(lambda total, term: total * square + term, coefficients[first::2][::-1])
        for first in (0, 1)
    )
    return even + x * odd


def exp_of_negative(x: Array) -> Array:
    doublings = jnp.floor(x * (1 / LOG_2) + 0.5)
    rest = x - doublings * LOG_2_HIGH - doublings * LOG_2_LOW
    # Adding 2**52 leaves a whole number in the low bits; the shift makes it the exponent.
    bits = lax.bitcast_convert_type(doublings + (2.0**52 + 1023), jnp.int64) << 52
    power = lax.bitcast_convert_type(bits, jnp.float64)
    return jnp.where(x < LOWEST_EXPONENT, 0.0, _polynomial(EXP, rest) * power)


def total(terms: Sequence[Array]) -> Array:
    """Written out, since XLA fuses additions but not reductions."""
    return functools.reduce(jnp.add, terms)


@jax.custom_jvp
def softmax(terms: Sequence[Array]) -> tuple[Array, list[Array]]:
    """The log of the sum of exponentials, and the share of each term but the first.

    A term of minus infinity has a share of zero, and a derivative of zero.
    """
    largest = functools.reduce(jnp.maximum, terms)
    if len(terms) == 1:
        return largest, []
    if len(terms) == 2:
        ratio = exp_of_negative(-jnp.abs(terms[1] - terms[0]))
        z = ratio / (2 + ratio)  # log(1 + ratio) = 2 atanh(z)
        share = jnp.where(terms[1] > terms[0], 1 - z, 2 * z) / (1 + z)
        return largest + z * _polynomial(ATANH, z * z), [share]
    ratios = [jnp.exp(term - largest) for term in terms]
    whole = total(ratios)
    return largest + jnp.log(whole), [ratio / whole for ratio in ratios[1:]]


def average(shares: Sequence[Array], terms: Sequence[Array]) -> Array:
    """The mean of terms under the shares that `softmax` gives."""
    changes = [share * (term - terms[0]) for share, term in zip(shares, terms[1:], strict=True)]
    return total([terms[0], *changes])


def share_changes(shares: Sequence[Array], changes: Sequence[Array], mean: Array) -> list[Array]:
    return [share * (change - mean) for share, change in zip(shares, changes[1:], strict=True)]


@softmax.defjvp
def _softmax_derivative(primals: tuple, tangents: tuple) -> tuple:
    log_total, shares = softmax(*primals)
    mean = average(shares, tangents[0])
    return (log_total, shares), (mean, share_changes(shares, tangents[0], mean))


def logsumexp(terms: Sequence[Array]) -> Array:
    return softmax(list(terms))[0]


def probabilities(shares: Sequence[Array]) -> list[Array]:
    """All of the shares that `softmax` gives, with the first."""
    first = 1 - total(shares)
    return [jnp.where(first > 0, first, 0), *shares]
