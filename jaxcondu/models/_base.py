"""What `truth` and `risk` ask of a model."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import require_instance
from .._inputs import Numbers, as_function, as_parameter
from ..processes import Normal, Process
from ..processes._base import Simulator
from ..processes._marginals import Marginal


class LocationScale(NamedTuple):
    """The law of location + scale·ε, where the coordinates of ε are independent draws of `noise`."""

    location: Float[Array, "*s"]
    scale: Float[Array, "*s"]
    noise: Marginal


class Posterior(NamedTuple):
    """A prior with independent coordinates, reweighted by a likelihood."""

    prior: Marginal
    log_likelihood: Callable[[Array], Float[Array, ""]]


class Model(Simulator[tuple[Array, Array]]):
    """A sequence of pairs: `sample(key, n)` returns `(x, y)`."""

    @abc.abstractmethod
    def conditional(self, point: Float[Array, "*d"]) -> LocationScale | Posterior:
        """The law of Y_i given X_i = point."""

    def shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shapes of one covariate and of one response."""
        x, y = jax.eval_shape(lambda: self.draw(jax.random.key(0), 1))
        return x.shape[1:], y.shape[1:]


def as_curve(value: Any, name: str) -> Callable | Numbers:
    """A function of a row, or a constant in its place."""
    return as_function(value, name) if callable(value) else as_parameter(value, name, axes=1)


def evaluate(curve: Callable | Numbers, row: Array, name: str) -> Array:
    value = jnp.asarray(curve(row) if callable(curve) else curve, float)
    if value.ndim > 1:
        raise ValueError(f"`{name}` must return a scalar or a vector for one row, not shape {value.shape}.")
    return value


def as_noise(noise: Process | None) -> Process:
    noise = Normal() if noise is None else noise
    require_instance(noise, Process, "noise", "jaxcondu.processes.AR1(0.5)")
    return noise


def draw_noise(noise: Process, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Noise of shape (n,) or (n, s). A scalar process is drawn independently for each column."""
    if noise.shape == shape[1:]:
        return noise.draw(key, shape[0])
    if noise.shape:
        raise ValueError(f"`noise` has d = {noise.d}, but it is added to values of shape {shape[1:]}.")
    return jax.vmap(lambda key: noise.draw(key, shape[0]), out_axes=1)(jax.random.split(key, shape[1]))
