"""Statistics that depend on the order of scalar responses."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool

from .._checks import Requirements, whole_number
from ._base import ONE, Ranked, RankedTerms, Responses


class _Comparison(Ranked):
    """Whether the first slot's leading column exceeds the second's, with a tie counted as half."""

    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = False
    jumps_at_ties = True

    def bounds(self, diagonal: bool) -> tuple[float, float]:
        return 0, 1

    def h(self, *y: Array) -> Array:
        first, second = (response.ravel()[0] for response in y)
        return jnp.where(first > second, 1.0, jnp.where(first == second, 0.5, 0.0))

    def factors(self, y: Array) -> Sequence[Array]:
        return []

    def terms(self) -> RankedTerms:
        return {(0, (ONE, ONE)): 1}


class Greater(_Comparison):
    """h = 1[y_1 > y_2] + ½·1[y_1 = y_2]: the probability that the first point's response ranks higher."""

    constant_on_diagonal = True
    width = 1
    shift_invariant = True


class GiniMeanDifference(Ranked):
    """h = |y_1 − y_2|: the mean absolute difference."""

    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = True
    width = 1
    shift_invariant = True

    def bounds(self, diagonal: bool) -> tuple[float, float]:
        return 0, math.inf

    def h(self, *y: Array) -> Array:
        return abs(y[0] - y[1])

    def terms(self) -> RankedTerms:
        first, second = (0, ONE), (ONE, 0)
        return {(0, first): 1, (0, second): -1, (1, second): 1, (1, first): -1}


class Maximum(Ranked):
    """h = max(y_1, …, y_k): the expected best of k."""

    order: int = eqx.field(static=True)
    symmetric: ClassVar[bool] = True
    width = 1

    def __init__(self, order: int = 2):
        self.order = whole_number(order, "order")

    def h(self, *y: Array) -> Array:
        return functools.reduce(jnp.maximum, y)

    def terms(self) -> RankedTerms:
        slots = range(self.order)
        return {(top, tuple(0 if slot == top else ONE for slot in slots)): 1 for top in slots}


class AUC(_Comparison):
    """The area under the ROC curve, for y = (score, label in {0, 1}).

    It is `Greater` of the scores, over tuples with label 1 in the first slot and 0 in the second.
    """

    width = 2
    shift_invariant = (True, False)

    def response_requirements(self, y: Responses) -> Requirements:
        message = "AUC needs `y` to hold scores in its first column and labels 0 or 1 in its second."
        return {message: (y[:, 1] == 0) | (y[:, 1] == 1)}

    def eligible(self, y: Responses) -> tuple[Bool[Array, " n"], ...]:
        return y[:, 1] == 1, y[:, 1] == 0
