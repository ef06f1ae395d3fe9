"""Regression on a stationary covariate."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from .._checks import Requirements, is_finite, require_instance
from .._inputs import Numbers
from ..processes import Process
from ._base import LocationScale, Model, as_curve, as_noise, draw_noise, evaluate


class Regression(Model):
    """Y_i = mean(X_i) + scale(X_i)·ε_i.

    Args:
        covariate: the process X.
        mean: a function of one covariate, or a constant. If it is a vector, so is Y.
        scale: a function of one covariate, or a constant of at least 0; a scalar, or one for each column.
        noise: the process ε, independent of X. The default is independent standard normal.
    """

    covariate: Process
    mean: Callable | Numbers
    scale: Callable | Numbers
    noise: Process

    def __init__(self, covariate: Process, mean: Any, scale: Any = 1.0, noise: Process | None = None):
        require_instance(covariate, Process, "covariate", "jaxcondu.processes.AR1(0.7)")
        self.covariate = covariate
        self.mean = as_curve(mean, "mean")
        self.scale = as_curve(scale, "scale")
        self.noise = as_noise(noise)

    def requirements(self) -> Requirements:
        return {
            "`mean` must be finite.": callable(self.mean) or is_finite(self.mean),
            "`scale` must be finite and at least 0.": callable(self.scale)
            or is_finite(self.scale) & (self.scale >= 0),
        }

    def draw(self, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
        for_covariate, for_noise = jax.random.split(key)
        x = self.covariate.draw(for_covariate, n)
        mean, scale = jax.vmap(lambda row: self.conditional(row)[:2])(x)
        return x, mean + scale * draw_noise(self.noise, for_noise, mean.shape)

    def conditional(self, point: Array) -> LocationScale:
        mean, scale = evaluate(self.mean, point, "mean"), evaluate(self.scale, point, "scale")
        if len({mean.shape, scale.shape, self.noise.shape} - {(), (1,)}) > 1:
            raise ValueError(
                f"`mean`, `scale` and `noise` have shapes {mean.shape}, {scale.shape} and {self.noise.shape}. "
                "Each must be a scalar or have one entry for each column of the response."
            )
        mean, scale, _ = jnp.broadcast_arrays(mean, scale, jnp.zeros(self.noise.shape))
        return LocationScale(mean, scale, self.noise.marginal())
