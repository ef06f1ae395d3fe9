"""A hidden state, observed through noise."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from .._checks import Requirements, is_finite, is_positive, require_instance
from .._compiler import stored
from .._inputs import Numbers, as_parameter
from .._numerics import product
from ..laws import Gaussian, Law
from ..laws._base import Box, Continuous, Derived, Factorised, Node, independent_log_density, scaled
from ..laws._gaussian import gram, root
from ..processes import Process
from ..processes._derived import slowest_rate
from ._base import Curve, Model, as_curve, as_noise, draw_noise, evaluate, has_columns
from ._dependence import is_columnwise


class Latent(Model):
    """X_i = link(Y_i) + scale·ε_i, where the response Y is the hidden state. Harel and Puri (3.4) to (3.7).

    Args:
        state: the process Y.
        link: a function of one state, returning a scalar or a vector. A number or a matrix stands for a linear
            link, whose truth has a closed form if the state and the noise are Gaussian.
        scale: a positive number, or one for each coordinate of X.
        noise: the process ε, independent of Y. The default is independent standard normal.
    """

    state: Process
    link: Curve
    scale: Numbers
    noise: Process

    def __init__(self, state: Process, link: Any, scale: Any = 1.0, noise: Process | None = None):
        require_instance(state, Process, "state", "jaxcondu.processes.AR1(0.8)")
        self.state = state
        self.link = as_curve(link, "link", axes=2)
        self.scale = as_parameter(scale, "scale", axes=1)
        self.noise = as_noise(noise)

    def requirements(self) -> Requirements:
        return {
            "`link` must be finite.": callable(self.link) or is_finite(self.link),
            "`scale` must be positive and finite.": is_positive(self.scale),
        }

    def draw(self, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
        for_state, for_noise = jax.random.split(key)
        y = self.state.draw(for_state, n)
        signal = jax.vmap(self._signal)(y)
        return signal + self.scale * draw_noise(self.noise, for_noise, n, signal.shape[1:]), y

    def conditional(self, point: Array) -> Law:
        prior, noise = self.state.marginal(), self.noise.marginal()
        columns = has_columns(self.noise, point.shape)
        if not callable(self.link) and isinstance(prior, Gaussian) and isinstance(noise, Gaussian):
            errors = (noise.repeated(len(point)) if columns else noise).affine(0, self.scale)
            return _kalman(prior, self._signal, errors, point)

        def residual(state: Array) -> Array:
            """XLA:CPU vectorises over nodes only if the signal's columns are split before they meet a point."""
            signal = self._signal(state)
            xs, rates = (jnp.broadcast_to(each, signal.shape).ravel() for each in (point, 1 / self.scale))
            entries = zip(xs, stored(list(signal.ravel())), rates)
            return jnp.stack([(x - mean) * rate for x, mean, rate in entries]).reshape(signal.shape)

        posterior = _observe(prior, residual, noise, columns)
        if columns and isinstance(prior, Gaussian) and isinstance(posterior, Continuous):
            return _OfNormal(posterior, prior, self._signal, residual, noise)
        return posterior

    def consecutive(self, points: Array) -> Law:
        k, columns = len(points), has_columns(self.noise, points.shape[1:])

        def residual(states: Array) -> Array:
            residuals = (points - jax.vmap(self._signal)(states)) / self.scale
            return residuals.T if columns else residuals

        return _observe(self.state.consecutive(k), residual, self.noise.consecutive(k), columns)

    def summary(self, points: Array) -> Array:
        """Whatever the link does, the noise smooths the law over its own width."""
        return points.ravel()

    def mixing_rate(self) -> ArrayLike:
        return slowest_rate(self.state, self.noise)

    def _signal(self, state: Array) -> Array:
        if callable(self.link):
            signal = evaluate(self.link, state, "link")
        elif self.link.shape[-1:] in ((), (state.size,)) or (self.link.ndim, state.ndim) == (1, 0):
            signal = scaled(jnp.asarray(self.link), state)
        else:
            raise ValueError(f"`link` has shape {self.link.shape}, but a state has shape {state.shape}.")
        if self.scale.shape not in ((), signal.shape) and not (self.scale.shape == (1,) and signal.ndim):
            raise ValueError(f"`scale` has shape {self.scale.shape}, but `link` returns shape {signal.shape}.")
        return signal


