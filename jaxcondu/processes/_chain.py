"""Markov chains on finitely many states."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._checks import Requirements, is_finite
from .._inputs import Numbers
from .._numerics import product
from ..laws import Finite
from ..laws._finite import all_tuples
from ._base import Process
from ._categories import as_probabilities, as_values, pick, probability_requirements, thresholds, valued


class MarkovChain(Process):
    """A chain that starts from its stationary law.

    Args:
        transition: P, where P[i, j] is the probability of a step from state i to state j.
        values: a number or a vector for each state. By default the sequence is of the integers 0, 1, …
    """

    transition: Float[Numbers, "states states"]
    values: Numbers | None

    def __init__(self, transition: Any, values: Any = None):
        self.transition = as_probabilities(transition, "transition", axes=2)
        if len(self.transition) != self.transition.shape[1]:
            raise ValueError(f"`transition` must be square, not of shape {self.transition.shape}.")
        self.values = as_values(values, len(self.transition))

    def requirements(self) -> Requirements:
        lazy = (self.transition > 0) | np.eye(len(self.transition), dtype=bool)
        return {
            **probability_requirements(self.transition, "transition"),
            "`transition` has no unique stationary law: it has several closed classes of states, which cannot "
            "reach each other.": _has_common_destination(lazy),
            "`values` must be finite.": self.values is None or is_finite(self.values),
        }

    def stationary(self) -> Float[Array, " states"]:
        """π. Squaring needs no subtraction, so it keeps the digits of rare states and of slow chains."""

        def square(matrix: Array, _: None) -> tuple[Array, None]:
            matrix = product("ij,jk->ik", matrix, matrix)
            return matrix / matrix.sum(1, keepdims=True), None

        # A chain that sometimes stays put has the same π, and no period.
        return jax.lax.scan(square, jnp.eye(len(self.transition)) + self.transition, length=48)[0][0]

    def states(self, key: PRNGKeyArray, n: int) -> Int[Array, " n"]:
        # The last row is a state before the first, from which a step draws from π.
        ends = thresholds(jnp.vstack([self.transition, self.stationary()]))

        def step(state: Array, u: Array) -> tuple[Array, Array]:
            state = pick(ends[state], u).astype(state.dtype)
            return state, state

        return jax.lax.scan(step, jnp.array(len(self.transition), int), jax.random.uniform(key, (n,)))[1]

    def draw(self, key: PRNGKeyArray, n: int) -> Array:
        return valued(self.values, self.states(key, n))

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.values is None else self.values.shape[1:]

    def marginal(self) -> Finite:
        return Finite(valued(self.values, jnp.arange(len(self.transition))), self.stationary())

    def consecutive(self, k: int) -> Finite:
        paths = jnp.asarray(all_tuples(len(self.transition), k))
        steps = jnp.asarray(self.transition)[paths[:, :-1], paths[:, 1:]]
        return Finite(valued(self.values, paths), self.stationary()[paths[:, 0]] * steps.prod(1))

    def mixing_rate(self) -> Array:
        """A periodic chain does not mix."""
        return jnp.where(_has_common_destination(self.transition > 0), jnp.inf, 0)

    def coefficient_at(self, lag: Array) -> Array:
        """Σ_i π_i·½ Σ_j |P^m_ij − π_j|, of the states. P^m − π is (P − π)^m, which keeps a small β's digits."""
        stationary = self.stationary()

        def take_bit(state: tuple[Array, Array], bit: Array) -> tuple[tuple[Array, Array], None]:
            result, power = state
            result = jnp.where((lag >> bit) & 1, product("ij,jk->ik", result, power), result)
            return (result, product("ij,jk->ik", power, power)), None

        start = jnp.eye(len(stationary)), jnp.asarray(self.transition) - stationary
        (deviation, _), _ = jax.lax.scan(take_bit, start, jnp.arange(31))
        return (stationary * abs(deviation).sum(1)).sum() / 2


def _has_common_destination(steps: Bool[Numbers, "states states"]) -> Any:
    """Whether there is a state that all states can reach in one and the same number of steps."""
    for _ in range(2 * len(steps).bit_length()):
        counts = steps.astype(np.float32)
        steps = (counts @ counts if isinstance(counts, np.ndarray) else product("ij,jk->ik", counts, counts)) > 0
    return steps.all(0).any()
