"""Independent, identically distributed sequences."""

import abc
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from .. import laws
from .._checks import Requirements, is_finite, is_positive, require_instance, whole_number
from .._inputs import Numbers, as_parameter
from ._base import Process
from ._categories import as_probabilities, as_values, pick, probability_requirements, thresholds, valued


class Independent(Process):
    def consecutive(self, k: int) -> laws.Law:
        return self.marginal().repeated(k)

    def mixing_rate(self) -> float:
        return math.inf

    def coefficient_at(self, lag: Array) -> Array:
        return jnp.zeros(())


class Coordinates(Independent):
    """Points whose d coordinates are independent draws from one law with a density."""

    d: eqx.AbstractVar[int]

    @abc.abstractmethod
    def law(self) -> laws.Law: ...

    @abc.abstractmethod
    def fill(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """An array of independent draws."""

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.d == 1 else (self.d,)

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        return self.fill(key, (n, *self.shape))

    def marginal(self) -> laws.Law:
        return self.law().repeated(self.d) if self.shape else self.law()

    def standardised(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Draws with mean 0 and variance 1."""
        moments = self.law().moments()
        assert moments is not None
        return (self.fill(key, shape) - moments[0]) * jax.lax.rsqrt(moments[1][0, 0])


class Normal(Coordinates):
    """Independent standard normal points in d dimensions."""

    d: int = eqx.field(static=True, default=1, converter=lambda d: whole_number(d, "d"))

    def law(self) -> laws.Law:
        return laws.Gaussian()

    def fill(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape)


class Uniform(Coordinates):
    """Independent points, uniform on [low, high]^d."""

    d: int = eqx.field(static=True)
    low: Numbers
    high: Numbers

    def __init__(self, d: int = 1, low: Any = 0.0, high: Any = 1.0):
        self.d, self.low, self.high = whole_number(d, "d"), as_parameter(low, "low"), as_parameter(high, "high")

    def requirements(self) -> Requirements:
        return {"`low` must be less than `high`, and both finite.": is_positive(self.high - self.low)}

    def law(self) -> laws.Law:
        return laws.Uniform().affine(self.low, self.high - self.low)

    def fill(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, shape, minval=self.low, maxval=self.high)


class Laplace(Coordinates):
    """Independent points whose coordinates have density exp(−|x|) / 2, and so variance 2."""

    d: int = eqx.field(static=True, default=1, converter=lambda d: whole_number(d, "d"))

    def law(self) -> laws.Law:
        return laws.Laplace()

    def fill(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jax.random.laplace(key, shape)


class StudentT(Coordinates):
    """Independent points whose coordinates follow Student's t, of variance df / (df − 2)."""

    df: Numbers
    d: int = eqx.field(static=True)

    def __init__(self, df: Any, d: int = 1):
        self.df, self.d = as_parameter(df, "df"), whole_number(d, "d")

    def requirements(self) -> Requirements:
        return {"`df` must be positive and finite.": is_positive(self.df)}

    def law(self) -> laws.Law:
        return laws.StudentT(self.df)

    def fill(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        # One coordinate of a spherical bivariate t, whose radius has a closed-form quantile. JAX's own sampler
        # rejects in a loop, and is far slower.
        u, v = jax.random.uniform(key, (2, *shape))
        squared = self.df * jnp.expm1(-2 / self.df * jnp.log1p(-jnp.maximum(u, 2**-24)))
        return jnp.sqrt(squared) * jnp.cos(2 * jnp.pi * v)


class Discrete(Independent):
    """Independent draws of `values[i]` with probability `probabilities[i]`. The default values are 0, 1, …"""

    probabilities: Numbers
    values: Numbers | None

    def __init__(self, probabilities: Any, values: Any = None):
        self.probabilities = as_probabilities(probabilities, "probabilities", axes=1)
        self.values = as_values(values, len(self.probabilities))

    def requirements(self) -> Requirements:
        finite = {"`values` must be finite.": self.values is None or is_finite(self.values)}
        return probability_requirements(self.probabilities, "probabilities") | finite

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        return valued(self.values, pick(thresholds(self.probabilities), jax.random.uniform(key, (n,))))

    def marginal(self) -> laws.Law:
        return laws.Finite(valued(self.values, jnp.arange(len(self.probabilities))), self.probabilities)


def as_innovations(innovations: Coordinates | None) -> Coordinates:
    innovations = Normal() if innovations is None else innovations
    require_instance(innovations, Coordinates, "innovations", "jaxcondu.processes.StudentT(5)")
    return innovations


def innovation_requirements(innovations: Coordinates) -> Requirements:
    message = "`innovations` are scaled to variance 1, so StudentT needs `df` above 2."
    return {message: not isinstance(innovations, StudentT) or innovations.df > 2}
