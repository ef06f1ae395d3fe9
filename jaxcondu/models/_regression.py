"""Responses that are an affine function of noise, given the covariate."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from .._checks import Requirements, require_instance
from ..laws import Gaussian, Law
from ..laws._base import scaled
from ..processes import Process
from ..processes._derived import slowest_rate
from ._base import (
    Curve,
    Model,
    as_curve,
    as_noise,
    curve_requirements,
    curve_values,
    draw_noise,
    evaluate,
    has_columns,
)


class _LocationScale(Model):
    covariate: eqx.AbstractVar[Process]
    noise: eqx.AbstractVar[Process]

    @abc.abstractmethod
    def location_and_scale(self, point: Array) -> tuple[Array, Array]:
        """The scale has the location's shape, or is a matrix with a row for each of its entries."""

    def draw(self, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
        for_covariate, for_noise = jax.random.split(key)
        x = self.covariate.draw(for_covariate, n)
        return x, jax.vmap(self._respond)(x, draw_noise(self.noise, for_noise, n, self._noise_shape(x[0])))

    def conditional(self, point: Array) -> Law:
        law, shape = self.noise.marginal(), self._noise_shape(point)
        law = law.repeated(shape[0]) if has_columns(self.noise, shape) else law
        return law.affine(*self.location_and_scale(point))

    def consecutive(self, points: Array) -> Law:
        law, shape = self.noise.consecutive(len(points)), self._noise_shape(points[0])
        if has_columns(self.noise, shape):
            law = law.repeated(shape[0]).image(jnp.transpose)
        return law.image(lambda noise: jax.vmap(self._respond)(points, noise))

    def mixing_rate(self) -> ArrayLike:
        return slowest_rate(self.covariate, self.noise)

    def _respond(self, point: Array, noise: Array) -> Array:
        location, scale = self.location_and_scale(point)
        return location + scaled(scale, noise)

    def _noise_shape(self, point: Array) -> tuple[int, ...]:
        return jax.eval_shape(lambda point: self.location_and_scale(point)[1], point).shape[-1:]


class Regression(_LocationScale):
    """Y_i = mean(X_i) + scale(X_i)·ε_i.

    Args:
        covariate: the process X, which may be `Time()`.
        mean: a function of one covariate, or a constant. If it is a vector, so is Y.
        scale: a function of one covariate, or a constant: a scalar of at least 0, one for each column, or a
            matrix that mixes the columns of ε.
        noise: the process ε, independent of X. The default is independent standard normal.
    """

    covariate: Process
    mean: Curve
    scale: Curve
    noise: Process

    def __init__(self, covariate: Process, mean: Any, scale: Any = 1.0, noise: Process | None = None):
        require_instance(covariate, Process, "covariate", "jaxcondu.processes.AR1(0.7)")
        self.covariate = covariate
        self.mean = as_curve(mean, "mean")
        self.scale = as_curve(scale, "scale", axes=2)
        self.noise = as_noise(noise)

    def requirements(self) -> Requirements:
        return curve_requirements(self.mean, self.scale)

    def summary(self, points: Array) -> Array:
        return curve_values(points, self.mean, self.scale)

    def location_and_scale(self, point: Array) -> tuple[Array, Array]:
        mean, scale = evaluate(self.mean, point, "mean"), evaluate(self.scale, point, "scale", axes=2)
        shapes = mean.shape, scale.shape[:1], () if scale.ndim == 2 else self.noise.shape
        if len(set(shapes) - {(), (1,)}) > 1:
            raise ValueError(
                f"`mean`, `scale` and `noise` have shapes {mean.shape}, {scale.shape} and {self.noise.shape}. "
                "Each must be a scalar or have one entry for each column of the response."
            )
        shape = jnp.broadcast_shapes(*shapes)
        return jnp.broadcast_to(mean, shape), jnp.broadcast_to(scale, shape + scale.shape[1:])


class Copula(_LocationScale):
    """Y = (U, V) with standard normal margins, joined by the Gaussian copula whose Kendall's tau is tau(X).

    Args:
        covariate: the process X.
        tau: a function of one covariate, or a constant, from −1 to 1. The correlation is sin(π·tau/2).
        noise: a scalar Gaussian process such as `AR1(0.7)`, to make Y serially dependent. It is drawn twice, and
            scaled to variance 1.
    """

    covariate: Process
    tau: Curve
    noise: Process

    def __init__(self, covariate: Process, tau: Any, noise: Process | None = None):
        require_instance(covariate, Process, "covariate", "jaxcondu.processes.AR1(0.7)")
        self.covariate = covariate
        self.tau = as_curve(tau, "tau", axes=0)
        self.noise = as_noise(noise)

    def requirements(self) -> Requirements:
        return {"`tau` must lie between -1 and 1.": callable(self.tau) or abs(self.tau) <= 1}

    def summary(self, points: Array) -> Array:
        return curve_values(points, self.tau)

    def location_and_scale(self, point: Array) -> tuple[Array, Array]:
        law = self.noise.marginal()
        if not isinstance(law, Gaussian) or law.shape:
            raise ValueError("Copula's `noise` must be a scalar Gaussian process, such as `AR1(0.7)`.")
        tau = evaluate(self.tau, point, "tau", axes=0)
        angle = jnp.where(abs(tau) <= 1, tau, jnp.nan) * jnp.pi / 2
        return jnp.zeros(2), jnp.array([[1, 0], [jnp.sin(angle), jnp.cos(angle)]]) / law.deviation
