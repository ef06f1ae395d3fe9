"""Normal laws, in any dimension and of any rank."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, solve_triangular
from jax.scipy.special import erfc
from jaxtyping import Array, ArrayLike, Float

from .._numerics import only_where, product
from ._base import Continuous, MeanAndCovariance, Node, Value, moved, scaled


class Gaussian(Continuous):
    """The law of mean + scale·Z, for standard normal Z.

    Args:
        mean: a scalar or a vector.
        scale: a standard deviation, one for each coordinate, or a matrix A that gives the covariance A·Aᵀ.
    """

    mean: Value
    root: Float[Array, "size dimension"]

    def __init__(self, mean: Any = 0.0, scale: Any = 1.0):
        mean, scale = jnp.asarray(mean, float), jnp.asarray(scale, float)
        if scale.ndim < 2:
            mean, scale = jnp.broadcast_arrays(mean, scale)
            scale = jnp.diag(scale.ravel())
        self.mean, self.root = mean if mean.size == len(scale) else jnp.broadcast_to(mean, len(scale)), scale

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @property
    def dimension(self) -> int:
        return self.root.shape[1]

    @property
    def deviation(self) -> Value:
        variance = (self.root**2).sum(1).reshape(self.shape)
        return only_where(variance > 0, jnp.sqrt, variance, 0)

    def transport(self, z: Array) -> Node:
        return moved(z, self.mean.ravel(), self.root).reshape(self.shape), 0.0

    def aligned(self) -> Continuous:
        margins = Gaussian(self.mean, self.deviation)
        return margins.given(lambda y: self.log_density(y) - margins.log_density(y))

    def affine(self, location: ArrayLike, scale: ArrayLike) -> "Gaussian":
        def linear(value: Array) -> Array:
            return jnp.zeros_like(location, float) + scaled(jnp.asarray(scale, float), value.reshape(self.shape))

        root = jax.vmap(lambda column: linear(column).ravel(), 1, 1)(self.root)
        return Gaussian(location + linear(self.mean), root)

    def repeated(self, count: int) -> "Gaussian":
        return Gaussian(jnp.stack([self.mean] * count), block_diag(*[self.root] * count))

    def moments(self) -> MeanAndCovariance:
        return self.mean, gram(self.root)

    def log_density(self, value: Value) -> Array:
        size = self.mean.size
        if size == 1:
            inverse = 1 / self.deviation.reshape(1, 1)
        else:
            inverse = solve_triangular(root(gram(self.root)), jnp.eye(size), lower=True)
        first, *others = moved((value - self.mean).ravel(), jnp.zeros(()), inverse) ** 2
        return -functools.reduce(jnp.add, others, first) / 2

    def tails(self, value: Value) -> tuple[Value, Value]:
        z = (value - self.mean) / self.deviation
        return symmetric_tails(z, erfc(jnp.where(z < 0, -z, z) * 0.5**0.5) / 2)


def symmetric_tails(value: Value, smaller: Value) -> tuple[Value, Value]:
    return jnp.where(value < 0, smaller, 1 - smaller), jnp.where(value < 0, 1 - smaller, smaller)


def gram(matrix: Float[Array, "rows columns"]) -> Float[Array, "rows rows"]:
    return product("ik,jk->ij", matrix, matrix)


@jax.jit
def root(covariance: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """Cholesky's factor, also of a singular matrix: a pivot that is 0 to rounding gives a column of zeros."""
    size = len(covariance)
    floors = 4 * jnp.finfo(covariance.dtype).eps * jnp.diag(covariance)

    def eliminate(rest: Array, j: Array) -> tuple[Array, Array]:
        column = rest[j] * only_where(rest[j, j] > floors[j], jax.lax.rsqrt, rest[j, j], 0)
        column = jnp.where(jnp.arange(size) < j, 0, column)
        return rest - jnp.outer(column, column), column

    # Every rule of a truth takes several small roots, and a loop is slow to compile.
    return jax.lax.scan(eliminate, covariance, jnp.arange(size), unroll=size <= 4)[1].T
