"""A law of which little is known."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ._base import Law, LogLikelihood, MeanAndCovariance, Value, affine_moments, repeated_moments


class Moments(Law):
    """Known only by its mean and its covariance, or its variance if it is of a scalar."""

    mean: Value
    covariance: Float[Array, "size size"]

    def __init__(self, mean: Any, covariance: Any):
        self.mean = jnp.asarray(mean, float)
        self.covariance = jnp.asarray(covariance, float).reshape(self.mean.size, self.mean.size)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def moments(self) -> MeanAndCovariance:
        return self.mean, self.covariance

    def affine(self, location: ArrayLike, scale: ArrayLike) -> "Moments":
        return Moments(*affine_moments(self.moments(), jnp.asarray(location, float), jnp.asarray(scale, float)))

    def repeated(self, count: int) -> "Moments":
        return Moments(*repeated_moments(self.moments(), count))

    def image(self, fn: Callable[[Value], Array]) -> NoReturn:
        self.refuse()

    def given(self, log_likelihood: LogLikelihood) -> NoReturn:
        self.refuse()

    def refuse(self) -> NoReturn:
        raise ValueError(
            "The truth cannot be had: only the mean and covariance of this law are known, as for GARCH and for AR1 "
            "or VARMA with innovations that are not normal. As noise in a regression they serve Mean, Product, "
            "Variance, Covariance and Correlation. Otherwise give your own m to `jaxcondu.models.Custom`."
        )