def _observe(prior: Law, residual: Callable[[Array], Array], noise: Law, columns: bool) -> Law:
    """The posterior, given that `residual(state)` is a draw of the noise, or with `columns` several."""

    def log_likelihood(state: Array) -> Array:
        return independent_log_density(noise, residual(state)) if columns else noise.log_density(residual(state))

    if (box := noise.box()) and isinstance(prior, Continuous):
        return _Blurred(prior, residual, box)
    return prior.given(log_likelihood)


class _OfNormal(Derived):
    """The posterior of a normal state, where each entry of `residual` is a draw of the noise on its own."""

    prior: Gaussian
    signal: Callable[[Array], Array]
    residual: Callable[[Array], Array]
    noise: Law

    def transport(self, z: Array) -> Node:
        return self.base.transport(z)

    def factorised(self) -> Factorised | None:
        if not is_columnwise(self.signal, self.prior.shape):
            return None
        mean, own = self.prior.mean, self.prior.root
        exists = (jnp.diag(root(gram(own))) > 0).all()
        prior = Gaussian(mean, jnp.where(exists, own, jnp.eye(len(own), own.shape[1])))
        spread = prior.deviation

        def column(index: int) -> Any:
            return _observe(Gaussian(), lambda z: self.residual(mean + spread * z)[index], self.noise, False)

        return Factorised(prior.aligned(), list(map(column, range(len(mean)))), exists)


class _Blurred(Derived):
    """Under uniform noise, which cuts the prior off at the edges of a box."""

    residual: Callable[[Array], Array]
    noise: Box

    @property
    def blurred(self) -> bool:
        return True

    def transport(self, z: Array) -> Node:
        return self.base.transport(z)

    def inside(self, z: Array, cell: ArrayLike) -> ArrayLike:
        def residual(z: Array) -> Array:
            return self.residual(self.transport(z)[0])

        slopes = jax.lax.stop_gradient(jax.jacfwd(residual)(z))
        blur = cell * jnp.sqrt(sum(each**2 for each in jnp.moveaxis(slopes, -1, 0)))
        rates = stored(list(1 / jnp.maximum(blur, 1e-12).ravel()))
        entries = zip(rates, *map(jnp.ravel, jnp.broadcast_arrays(residual(z), *self.noise)))
        shares = (
            _step((value - (centre - half)) * rate) - _step((value - (centre + half)) * rate)
            for rate, value, centre, half in entries
        )
        return math.prod(shares, start=self.base.inside(z, cell))


def _step(t: Array) -> Array:
    """From −1/2 to 1/2: the integral of the cubic kernel of Keys (1981), for nodes that are 1 apart.

    It overshoots, so that the kernel has no variance. A jump then costs the fourth power of the nodes' spacing.
    """
    size = jnp.minimum(abs(t), 2)
    inner, left = t + t * size**2 * (3 / 8 * size - 5 / 6), 2 - size
    outer = 0.5 + left**3 * (1 / 6 - left / 8)
    return jnp.where(size < 1, inner, jnp.where(t < 0, -outer, outer))


def _kalman(prior: Gaussian, link: Callable[[Array], Array], errors: Gaussian, point: Array) -> Gaussian:
    """The posterior under a linear link. Its covariance is formed as a sum of squares, which cannot cancel."""
    seen = jax.vmap(lambda column: link(column.reshape(prior.shape)).ravel(), 1, 1)(prior.root)
    cross = product("ik,jk->ij", seen, prior.root)
    gain = jnp.linalg.solve(gram(seen) + gram(errors.root), cross).T
    surprise = (point - link(prior.mean) - errors.mean).ravel()
    parts = prior.root - product("ij,jk->ik", gain, seen), product("ij,jk->ik", gain, errors.root)
    mean = prior.mean + product("ij,j->i", gain, surprise).reshape(prior.shape)
    return Gaussian(mean, root(gram(jnp.hstack(parts))))
