"""The mean of h in closed form, for responses with independent coordinates."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, ndtr
from jaxtyping import Array, Float

from .. import statistics
from .._numerics import only_where

Moments = Float[Array, "k *s"]


def from_moments(statistic: statistics.Elementary, mean: Moments, deviation: Moments) -> Array | None:
    """For any law, if h needs only each slot's mean and standard deviation."""
    match statistic:
        case statistics.Mean() | statistics.Product() | statistics.Covariance():
            return statistic.h(*mean)
        case statistics.Variance():
            return statistic.h(*mean) + (deviation**2).sum() / 2
        case statistics.Correlation():
            return statistic.h(*mean) + jnp.pad((deviation**2).sum(0), (1, 0))
    return None


def under_normal(statistic: statistics.Elementary, mean: Moments, deviation: Moments) -> Array | None:
    """For normal laws, if h is one of the statistics with a jump or a kink."""

    def difference(slot: int) -> tuple[Array, Array]:
        """The mean and the standard deviation of y_1 less this slot's response."""
        variance = deviation[0] ** 2 + deviation[slot] ** 2
        return mean[0] - mean[slot], only_where(variance > 0, jnp.sqrt, variance, 0)

    match statistic:
        case statistics.Greater():
            return ndtr(_standardised(*difference(1)))
        case statistics.GiniMeanDifference():
            gap, spread = difference(1)
            density = jnp.exp(-(_standardised(gap, spread) ** 2) / 2) / np.sqrt(2 * np.pi)
            return gap * _mean_sign(gap, spread) + 2 * spread * density
        case statistics.KendallTau():
            gap, spread = difference(1)
            tau = _mean_sign(gap, spread).prod()
            return tau if statistic.variant == "a" else jnp.append(tau, (gap != 0) | (spread > 0))
        case statistics.SpearmanRho():
            return 3 * _mean_sign(*difference(1))[0] * _mean_sign(*difference(2))[1]
        case statistics.Maximum():
            return _expected_maximum(mean, deviation)
    return None


def _standardised(gap: Array, spread: Array) -> Array:
    """gap / spread, or where the spread is 0, a number that the normal law cannot tell from the limit."""
    return jnp.where(spread > 0, gap / jnp.where(spread > 0, spread, 1), 40 * jnp.sign(gap))


def _mean_sign(gap: Array, spread: Array) -> Array:
    return erf(_standardised(gap, spread) / np.sqrt(2))


def _expected_maximum(mean: Float[Array, " k"], deviation: Float[Array, " k"]) -> Float[Array, ""]:
    """The top edge less ∫ P(maximum ≤ t) dt, by Gauss-Legendre on panels that resolve every slot's law."""
    edges = jnp.sort((mean + deviation * np.array([-8, -4, -2, 0, 2, 4, 8])[:, None]).ravel())
    nodes, weights = np.polynomial.legendre.leggauss(12)
    half = jnp.diff(edges)[:, None] / 2
    t = edges[:-1, None] + half * (nodes + 1)
    below = ndtr(_standardised(t[..., None] - mean, deviation)).prod(-1)
    return edges[-1] - (half * weights * below).sum()
