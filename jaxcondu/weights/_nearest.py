"""Nearest-neighbour weights."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._checks import whole_number
from .._numerics import power_of_two
from ._base import Covariates, Point, Present, ProductWeights, across_coordinates, max_norm


class Nearest(ProductWeights):
    """w = 1 for the `count` nearest rows. Harel and Puri (2.4).

    If t rows tie for the last p places, each has weight p/t, so the order of the rows does not matter.

    Args:
        count: the number of neighbours, at most n.
        norm: "max" or "euclidean".
    """

    count: int = eqx.field(static=True)
    norm: str = eqx.field(static=True)
    wide_ranging: ClassVar[bool] = False

    def __init__(self, count: int, norm: str = "max"):
        if norm not in ("max", "euclidean"):
            raise ValueError(f"`norm` must be 'max' or 'euclidean', not {norm!r}.")
        self.count = whole_number(count, "count")
        self.norm = norm

    def check(self, n: int, d: int) -> None:
        if self.count > n:
            raise ValueError(f"`count` is {self.count}, but there are only n = {n} rows. Ask for fewer.")

    def weigh(self, point: Point, x: Covariates, present: Present) -> Float[Array, " n"]:
        distance = jnp.where(present, self._distance(*jax.lax.stop_gradient((point, x))), jnp.inf)
        boundary = _threshold(distance, self.count)
        inside, tied = distance < boundary, present & (distance == boundary)
        share = (self.count - _count(inside, x)) / jnp.maximum(_count(tied, x), 1)
        return jnp.where(inside, 1, jnp.where(tied, jnp.minimum(share, 1), 0))

    def _distance(self, point: Point, x: Covariates) -> Float[Array, " n"]:
        """The distance, or an increasing function of it."""
        distance = max_norm(point, x)
        if self.norm == "max" or len(point) == 1:
            return distance
        # Squares have half the range, so centre it. A power of two keeps ties exact.
        least = jnp.where(distance > 0, distance, jnp.inf).min()
        unit = power_of_two(-(jnp.log2(least) + jnp.log2(distance.max())) / 2)
        return across_coordinates(jnp.add, lambda gap: (gap * unit) ** 2, point, x)


def _count(mask: Array, like: Array) -> Array:
    # XLA:CPU sums floats several times faster than integers, and they are exact up to 2^24.
    return mask.sum(dtype=like.dtype if len(mask) <= 2**24 else int).astype(like.dtype)


def _threshold(distance: Float[Array, " n"], count: int) -> Float[Array, ""]:
    """A value from the `count`-th smallest distance up to, but not including, the next larger one.

    Non-negative floats are ordered as their bits are, so this bisects on the bits. Each step is one
    vectorised count, and all of them together cost less than `top_k`.
    """
    integer = jnp.dtype(f"int{jnp.finfo(distance.dtype).bits}")

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = low + (high - low) // 2
        within = _count(distance <= jax.lax.bitcast_convert_type(middle, distance.dtype), distance)
        low = jnp.where(within < count, middle + 1, jnp.where(within == count, middle, low))
        return low, jnp.where(within < count, high, middle)

    ends = jax.lax.bitcast_convert_type(jnp.array([0, jnp.inf], distance.dtype), integer)
    _, high = jax.lax.while_loop(lambda bracket: bracket[0] < bracket[1], halve, (ends[0], ends[1]))
    return jax.lax.bitcast_convert_type(high, distance.dtype)
