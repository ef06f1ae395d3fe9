"""A model made from a user's functions."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from .._checks import require_instance
from .._inputs import as_function
from ..laws import Law
from ._base import Model


class Custom(Model):
    """Your own sampler, with your own conditional law or your own m.

    Args:
        sample: `sample(key, n)`, returning `(x, y)` that are stationary from the first pair.
        conditional: `conditional(point)`, returning the law of Y given X = point, from `jaxcondu.laws`.
        truth: in its place, `truth(statistic, x_1, …, x_k)`, returning m at single points.
        consecutive: `consecutive(points)`, returning the law of k consecutive responses given their covariates.
            Only `error_rate` under "joint" needs it.
    """

    sampler: Callable
    law: Callable | None
    truth: Callable | None
    joint_law: Callable | None

    def __init__(
        self,
        sample: Callable,
        conditional: Callable | None = None,
        truth: Callable | None = None,
        consecutive: Callable | None = None,
    ):
        self.sampler = as_function(sample, "sample")
        self.law = None if conditional is None else as_function(conditional, "conditional")
        self.truth = None if truth is None else as_function(truth, "truth")
        self.joint_law = None if consecutive is None else as_function(consecutive, "consecutive")

    def draw(self, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
        pair = self.sampler(key, n)
        arrays = tuple(map(jnp.asarray, pair)) if isinstance(pair, tuple | list) else ()
        if len(arrays) != 2 or any(array.ndim not in (1, 2) or len(array) != n for array in arrays):
            raise ValueError("`sample(key, n)` must return `(x, y)`, each of shape (n,) or (n, columns).")
        return arrays[0], arrays[1]

    def conditional(self, point: Array) -> Law:
        if self.law is None:
            raise ValueError("The truth cannot be had: give this Custom model a `conditional` law or a `truth`.")
        return _checked(self.law(point), "conditional(point)")

    def consecutive(self, points: Array) -> Law:
        if self.joint_law is None:
            return super().consecutive(points)
        return _checked(self.joint_law(points), "consecutive(points)")

    @property
    def own_truth(self) -> Callable | None:
        return self.truth


def _checked(law: Law, name: str) -> Law:
    require_instance(law, Law, name, "jaxcondu.laws.Gaussian(mean, scale)")
    return law
