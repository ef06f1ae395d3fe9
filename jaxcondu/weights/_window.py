"""Window weights."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._checks import Requirements
from .._inputs import Numbers, as_parameter
from ._base import Covariates, Point, Present, Tunable, across_coordinates, check_per_coordinate


class Window(Tunable):
    """w = 1 in the closed box |x_c − X_c| ≤ radius_c, and 0 outside it. Harel and Puri (2.3).

    Args:
        radius: one positive number, or one for each coordinate.
    """

    radius: Numbers
    wide_ranging: ClassVar[bool] = False

    def __init__(self, radius: Any):
        self.radius = as_parameter(radius, "radius", axes=1)

    def requirements(self) -> Requirements:
        return {"`radius` must be positive.": self.radius > 0}

    @property
    def size(self) -> Numbers:
        return self.radius

    def resized(self, size: Numbers) -> "Window":
        return Window(size)

    def check(self, n: int, d: int) -> None:
        check_per_coordinate(self.radius, "radius", d)

    @property
    def local(self) -> bool:
        return True

    def reach(self, point: Point, x: Covariates, present: Present) -> Float[Array, "*d"]:
        return jnp.asarray(self.radius)

    def weigh(self, point: Point, x: Covariates, present: Present) -> Float[Array, " n"]:
        inside = across_coordinates(jnp.logical_and, lambda gap, r: abs(gap) <= r, point, x, self.radius)
        return inside.astype(x.dtype)
