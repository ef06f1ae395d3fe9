"""Nonlinear Markov processes."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from .. import laws
from .._checks import Requirements, is_positive, whole_number
from .._inputs import Numbers, as_function, as_parameter
from ._base import Process
from ._independent import Coordinates, as_innovations, innovation_requirements
from ._recursions import iterate


class Markov(Process):
    """X_i = step(key_i, X_{i−1}), for your own step. It is stationary only as far as the burn-in makes it so.

    Args:
        step: `step(key, state)`, returning the next state.
        initial: a scalar or a vector to start from.
        burn_in: the least number of steps to drop.
    """

    step: Callable
    initial: Numbers
    burn_in: int = eqx.field(static=True)

    def __init__(self, step: Callable, initial: Any = 0.0, burn_in: int = 1000):
        self.step = as_function(step, "step")
        self.initial = as_parameter(initial, "initial", axes=1)
        self.burn_in = whole_number(burn_in, "burn_in", least=0)

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        def step(state: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
            following = jnp.asarray(self.step(key, state), state.dtype)
            if following.shape != state.shape:
                raise ValueError(f"`step` returns shape {following.shape}, but `initial` has shape {state.shape}.")
            return following, following

        return iterate(step, jnp.asarray(self.initial), jax.random.split, key, n, self.burn_in)


class GARCH(Process):
    """GARCH(1,1): X_i = σ_i·e_i, with σ_i² = omega + alpha·X_{i−1}² + beta·σ_{i−1}².

    Args:
        omega: positive.
        alpha: at least 0.
        beta: at least 0, with alpha + beta < 1.
        innovations: as for `AR1`.
        burn_in: steps to drop. σ² starts at its mean, and forgets that at least as fast as (alpha + beta)^i.
    """

    omega: Numbers
    alpha: Numbers
    beta: Numbers
    innovations: Coordinates
    burn_in: int = eqx.field(static=True)

    def __init__(
        self, omega: Any, alpha: Any, beta: Any, innovations: Coordinates | None = None, burn_in: int = 1000
    ):
        self.omega = as_parameter(omega, "omega")
        self.alpha = as_parameter(alpha, "alpha")
        self.beta = as_parameter(beta, "beta")
        self.innovations = as_innovations(innovations)
        self.burn_in = whole_number(burn_in, "burn_in", least=0)

    def requirements(self) -> Requirements:
        return {
            "`omega` must be positive and finite.": is_positive(self.omega),
            "`alpha` and `beta` must be at least 0.": (self.alpha >= 0) & (self.beta >= 0),
            "GARCH is not stationary with a finite variance unless alpha + beta < 1.": self.alpha + self.beta < 1,
            **innovation_requirements(self.innovations),
        }

    @property
    def _variance(self) -> Array:
        return jnp.asarray(self.omega / (1 - self.alpha - self.beta))

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        def step(variance: Array, shock: Array) -> tuple[Array, Array]:
            return variance * (self.alpha * shock**2 + self.beta) + self.omega, jnp.sqrt(variance) * shock

        def shocks(key: PRNGKeyArray, count: int) -> Array:
            return self.innovations.standardised(key, (count,))

        return iterate(step, self._variance, shocks, key, n, self.burn_in)

    def marginal(self) -> laws.Law:
        return laws.Moments(0, self._variance)

    def mixing_rate(self) -> float:
        return math.inf


class Sticky(Process):
    """A chain with a uniform margin on [0, 1], whose β(m) falls exactly as fast as m^−rate.

    From x it jumps with probability x^(1/rate), to a point of density proportional to that same power, and
    otherwise stays. Small values last long.
    """

    rate: Numbers

    def __init__(self, rate: Any):
        self.rate = as_parameter(rate, "rate")

    def requirements(self) -> Requirements:
        return {"`rate` must be positive and finite.": is_positive(self.rate)}

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        # The state is the logarithm of the probability of a jump.
        def step(state: Array, noise: tuple[Array, Array]) -> tuple[Array, Array]:
            return jnp.where(noise[0] < state, noise[1] / (self.rate + 1), state), state

        coins, landings = -jax.random.exponential(key, (2, n + 1))
        return jnp.exp(self.rate * jax.lax.scan(step, landings[0] / self.rate, (coins[1:], landings[1:]))[1])

    def marginal(self) -> laws.Law:
        return laws.Uniform()

    def mixing_rate(self) -> Numbers:
        return self.rate
