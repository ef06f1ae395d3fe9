"""The law of one coordinate of a process at one time."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

Values = Float[Array, "*shape"]


class Marginal(eqx.Module):
    @abc.abstractmethod
    def moments(self) -> tuple[ArrayLike, ArrayLike]:
        """The mean and the standard deviation."""

    @abc.abstractmethod
    def log_density(self, value: Values) -> Values:
        """Up to a constant."""

    @abc.abstractmethod
    def quantile(self, u: Values) -> Values: ...

    @abc.abstractmethod
    def from_unit(self, u: Values) -> tuple[Values, Values]:
        """Quadrature nodes for evenly spread u in (0, 1), and their log-weights up to a constant.

        The weights fade smoothly towards 0 and 1, which makes integrands periodic and an even rule fast.
        """


class Gaussian(Marginal):
    deviation: ArrayLike

    def moments(self) -> tuple[ArrayLike, ArrayLike]:
        return 0.0, self.deviation

    def log_density(self, value: Values) -> Values:
        return -((value / self.deviation) ** 2) / 2

    def quantile(self, u: Values) -> Values:
        return ndtri(u) * self.deviation

    def from_unit(self, u: Values) -> tuple[Values, Values]:
        z = jnp.log(u) - jnp.log1p(-u)
        return z * self.deviation, -(z**2) / 2 - jnp.log(u * (1 - u))


class UnitInterval(Marginal):
    def moments(self) -> tuple[ArrayLike, ArrayLike]:
        return 0.5, 12**-0.5

    def log_density(self, value: Values) -> Values:
        return jnp.where((value >= 0) & (value <= 1), 0, -jnp.inf)

    def quantile(self, u: Values) -> Values:
        return u

    def from_unit(self, u: Values) -> tuple[Values, Values]:
        return u - jnp.sin(2 * jnp.pi * u) / (2 * jnp.pi), 2 * jnp.log(abs(jnp.sin(jnp.pi * u)))
