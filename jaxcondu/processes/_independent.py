"""Independent, identically distributed sequences."""

import equinox as eqx
import jax
from jaxtyping import Array, PRNGKeyArray

from .._checks import whole_number
from ._base import Process
from ._marginals import Gaussian, Marginal, UnitInterval


class Uniform(Process):
    """Independent points, uniform on [0, 1]^d."""

    d: int = eqx.field(static=True, default=1, converter=lambda d: whole_number(d, "d"))

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        return jax.random.uniform(key, (n, *self.shape))

    def marginal(self) -> Marginal:
        return UnitInterval()


class Normal(Process):
    """Independent standard normal points in d dimensions."""

    d: int = eqx.field(static=True, default=1, converter=lambda d: whole_number(d, "d"))

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        return jax.random.normal(key, (n, *self.shape))

    def marginal(self) -> Marginal:
        return Gaussian(1.0)
