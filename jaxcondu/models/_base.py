"""What `truth`, `risk` and `error_rate` ask of a model."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Real

from .._checks import Requirements, is_finite, require_instance
from .._inputs import Numbers, as_function, as_parameter
from ..laws import Law
from ..processes import Normal, Process
from ..processes._base import Simulator

Curve = Callable | Numbers


class Model(Simulator[tuple[Array, Array]]):
    """A sequence of pairs: `sample(key, n)` returns `(x, y)`."""

    @abc.abstractmethod
    def conditional(self, point: Real[Array, "*d"]) -> Law:
        """The law of Y_i given X_i = point."""

    def consecutive(self, points: Real[Array, "k ..."]) -> Law:
        """The law of k consecutive responses, stacked, given their covariates."""
        raise ValueError(
            f"The law of consecutive responses of this {type(self).__name__} model is not known, and error rates "
            "under 'joint' need it. Define `consecutive`, or use the measure 'product'."
        )

    def summary(self, points: Real[Array, "k ..."]) -> Real[Array, " numbers"] | None:
        """A few numbers on which the law of k consecutive responses depends smoothly, and on nothing else.

        Given them, a long simulation interpolates a costly m, wherever that proves accurate.
        """
        return None

    @property
    def own_truth(self) -> Callable | None:
        """`m(statistic, x_1, …, x_k)`, if it is to be used in place of `conditional`."""
        return None

    def covariate_type(self) -> jax.ShapeDtypeStruct:
        """The shape and dtype of one covariate."""
        return jax.eval_shape(lambda: self.draw(jax.random.key(0), 1)[0][0])


def as_curve(value: Any, name: str, axes: int = 1) -> Curve:
    """A function of a row, or a constant in its place."""
    return as_function(value, name) if callable(value) else as_parameter(value, name, axes)


def curve_requirements(mean: Curve, scale: Curve) -> Requirements:
    return {
        "`mean` must be finite.": callable(mean) or is_finite(mean),
        "`scale` must be finite and at least 0.": callable(scale)
        or is_finite(scale) & ((scale >= 0) | (scale.ndim == 2)),
    }


def evaluate(curve: Curve, row: Array, name: str, axes: int = 1) -> Array:
    value = jnp.asarray(curve(row) if callable(curve) else curve, float)
    if value.ndim > axes:
        kind = ["a scalar", "a scalar or a vector", "a scalar, a vector or a matrix"][axes]
        raise ValueError(f"`{name}` must return {kind} for one row, not shape {value.shape}.")
    return value


def curve_values(points: Array, *curves: Curve) -> Array:
    """Of those that are not constant, in one row. If all are, it holds a 0."""
    values = [jnp.asarray(curve(point), float).ravel() for curve in curves if callable(curve) for point in points]
    return jnp.concatenate(values) if values else jnp.zeros(1)


def as_noise(noise: Process | None) -> Process:
    noise = Normal() if noise is None else noise
    require_instance(noise, Process, "noise", "jaxcondu.processes.AR1(0.5)")
    return noise


def has_columns(noise: Process, shape: tuple[int, ...]) -> bool:
    """Whether a scalar process must be drawn once for each column, to give values of this shape."""
    if noise.shape and noise.shape != shape:
        raise ValueError(f"`noise` has d = {noise.shape[0]}, but it is added to values of shape {shape}.")
    return noise.shape != shape


def draw_noise(noise: Process, key: PRNGKeyArray, n: int, shape: tuple[int, ...]) -> Array:
    if not has_columns(noise, shape):
        return noise.draw(key, n)
    return jax.vmap(lambda key: noise.draw(key, n), out_axes=1)(jax.random.split(key, shape[0]))
