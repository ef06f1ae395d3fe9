"""What `truth` asks of a law, and the laws that are derived from another."""

import abc
import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, ArrayLike, Bool, Float

from .._compiler import stored
from .._numerics import product

Value = Float[Array, "*shape"]
# The mean, and the covariance of the flattened value.
MeanAndCovariance = tuple[Value, Float[Array, "size size"]]
# A value, and the logarithm of a weight for it, up to a constant.
Node = tuple[Value, Float[ArrayLike, ""]]
# A centre and half-widths, which broadcast against a value.
Box = tuple[Array, Array]
LogLikelihood = Callable[[Value], Float[Array, ""]]

# XLA:CPU vectorises over nodes only if a vector's entries are split before they meet a query's numbers.
_SHORT = 4


class Law(eqx.Module):
    """The law of a scalar or an array, Y."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def affine(self, location: ArrayLike, scale: ArrayLike) -> "Law":
        """The law of location + scale·Y. A matrix `scale` multiplies Y as a matrix."""

    @abc.abstractmethod
    def image(self, fn: Callable[[Value], Array]) -> "Law":
        """The law of fn(Y)."""

    @abc.abstractmethod
    def given(self, log_likelihood: LogLikelihood) -> "Law":
        """The posterior, for this law as the prior."""

    @abc.abstractmethod
    def repeated(self, count: int) -> "Law":
        """The law of independent copies, stacked along a new first axis."""

    def moments(self) -> MeanAndCovariance | None:
        """If they are known in closed form."""
        return None

    def log_density(self, value: Value) -> Float[Array, ""]:
        """Up to a constant."""
        raise ValueError(
            "`truth` needs the density of the noise, which is known for `Normal`, `Uniform`, `StudentT`, `Laplace` "
            "and Gaussian `AR1` and `VARMA` processes."
        )

    def box(self) -> Box | None:
        """If the law is uniform on one."""
        return None

    def tails(self, value: Value) -> tuple[Value, Value]:
        """P(Y_c ≤ value_c) and P(Y_c > value_c), each with all its digits."""
        raise ValueError("The process has no known, continuous distribution function.")


class Factorised(NamedTuple):
    """A law's weights as a product: a smooth factor for all coordinates of z, and any factor for each."""

    # It has the law's values, and the smooth factor as its weights.
    prior: "Continuous"
    # Laws of one coordinate each, of which only the weights matter.
    columns: list["Continuous"]
    # A singular law has no such product. The other fields then stand in, so that gradients stay finite.
    exists: Bool[Array, ""]


class Continuous(Law):
    """A law that is reached from the standard normal one by a map and a reweighting."""

    @property
    @abc.abstractmethod
    def dimension(self) -> int:
        """The number of standard normal coordinates."""

    @abc.abstractmethod
    def transport(self, z: Float[Array, " dimension"]) -> Node:
        """The value at z, and its weight apart from `inside`."""

    def inside(self, z: Float[Array, " dimension"], cell: ArrayLike) -> Float[ArrayLike, ""]:
        """The factor of z's weight that jumps to 0 at the support's edges, blurred for nodes `cell` apart."""
        return 1

    @property
    def blurred(self) -> bool:
        """Whether `inside` is ever other than 1."""
        return False

    def aligned(self) -> "Continuous":
        """The same law, with each coordinate of Y depending on one of z alone, where that can be arranged."""
        return self

    def columns(self) -> list["Continuous"] | None:
        """The laws of a vector's coordinates, if they are known to be independent."""
        return None

    def factorised(self) -> Factorised | None:
        """For a hidden vector whose columns are observed separately."""
        return None

    def affine(self, location: ArrayLike, scale: ArrayLike) -> "Continuous":
        return Affine(self, jnp.asarray(location, float), jnp.asarray(scale, float))

    def image(self, fn: Callable[[Value], Array]) -> "Continuous":
        return Image(self, fn)

    def given(self, log_likelihood: LogLikelihood) -> "Continuous":
        return Posterior(self, log_likelihood)

    def repeated(self, count: int) -> "Continuous":
        return Repeated(self, count)

    def tails(self, value: Value) -> tuple[Value, Value]:
        """From a table. They are NaN unless the law is of a scalar that rises or falls strictly with z."""
        if self.dimension != 1 or self.shape:
            return super().tails(value)
        z = jnp.linspace(-10, 10, 4097)
        y, log_ratio = jax.vmap(self.transport)(z[:, None])
        inside = jax.vmap(lambda z: self.inside(z, 20 / 4096))(z[:, None])
        y, mass = jnp.asarray(y, float), normalised(-(z**2) / 2 + log_ratio, inside)[0]
        y, mass = (jnp.where(y[-1] < y[0], column[::-1], column) for column in (y, mass))
        sound = mass[1:].sum(where=y[1:] <= y[:-1]) < 1e-4
        below, above = (jax.lax.cumsum(mass, reverse=reverse) - mass / 2 for reverse in (False, True))
        below, above = (jnp.where(sound, jnp.interp(value, y, table), jnp.nan) for table in (below, above))
        return below, above


class Derived(Continuous):
    """A law on the same standard normal coordinates as `base`."""

    base: Continuous

    @property
    def shape(self) -> tuple[int, ...]:
        return jax.eval_shape(lambda: self.transport(jnp.zeros(self.dimension))[0]).shape

    @property
    def dimension(self) -> int:
        return self.base.dimension

    def inside(self, z: Array, cell: ArrayLike) -> ArrayLike:
        return self.base.inside(z, cell)

    @property
    def blurred(self) -> bool:
        return self.base.blurred

    def aligned(self) -> Continuous:
        return eqx.tree_at(lambda law: law.base, self, self.base.aligned())


