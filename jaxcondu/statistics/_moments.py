"""Statistics that are polynomials in the responses."""

import itertools
import math
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from .._checks import whole_number
from .._numerics import power_of_two
from ._base import ONE, Outcome, Responses, SumOfProducts, Terms, apply_where_defined, as_correlation


class Mean(SumOfProducts):
    """h = y: the regression function, of each column if y has several."""

    order: ClassVar[int] = 1
    symmetric: ClassVar[bool] = True

    def h(self, *y: Array) -> Array:
        return y[0]

    def factors(self, y: Array) -> Sequence[Array]:
        return [y]

    def terms(self) -> Terms:
        return {(0,): 1}


class Product(SumOfProducts):
    """h = y_1 ⋯ y_k: the product of the conditional means at the k points."""

    order: int = eqx.field(static=True)
    symmetric: ClassVar[bool] = True
    width = 1

    def __init__(self, order: int = 2):
        self.order = whole_number(order, "order")

    def h(self, *y: Array) -> Array:
        return math.prod(y[1:], start=y[0])

    def factors(self, y: Array) -> Sequence[Array]:
        return [y]

    def terms(self) -> Terms:
        return {(0,) * self.order: 1}


class Variance(SumOfProducts):
    """h = (y_1 − y_2)² / 2: on the diagonal, the conditional variance."""

    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = True
    width = 1
    shift_invariant = True

    def bounds(self, diagonal: bool) -> tuple[float, float]:
        return 0, math.inf

    def h(self, *y: Array) -> Array:
        return (y[0] - y[1]) ** 2 / 2

    def factors(self, y: Array) -> Sequence[Array]:
        return [y, y * y]

    def terms(self) -> Terms:
        return {(1, ONE): 0.5, (ONE, 1): 0.5, (0, 0): -1}


class Covariance(SumOfProducts):
    """h = (u_1 − u_2)(v_1 − v_2) / 2 for y = (u, v): on the diagonal, the conditional covariance."""

    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = True
    width = 2
    shift_invariant = True

    def h(self, *y: Array) -> Array:
        u, v = y[0] - y[1]
        return u * v / 2

    def factors(self, y: Array) -> Sequence[Array]:
        u, v = y
        return [u, v, u * v]

    def terms(self) -> Terms:
        return {(2, ONE): 0.5, (ONE, 2): 0.5, (0, 1): -0.5, (1, 0): -0.5}


class Correlation(SumOfProducts):
    """Pearson's correlation of y = (u, v): `Covariance` over the roots of the two columns' `Variance`."""

    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = True
    width = 2
    shift_invariant = True

    @property
    def normalised_by_spread(self) -> bool:
        return True

    def bounds(self, diagonal: bool) -> tuple[float, float]:
        return -1, 1

    def prepare(self, y: Responses) -> Responses:
        # The units cancel, so choose ones in which squares stay in range.
        y = super().prepare(y)
        return y * power_of_two(-jnp.log2(abs(y)).mean(0, where=y != 0))

    def h(self, *y: Array) -> Array:
        u, v = y[0] - y[1]
        return jnp.stack([u * v, u * u, v * v])

    def factors(self, y: Array) -> Sequence[Array]:
        u, v = y
        return [u, v, u * v, u * u, v * v]

    def terms(self) -> Terms:
        u, v, uv, uu, vv = range(5)
        return {
            **{(uv, ONE): (1, 0, 0), (ONE, uv): (1, 0, 0), (u, v): (-1, 0, 0), (v, u): (-1, 0, 0)},
            **{(uu, ONE): (0, 1, 0), (ONE, uu): (0, 1, 0), (u, u): (0, -2, 0)},
            **{(vv, ONE): (0, 0, 1), (ONE, vv): (0, 0, 1), (v, v): (0, 0, -2)},
        }

    def finish(self, mean: Outcome) -> Outcome:
        return apply_where_defined(as_correlation, mean)


class CentralMoment(SumOfProducts):
    """h = (y_1 − y_2) ⋯ (y_1 − y_{p+1}), of order p + 1: on the diagonal, the p-th central moment."""

    degree: int = eqx.field(static=True)
    symmetric: ClassVar[bool] = False
    width = 1
    shift_invariant = True

    def __init__(self, degree: int):
        self.degree = whole_number(degree, "degree")

    @property
    def order(self) -> int:
        return self.degree + 1

    def h(self, *y: Array) -> Array:
        return math.prod((y[0] - other for other in y[2:]), start=y[0] - y[1])

    def factors(self, y: Array) -> Sequence[Array]:
        return [y**power for power in range(1, self.order)]

    def terms(self) -> Terms:
        # Each bracket gives either y_1 or its own −y_j. The factor y^p has index p − 1, and y^0 is ONE.
        choices = itertools.product((ONE, 0), repeat=self.degree)
        return {(others.count(ONE) - 1, *others): (-1) ** others.count(0) for others in choices}
