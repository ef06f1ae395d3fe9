"""Statistics that depend on the order of scalar responses."""

import functools
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool

from .._checks import Requirements, whole_number
from ._base import Elementary, Responses


def _exceeds(a: Array, b: Array) -> Array:
    return jnp.where(a > b, 1.0, jnp.where(a == b, 0.5, 0.0))


class Greater(Elementary):
    """h = 1[y_1 > y_2] + ½·1[y_1 = y_2]: the probability that the first point's response ranks higher."""

    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = False
    width = 1
    shift_invariant = True

    def h(self, *y: Array) -> Array:
        return _exceeds(y[0], y[1])


class GiniMeanDifference(Elementary):
    """h = |y_1 − y_2|: the mean absolute difference."""

    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = True
    width = 1
    shift_invariant = True

    def h(self, *y: Array) -> Array:
        return abs(y[0] - y[1])


class Maximum(Elementary):
    """h = max(y_1, …, y_k): the expected best of k."""

    order: int = eqx.field(static=True)
    symmetric: ClassVar[bool] = True
    width = 1

    def __init__(self, order: int = 2):
        self.order = whole_number(order, "order")

    def h(self, *y: Array) -> Array:
        return functools.reduce(jnp.maximum, y)


class AUC(Elementary):
    """The area under the ROC curve, for y = (score, label in {0, 1}).

    It is `Greater` of the scores, over tuples with label 1 in the first slot and 0 in the second.
    """

    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = False
    width = 2
    shift_invariant = (True, False)

    def response_requirements(self, y: Responses) -> Requirements:
        message = "AUC needs `y` to hold scores in its first column and labels 0 or 1 in its second."
        return {message: (y[:, 1] == 0) | (y[:, 1] == 1)}

    def eligible(self, y: Responses) -> tuple[Bool[Array, " n"], ...]:
        return y[:, 1] == 1, y[:, 1] == 0

    def h(self, *y: Array) -> Array:
        return _exceeds(y[0][0], y[1][0])
