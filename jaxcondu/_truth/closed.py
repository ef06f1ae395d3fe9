"""The mean of h in closed form."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, ndtr
from jaxtyping import Array, Float

from .. import statistics
from .._numerics import only_where
from ..laws import Gaussian, Law


def closed_form(statistic: statistics.Elementary, laws: Sequence[Law], row: tuple[int, ...]) -> Array | None:
    moments = [each for law in laws if (each := law.moments())]
    if not moments:
        return None
    means = jnp.stack([mean.reshape(row) for mean, _ in moments])
    covariances = jnp.stack([covariance for _, covariance in moments])
    value = _from_moments(statistic, means, covariances.sum(0))
    if value is None and isinstance(laws[0], Gaussian):
        return _under_normal(statistic, means, covariances)
    return value


def _from_moments(statistic: statistics.Elementary, means: Array, total: Float[Array, "s s"]) -> Array | None:
    """For any law, if h needs only each slot's mean and the total of their covariances."""
    match statistic:
        case statistics.Mean() | statistics.Product():
            return statistic.h(*means)
        case statistics.Variance() | statistics.Covariance():
            return statistic.h(*means) + total[0, -1] / 2
        case statistics.Correlation():
            return statistic.h(*means) + jnp.append(total[0, 1], jnp.diag(total))
    return None


def _under_normal(statistic: statistics.Elementary, means: Array, covariances: Array) -> Array | None:
    """For normal laws, if h is one of the statistics with a jump or a kink."""

    def difference(slot: int, column: int = 0) -> tuple[Array, Array]:
        """The mean and the standard deviation of y_1 less this slot's response."""
        variance = (covariances[0] + covariances[slot])[column, column]
        return (means[0] - means[slot]).ravel()[column], only_where(variance > 0, jnp.sqrt, variance, 0)

    def mean_distance() -> Array:
        gap, spread = difference(1)
        z = _standardised(gap, spread)
        return gap * erf(z / np.sqrt(2)) + spread * np.sqrt(2 / np.pi) * jnp.exp(-(z**2) / 2)

    match statistic:
        case statistics.Greater():
            return ndtr(_standardised(*difference(1)))
        case statistics.GiniMeanDifference():
            return mean_distance()
        case statistics.Maximum(order=2):
            return (means.sum() + mean_distance()) / 2
        case statistics.KendallTau():
            u, v = difference(1, 0), difference(1, 1)
            tau = _mean_of_signs(u, v, covariances.sum(0)[0, 1])
            untied = [(gap != 0) | (spread > 0) for gap, spread in (u, v)]
            return tau if statistic.variant == "a" else jnp.stack([tau, *untied])
        case statistics.SpearmanRho():
            return 3 * _mean_of_signs(difference(1, 0), difference(2, 1), covariances[0, 0, 1])
    return None


def _standardised(gap: Array, spread: Array) -> Array:
    """gap / spread, or where the spread is 0, a number that the normal law cannot tell from the limit."""
    return jnp.where(spread > 0, gap / jnp.where(spread > 0, spread, 1), 40 * jnp.sign(gap))


def _mean_of_signs(u: tuple[Array, Array], v: tuple[Array, Array], covariance: Array) -> Array:
    """E sign(U)·sign(V) for a normal pair. Its derivative in their correlation is four times a density."""
    a, b, spreads = _standardised(*u), _standardised(*v), u[1] * v[1]
    rho = covariance / jnp.where(spreads > 0, spreads, 1)
    inside = abs(rho) < 1 - 2 * jnp.finfo(rho.dtype).eps
    angle = jnp.where(inside, jnp.arcsin(jnp.where(inside, rho, 0)), jnp.sign(rho) * np.pi / 2)
    # The nodes crowd towards the end, where the density changes quickly if the correlation is near ±1.
    nodes, weights = np.polynomial.legendre.leggauss(32)
    t = (nodes + 1) / 2
    angles = angle * (1 - t**2)
    density = jnp.exp(-(((a - b * jnp.sin(angles)) / jnp.cos(angles)) ** 2 + b**2) / 2)
    return erf(a / np.sqrt(2)) * erf(b / np.sqrt(2)) + 2 / np.pi * angle * (weights * t * density).sum()
