"""Nearest-neighbour weights."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._checks import Requirements, is_traced, whole_number
from .._compiler import count, stored
from .._inputs import Numbers, as_parameter
from .._numerics import power_of_two, to_bits
from ._base import ROUNDING_MARGIN, Covariates, Point, Present, Tunable, across_coordinates, max_norm


class Nearest(Tunable):
    """w = 1 for the `count` nearest rows. Harel and Puri (2.4).

    If t rows tie for the last p places, each has weight p/t, so the order of the rows does not matter.

    Args:
        count: the number of neighbours, at most n. A traced count works too, but then every row is weighed.
        norm: "max" or "euclidean".
    """

    # A known count fixes the shapes of the local engines' arrays.
    fixed_count: int | None = eqx.field(static=True)
    traced_count: Numbers | None
    norm: str = eqx.field(static=True)
    wide_ranging: ClassVar[bool] = False

    def __init__(self, count: Any, norm: str = "max"):
        if norm not in ("max", "euclidean"):
            raise ValueError(f"`norm` must be 'max' or 'euclidean', not {norm!r}.")
        self.fixed_count = None if is_traced(count) else whole_number(count, "count")
        self.traced_count = as_parameter(count, "count") if is_traced(count) else None
        self.norm = norm

    @property
    def count(self) -> Any:
        return self.traced_count if self.fixed_count is None else self.fixed_count

    def requirements(self) -> Requirements:
        return {"`count` must be a whole number of at least 1.": (self.count >= 1) & (self.count % 1 == 0)}

    @property
    def size(self) -> Numbers:
        return as_parameter(self.count, "count")

    def resized(self, size: Numbers) -> "Nearest":
        return Nearest(size.round(), self.norm)

    def check(self, n: int, d: int) -> None:
        if self.fixed_count is not None and self.fixed_count > n:
            raise ValueError(f"`count` is {self.count}, but there are only n = {n} rows. Ask for fewer.")

    @property
    def neighbours(self) -> int | None:
        return self.fixed_count

    @property
    def local(self) -> bool:
        return self.fixed_count is not None

    def reach(self, point: Point, x: Covariates, present: Present) -> Float[Array, "*d"]:
        distance, unit = self._distance(point, x, present)
        farthest = distance.max(where=distance <= _threshold(distance, self.count), initial=0)
        return farthest if unit is None else jnp.sqrt(farthest) / unit * ROUNDING_MARGIN

    def weigh(self, point: Point, x: Covariates, present: Present) -> Float[Array, " n"]:
        distance, _ = self._distance(point, x, present)
        boundary = _threshold(distance, self.count)
        places = jax.lax.stop_gradient(self.count) - count(lambda values: values < boundary, distance)
        tied = count(lambda values: values == boundary, distance)
        share = places.astype(x.dtype) / jnp.maximum(tied, 1)
        return jnp.where(distance < boundary, 1, jnp.where(distance == boundary, share, 0))

    def _distance(self, point: Point, x: Covariates, present: Present) -> tuple[Float[Array, " n"], Array | None]:
        """The distances, infinite for absent rows. Euclidean ones come as (distance·unit)², with the unit."""
        point, x = jax.lax.stop_gradient((point, x))
        distance = max_norm(point, x)
        if self.norm == "max" or len(point) == 1:
            distance = jnp.where(present, distance, jnp.inf)
            # Each count would otherwise compute them again.
            return distance if len(point) < 3 else stored(distance), None
        # Squares have half the range, so centre it. A power of two keeps ties exact.
        least = jnp.where(distance > 0, distance, jnp.inf).min()
        unit = power_of_two(-(jnp.log2(least) + jnp.log2(distance.max())) / 2)
        squares = across_coordinates(jnp.add, lambda gap: (gap * unit) ** 2, point, x)
        return stored(jnp.where(present, squares, jnp.inf)), unit


def _threshold(distance: Float[Array, " n"], rank: Any) -> Float[Array, ""]:
    """A value from the `rank`-th smallest distance up to, but not including, the next larger one.

    Non-negative floats are ordered as their bits are, so this bisects on the bits. Each step is one
    vectorised count, and all of them together cost less than `top_k`.
    """

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = low + (high - low) // 2
        within = count(lambda values: values <= jax.lax.bitcast_convert_type(middle, values.dtype), distance)
        low = jnp.where(within < rank, middle + 1, jnp.where(within == rank, middle, low))
        return low, jnp.where(within < rank, high, middle)

    ends = to_bits(jnp.array([0, jnp.inf], distance.dtype))
    low = jnp.where(count(jnp.isfinite, distance) > rank, ends[0], ends[1])
    _, high = jax.lax.while_loop(lambda bracket: bracket[0] < bracket[1], halve, (low, ends[1]))
    return jax.lax.bitcast_convert_type(high, distance.dtype)
