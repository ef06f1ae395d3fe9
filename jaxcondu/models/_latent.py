"""A hidden state, observed through noise."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray

from .._checks import Requirements, is_positive, require_instance
from .._inputs import Numbers, as_function, as_parameter
from ..processes import Process
from ._base import Model, Posterior, as_noise, draw_noise, evaluate


class Latent(Model):
    """X_i = link(Y_i) + scale·ε_i, where the response Y is the hidden state. Harel and Puri (3.4).

    Args:
        state: the process Y.
        link: a function of one state, returning a scalar or a vector.
        scale: a positive number, or one for each coordinate of X.
        noise: the process ε, independent of Y. The default is independent standard normal.
    """

    state: Process
    link: Callable
    scale: Numbers
    noise: Process

    def __init__(self, state: Process, link: Callable, scale: Any = 1.0, noise: Process | None = None):
        require_instance(state, Process, "state", "jaxcondu.processes.AR1(0.8)")
        self.state = state
        self.link = as_function(link, "link")
        self.scale = as_parameter(scale, "scale", axes=1)
        self.noise = as_noise(noise)

    def requirements(self) -> Requirements:
        return {"`scale` must be positive and finite.": is_positive(self.scale)}

    def draw(self, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
        for_state, for_noise = jax.random.split(key)
        y = self.state.draw(for_state, n)
        signal = jax.vmap(self._signal)(y)
        return signal + self.scale * draw_noise(self.noise, for_noise, signal.shape), y

    def conditional(self, point: Array) -> Posterior:
        def log_likelihood(state: Array) -> Array:
            return self.noise.marginal().log_density((point - self._signal(state)) / self.scale).sum()

        return Posterior(self.state.marginal(), log_likelihood)

    def _signal(self, state: Array) -> Array:
        signal = evaluate(self.link, state, "link")
        if self.scale.shape not in ((), (1,), signal.shape):
            raise ValueError(f"`scale` has shape {self.scale.shape}, but `link` returns shape {signal.shape}.")
        return signal
