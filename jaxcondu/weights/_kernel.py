"""Smoothing-kernel weights."""

from collections.abc import Callable
from typing import Any, ClassVar, cast

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from .._checks import Requirements, is_positive
from .._inputs import Numbers, as_function, as_parameter
from .._numerics import log, power_of_two
from ._base import Covariates, Point, Present, Tunable, across_coordinates, check_per_coordinate

# The compact kernels as functions of s = 1 − |u|, a form that keeps its digits at the edge of the support.
_COMPACT: dict[str, Callable[[Array], Array]] = {
    "epanechnikov": lambda s: s * (2 - s),
    "biweight": lambda s: (s * (2 - s)) ** 2,
    "triweight": lambda s: (s * (2 - s)) ** 3,
    "tricube": lambda s: (s * (3 - s * (3 - s))) ** 3,
    "triangular": lambda s: s,
    "cosine": lambda s: jnp.sin(jnp.pi / 2 * s),
}


class Kernel(Tunable):
    """w = Π_c K((x_c − X_c) / bandwidth_c). Harel and Puri (2.6).

    Args:
        bandwidth: one positive number, or one for each coordinate.
        shape: K. It is "gaussian", exp(−u²/2); or "epanechnikov", "biweight", "triweight", "tricube",
            "triangular" or "cosine", which vanish for |u| ≥ 1; or a non-negative function of a scalar u.
    """

    bandwidth: Numbers
    name: str | None = eqx.field(static=True)
    function: Callable | None
    smooth: ClassVar[bool] = True

    def __init__(self, bandwidth: Any, shape: str | Callable = "gaussian"):
        self.bandwidth = as_parameter(bandwidth, "bandwidth", axes=1)
        if callable(shape):
            self.name, self.function = None, as_function(shape, "shape")
        elif shape in ("gaussian", *_COMPACT):
            self.name, self.function = shape, None
        else:
            raise ValueError(f"`shape` must be a function or one of {['gaussian', *_COMPACT]}, not {shape!r}.")

    def requirements(self) -> Requirements:
        return {"`bandwidth` must be positive and finite in the float type.": is_positive(self.bandwidth)}

    @property
    def size(self) -> Numbers:
        return self.bandwidth

    def resized(self, size: Numbers) -> "Kernel":
        return Kernel(size, self.name or cast(Callable, self.function))

    def check(self, n: int, d: int) -> None:
        check_per_coordinate(self.bandwidth, "bandwidth", d)

    @property
    def local(self) -> bool:
        return self.name in _COMPACT

    def reach(self, point: Point, x: Covariates, present: Present) -> Float[Array, "*d"]:
        return jnp.asarray(self.bandwidth)

    def weigh(self, point: Point, x: Covariates, present: Present) -> Float[Array, " n"]:
        if self.name != "gaussian":
            return across_coordinates(jnp.multiply, self._factor, point, x, self.bandwidth)
        rate = _reciprocal(self.bandwidth) * 0.5**0.5
        cost = across_coordinates(jnp.add, lambda gap, rate: (gap * rate) ** 2, point, x, rate)
        return jnp.exp(jnp.where(present, -cost, -jnp.inf))

    def weigh_present(self, point: Point, x: Covariates, present: Present) -> Float[Array, " n"]:
        # A mask after the exponential would make XLA:CPU store the weights twice.
        return (self.weigh if self.name == "gaussian" else super().weigh_present)(point, x, present)

    def log_weigh(
        self, points: Float[Array, "slots d"], x: Covariates, present: Present, order: int
    ) -> Float[Array, "slots n"]:
        if self.name == "gaussian":
            return -_gaussian_costs(points, x, jnp.asarray(self.bandwidth))

        def term(gap: Array, bandwidth: Array) -> Array:
            return log(self._factor(gap, bandwidth))

        return jax.vmap(lambda point: across_coordinates(jnp.add, term, point, x, self.bandwidth))(points)

    def _factor(self, gap: Float[Array, " n"], bandwidth: Float[Array, ""]) -> Float[Array, " n"]:
        if self.function is not None:
            value = jax.vmap(self.function)(gap / bandwidth).astype(gap.dtype)
            if value.shape != gap.shape:
                raise ValueError(f"`shape` must return a scalar, not an array of shape {value.shape[1:]}.")
            return jnp.where(value < 0, jnp.nan, value)
        slack = bandwidth - abs(gap)
        return _COMPACT[str(self.name)](jnp.where(slack > 0, slack, 0) * _reciprocal(bandwidth))


def _reciprocal(value: Numbers) -> Array:
    """1 / value. Its derivative is formed without 1 / value², which overflows for small bandwidths."""
    logarithm = jnp.log(value)
    return stop_gradient(jnp.reciprocal(value)) * jnp.exp(stop_gradient(logarithm) - logarithm)


def _gaussian_costs(points: Float[Array, "slots d"], x: Covariates, bandwidth: Array) -> Float[Array, "slots n"]:
    """Σ_c u_c² / 2, less a constant in each slot: finite, and in the right order, for any finite input."""
    # Measured from the nearest point of the data's bounding box, rows stay apart however far the query is.
    anchors = jnp.clip(points, *stop_gradient((x.min(0), x.max(0))))

    def over_rows(combine: Callable, term: Callable, rate: Array, *extra: Array) -> Array:
        def slot(anchor: Point, beyond: Point, *extra: Array) -> Array:
            def factors(gap: Array, beyond: Array, rate: Array) -> Array:
                return term(gap, gap / 2 + beyond, rate, *extra)

            return across_coordinates(combine, factors, anchor, x, beyond, rate)

        return jax.vmap(slot)(anchors, points - anchors, *extra)

    def log2_cost(gap: Array, reach: Array, rate: Array) -> Array:
        return jnp.log2(abs(gap)) + jnp.log2(abs(reach)) + 2 * jnp.log2(rate)

    def cost(gap: Array, reach: Array, rate: Array, wanted: Array) -> Array:
        wanted &= gap != 0
        return (jnp.where(wanted, gap, 0) * rate) * (jnp.where(wanted, reach, 0) * rate)

    # Past `decisive`, one rounding error in a cost outweighs any sum of rows. Only the order of such costs
    # and of their sums matters, so one common factor can bring them back into range.
    info, rate = jnp.finfo(x.dtype), _reciprocal(bandwidth)
    decisive = info.nmant + 12

    def of_any_size() -> Array:
        size = stop_gradient(over_rows(jnp.maximum, log2_cost, rate))
        huge = size > decisive
        shrink = power_of_two(jnp.minimum(decisive + 12 - jnp.where(huge, size, jnp.inf).min(), 0) / 2)
        shrunk = jnp.minimum(over_rows(jnp.add, cost, rate * shrink, huge), info.max / 2**10)
        return jnp.where(huge, stop_gradient(shrunk), over_rows(jnp.add, cost, rate, ~huge))

    # No row costs more than the box's farthest corner. Where that is modest, the logarithms can be spared.
    widths = x.max(0) - x.min(0)
    corner = ((widths * rate) * ((widths / 2 + abs(points - anchors)) * rate)).sum(1)
    return jax.lax.cond(
        eqxi.unvmap_all((corner < 2.0**decisive).all()),
        lambda: over_rows(jnp.add, lambda gap, reach, rate: (gap * rate) * (reach * rate), rate),
        of_any_size,
    )
