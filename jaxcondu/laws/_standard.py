"""Standard laws of a scalar, other than the normal one."""

from typing import Any

import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array

from .._numerics import only_where
from ._base import Box, Continuous, MeanAndCovariance, Node, Value
from ._gaussian import symmetric_tails


class _Scalar(Continuous):
    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dimension(self) -> int:
        return 1


class Uniform(_Scalar):
    """On [0, 1]."""

    def transport(self, z: Array) -> Node:
        return ndtr(z[0]), 0.0

    def moments(self) -> MeanAndCovariance:
        return jnp.array(0.5), jnp.full((1, 1), 1 / 12)

    def log_density(self, value: Value) -> Array:
        return jnp.where(jnp.minimum(value, 1 - value) >= 0, 0, -jnp.inf)

    def box(self) -> Box:
        return jnp.array(0.5), jnp.array(0.5)

    def tails(self, value: Value) -> tuple[Value, Value]:
        return jnp.clip(value, 0, 1), jnp.clip(1 - value, 0, 1)


class Laplace(_Scalar):
    """With density exp(−|y|) / 2, and so variance 2."""

    def transport(self, z: Array) -> Node:
        return -jnp.sign(z[0]) * jnp.log(2 * ndtr(-abs(z[0]))), 0.0

    def moments(self) -> MeanAndCovariance:
        return jnp.array(0.0), jnp.full((1, 1), 2.0)

    def log_density(self, value: Value) -> Array:
        return -abs(value)

    def tails(self, value: Value) -> tuple[Value, Value]:
        return symmetric_tails(value, jnp.exp(jnp.where(value < 0, value, -value)) / 2)


class StudentT(_Scalar):
    """With `df` degrees of freedom, and so variance df / (df − 2)."""

    df: Array

    def __init__(self, df: Any):
        self.df = jnp.asarray(df, float)

    def transport(self, z: Array) -> Node:
        # y² = df·(exp(z²/df) − 1) turns the density's power into a normal one, and leaves a mild weight.
        q = jnp.maximum(z[0] ** 2 / self.df, 1e-12)
        stretch = jnp.log(-jnp.expm1(-q) / q) / 2
        return z[0] * jnp.exp(jnp.minimum(q / 2 + stretch, 80)), -stretch

    def moments(self) -> MeanAndCovariance:
        variance = only_where(self.df > 2, lambda df: df / (df - 2), self.df, jnp.inf)
        return jnp.where(self.df > 1, 0.0, jnp.nan), variance.reshape(1, 1)

    def log_density(self, value: Value) -> Array:
        return -(self.df + 1) / 2 * jnp.log1p(value**2 / self.df)

    def tails(self, value: Value) -> tuple[Value, Value]:
        """By a table that is evenly spaced in z, which is a hundred times as fast as the incomplete beta."""
        cells, reach = 4096, 12
        z = (jnp.arange(cells) + 0.5) * (reach / cells)
        mass = jnp.exp(self.transport(z[None])[1] - z**2 / 2)
        table = jnp.append(jnp.cumsum(mass[::-1])[::-1], 0) / (2 * mass.sum())
        squared = self.df * jnp.log1p(jnp.minimum(abs(value), 1e18) ** 2 / self.df)
        place = jnp.minimum(only_where(squared > 0, jnp.sqrt, squared, 0) * (cells / reach), cells - 0.5)
        cell = place.astype(jnp.int32)
        return symmetric_tails(value, table[cell] + (place - cell) * jnp.diff(table)[cell])