class Image(Derived):
    fn: Callable[[Value], Array]

    def transport(self, z: Array) -> Node:
        y, log_ratio = self.base.transport(z)
        return jnp.asarray(self.fn(y)), log_ratio

    def factorised(self) -> Factorised | None:
        base = self.base.factorised()
        return base and base._replace(prior=base.prior.image(self.fn))


class Posterior(Derived):
    log_likelihood: LogLikelihood

    def transport(self, z: Array) -> Node:
        y, log_ratio = self.base.transport(z)
        return y, log_ratio + self.log_likelihood(y)


class Affine(Derived):
    location: Array
    scale: Array

    def transport(self, z: Array) -> Node:
        y, log_ratio = self.base.transport(z)
        return moved(y, self.location, self.scale), log_ratio

    def affine(self, location: ArrayLike, scale: ArrayLike) -> Continuous:
        """As one step, so that a large location can be taken off again without losing digits."""
        if jnp.ndim(scale):
            return super().affine(location, scale)
        return Affine(self.base, self.location * scale + location, self.scale * scale)

    def moments(self) -> MeanAndCovariance | None:
        moments = self.base.moments()
        return moments and affine_moments(moments, self.location, self.scale)

    def columns(self) -> list[Continuous] | None:
        columns = self.base.columns()
        if columns is None or self.scale.ndim == 2:
            return None
        location, scale = (jnp.broadcast_to(each, self.shape) for each in (self.location, self.scale))
        return [column.affine(*each) for column, *each in zip(columns, location, scale)]

    def log_density(self, value: Value) -> Array:
        if self.scale.ndim == 2:
            return super().log_density(value)
        return self.base.log_density((value - self.location) / self.scale)

    def box(self) -> Box | None:
        box = None if self.scale.ndim == 2 else self.base.box()
        return box and (self.location + self.scale * box[0], abs(self.scale) * box[1])

    def tails(self, value: Value) -> tuple[Value, Value]:
        if self.scale.ndim == 2:
            return super().tails(value)
        below, above = self.base.tails((value - self.location) / self.scale)
        return jnp.where(self.scale < 0, above, below), jnp.where(self.scale < 0, below, above)


class Repeated(Derived):
    count: int = eqx.field(static=True)

    @property
    def dimension(self) -> int:
        return self.count * self.base.dimension

    def transport(self, z: Array) -> Node:
        y, log_ratio = jax.vmap(self.base.transport)(z.reshape(self.count, -1))
        return jnp.stack(stored(list(y))) if self.count <= _SHORT else y, jnp.sum(log_ratio)

    def inside(self, z: Array, cell: ArrayLike) -> ArrayLike:
        return jnp.prod(jax.vmap(lambda z: self.base.inside(z, cell))(z.reshape(self.count, -1)))

    def moments(self) -> MeanAndCovariance | None:
        moments = self.base.moments()
        return moments and repeated_moments(moments, self.count)

    def columns(self) -> list[Continuous] | None:
        return None if self.base.shape else [self.base] * self.count

    def log_density(self, value: Value) -> Array:
        return independent_log_density(self.base, value)

    def box(self) -> Box | None:
        return self.base.box()

    def tails(self, value: Value) -> tuple[Value, Value]:
        return jax.vmap(self.base.tails)(value)


def normalised(log_weights: Float[Array, " nodes"], inside: ArrayLike) -> tuple[Float[Array, " nodes"], Array]:
    """The weights, with a sum of 1, and the logarithm of the sum that they had."""
    top = jax.lax.stop_gradient(log_weights.max())
    weights = stored(jnp.exp(log_weights - top) * inside)
    return weights / (total := weights.sum()), top + jnp.log(total)


def independent_log_density(law: Law, values: Array) -> Float[Array, ""]:
    """Of independent draws along the first axis. XLA:CPU vectorises over nodes only if that axis is unrolled."""
    terms = list(map(law.log_density, values))
    return sum(terms[1:], terms[0])


def scaled(scale: Array, value: Array) -> Array:
    return product("ij,j->i", scale, value.reshape(-1).astype(scale.dtype)) if scale.ndim == 2 else scale * value


def moved(value: Array, location: Array, scale: Array) -> Array:
    """location + scale·value. A short vector's is written out, so that it fuses with the loop over nodes."""
    if value.ndim != 1 or len(value) > _SHORT or location.ndim > 1:
        return location + scaled(scale, value)
    if scale.ndim == 2:
        terms = [functools.reduce(jnp.add, map(jnp.multiply, row, value)) for row in scale]
    else:
        terms = list(map(jnp.multiply, jnp.broadcast_to(scale, value.shape), value))
    return jnp.stack(list(map(jnp.add, jnp.broadcast_to(location, len(terms)), terms)))


def affine_moments(moments: MeanAndCovariance, location: Array, scale: Array) -> MeanAndCovariance:
    mean, covariance = moments

    def apply(column: Array) -> Array:
        return (jnp.zeros_like(location) + scaled(scale, column.reshape(mean.shape))).ravel()

    return location + scaled(scale, mean), jax.vmap(apply, 1)(jax.vmap(apply)(covariance))


def repeated_moments(moments: MeanAndCovariance, count: int) -> MeanAndCovariance:
    return jnp.stack([moments[0]] * count), block_diag(*[moments[1]] * count)
