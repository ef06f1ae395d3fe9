"""The Gaussian autoregression of order 1."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import Requirements, is_positive
from .._inputs import Numbers, as_parameter
from .._numerics import product
from ._base import Process
from ._marginals import Gaussian


class AR1(Process):
    """X_i = coefficient·X_{i−1} + scale·e_i, with standard normal e_i and X_1 from the stationary law.

    Args:
        coefficient: between −1 and 1, exclusive.
        scale: the innovations' standard deviation.
    """

    coefficient: Numbers
    scale: Numbers
    d: ClassVar[int] = 1

    def __init__(self, coefficient: Any, scale: Any = 1.0):
        self.coefficient = as_parameter(coefficient, "coefficient")
        self.scale = as_parameter(scale, "scale")

    def requirements(self) -> Requirements:
        return {
            "AR1 is not stationary unless `coefficient` lies strictly between -1 and 1.": abs(self.coefficient) < 1,
            "AR1's `scale` must be positive and finite.": is_positive(self.scale),
        }

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        scales = jnp.where(jnp.arange(n) == 0, self.marginal().deviation, self.scale)
        return _accumulate(scales * jax.random.normal(key, (n,)), jnp.asarray(self.coefficient))

    def marginal(self) -> Gaussian:
        return Gaussian(self.scale / jnp.sqrt((1 - self.coefficient) * (1 + self.coefficient)))


def _accumulate(shocks: Float[Array, " n"], coefficient: Float[Array, ""]) -> Float[Array, " n"]:
    """x_i = coefficient·x_{i−1} + shocks_i, by blocks: a matrix product within each, and recursion between."""
    n = len(shocks)
    size = min(n, 64)
    powers = jnp.cumprod(jnp.full(size + 1, coefficient).at[0].set(1))
    lags = np.subtract.outer(np.arange(size), np.arange(size))
    blocks = jnp.pad(shocks, (0, -n % size)).reshape(-1, size)
    within = product("ij,bj->bi", jnp.where(lags >= 0, powers[abs(lags)], 0), blocks)
    if len(blocks) > 1:
        before = _accumulate(jnp.pad(within[:-1, -1], (1, 0)), powers[-1])
        within += before[:, None] * powers[1:]
    return within.ravel()[:n]
