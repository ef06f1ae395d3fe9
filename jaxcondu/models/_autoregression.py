"""A series regressed on its own past."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from .._checks import Requirements, whole_number
from ..laws import Law
from ..processes import Process
from ..processes._independent import Independent
from ..processes._recursions import iterate
from ._base import Curve, Model, as_curve, as_noise, curve_requirements, curve_values, evaluate


class Autoregression(Model):
    """Y_i = mean(X_i) + scale(X_i)·ε_i, where X_i = Y_{i−1}, or (Y_{i−1}, …, Y_{i−lags}).

    It is stationary only if `mean` and `scale` keep the series from drifting away.

    Args:
        mean: a function of one covariate, or a constant.
        scale: likewise.
        noise: independent scalars ε. The default is standard normal.
        lags: the number of past values in X.
        burn_in: the least number of steps to drop, after a start at 0.
    """

    mean: Curve
    scale: Curve
    noise: Process
    lags: int = eqx.field(static=True)
    burn_in: int = eqx.field(static=True)

    def __init__(
        self, mean: Any, scale: Any = 1.0, noise: Process | None = None, lags: int = 1, burn_in: int = 500
    ):
        self.mean, self.scale = as_curve(mean, "mean", axes=0), as_curve(scale, "scale", axes=0)
        self.noise = as_noise(noise)
        if not isinstance(self.noise, Independent) or self.noise.shape:
            raise ValueError("Autoregression's `noise` must be independent scalars, such as `StudentT(5)`.")
        self.lags, self.burn_in = whole_number(lags, "lags"), whole_number(burn_in, "burn_in", least=0)

    def requirements(self) -> Requirements:
        return curve_requirements(self.mean, self.scale)

    def draw(self, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
        def step(past: Array, noise: Array) -> tuple[Array, tuple[Array, Array]]:
            mean, scale = self._location_and_scale(past)
            y = mean + scale * noise
            return (jnp.append(y, past[:-1]) if past.ndim else y), (past, y)

        return iterate(step, jnp.zeros(() if self.lags == 1 else self.lags), self.noise.draw, key, n, self.burn_in)

    def conditional(self, point: Array) -> Law:
        return self.noise.marginal().affine(*self._location_and_scale(point))

    def consecutive(self, points: Array) -> Law:
        """Every response but the last is known, as the next covariate."""
        return self.conditional(points[-1]).image(lambda last: jnp.append(_known(points), last))

    def summary(self, points: Array) -> Array:
        return jnp.append(_known(points), curve_values(points[-1:], self.mean, self.scale))

    def _location_and_scale(self, point: Array) -> tuple[Array, Array]:
        return evaluate(self.mean, point, "mean", axes=0), evaluate(self.scale, point, "scale", axes=0)


def _known(points: Array) -> Array:
    return points.reshape(len(points), -1)[1:, 0]
