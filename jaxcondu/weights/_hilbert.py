"""Hilbert-kernel weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._checks import Requirements, is_finite, is_positive
from .._inputs import Numbers, as_parameter
from .._numerics import log, log_range, only_where, power_of_two
from ._base import ROUNDING_MARGIN, Covariates, Point, Present, ProductWeights, across_coordinates, max_norm


class Hilbert(ProductWeights):
    """w = ‖x − X‖₂^(−a·d), which needs no bandwidth. Devroye, Györfi and Krzyżak (1998).

    At a data point the estimate is its limit as the zero distances, all equal, tend to 0.

    Args:
        exponent: a > 0. Only a = 1 is consistent.
        radius: if given, w is 0 beyond this distance, as in the paper's section 8.
        outside: a constant to use there in place of 0.
    """

    exponent: Numbers
    radius: Numbers | None
    outside: Numbers | None

    def __init__(self, exponent: Any = 1.0, radius: Any = None, outside: Any = None):
        self.exponent = as_parameter(exponent, "exponent")
        self.radius = None if radius is None else as_parameter(radius, "radius")
        self.outside = None if outside is None else as_parameter(outside, "outside")

    def requirements(self) -> Requirements:
        return {
            "`exponent` must be positive and finite.": is_positive(self.exponent),
            "`radius` must be positive.": self.radius is None or self.radius > 0,
            "`outside` must be finite and at least 0.": self.outside is None
            or is_finite(self.outside) & (self.outside >= 0),
            "`outside` needs a `radius` to be outside of.": self.radius is not None or self.outside is None,
        }

    @property
    def _constant(self) -> Float[Array, ""]:
        return jnp.asarray(0.0 if self.outside is None else self.outside)

    @property
    def local(self) -> bool:
        return self.radius is not None and self.outside is None

    def reach(self, point: Point, x: Covariates, present: Present) -> Float[Array, "*d"]:
        assert self.radius is not None
        return jnp.asarray(self.radius * ROUNDING_MARGIN)

    def weigh(self, point: Point, x: Covariates, present: Present) -> Float[Array, " n"]:
        squared = across_coordinates(jnp.add, jnp.square, point, x)
        in_range = (squared > jnp.finfo(x.dtype).tiny ** 0.75) & (squared < jnp.inf)
        log_weight = only_where(in_range, jnp.log, squared, 0) * (-self.exponent * len(point) / 2)
        weight = only_where(log_weight < log_range(x) / 2, jnp.exp, log_weight, jnp.inf)
        if self.radius is not None:
            weight = jnp.where(squared <= self.radius**2, weight, self._constant)
        return jnp.where(in_range, weight, jnp.inf)

    def log_weigh(
        self, points: Float[Array, "slots d"], x: Covariates, present: Present, order: int
    ) -> Float[Array, "slots n"]:
        power = self.exponent * x.shape[1]
        # The log-weight at distance 0: more than any tuple can make up for in its other slots.
        coincident = jax.lax.stop_gradient(2 * order * log_range(x) * (power + 2))

        def slot(point: Point) -> Array:
            unit = power_of_two(-jnp.log2(max_norm(point, x)))
            squared = across_coordinates(jnp.add, lambda gap: (gap * unit) ** 2, point, x)
            log_distance = only_where(squared > 0, jnp.log, jnp.minimum(squared, 2.0**64), 0) / 2 - jnp.log(unit)
            log_weight = jnp.where(squared > 0, -power * log_distance, coincident)
            if self.radius is None:
                return log_weight
            return jnp.where(squared <= (self.radius * unit) ** 2, log_weight, log(self._constant))

        return jax.vmap(slot)(points)
