"""The urn-and-ball model."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._checks import Requirements
from .._inputs import Numbers
from .._numerics import log
from ..laws import Law
from ..processes import MarkovChain
from ..processes._categories import as_probabilities, pick, probability_requirements, thresholds
from ._base import Model


class HiddenMarkov(Model):
    """A chain picks the urn Y_i, and X_i is the colour of a ball drawn from it. Harel and Puri, section 3.

    Urns and colours are the integers 0, 1, …

    Args:
        transition: the urns' transition matrix.
        emission: a matrix whose row y holds the probability of each colour in urn y.
    """

    chain: MarkovChain
    emission: Float[Numbers, "urns colours"]

    def __init__(self, transition: Any, emission: Any):
        self.chain = MarkovChain(transition)
        self.emission = as_probabilities(emission, "emission", axes=2)
        if len(self.emission) != len(self.chain.transition):
            raise ValueError(f"`emission` must have a row for each of the {len(self.chain.transition)} urns.")

    def requirements(self) -> Requirements:
        return probability_requirements(self.emission, "emission")

    def draw(self, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
        for_urns, for_balls = jax.random.split(key)
        urns = self.chain.draw(for_urns, n)
        colours = jax.vmap(pick)(thresholds(self.emission)[urns], jax.random.uniform(for_balls, (n,)))
        return colours.astype(urns.dtype), urns

    def conditional(self, point: Array) -> Law:
        return self.chain.marginal().given(lambda urn: self._log_likelihood(urn, point))

    def consecutive(self, points: Array) -> Law:
        return self.chain.consecutive(len(points)).given(lambda urns: self._log_likelihood(urns, points))

    def mixing_rate(self) -> ArrayLike:
        return self.chain.mixing_rate()

    def _log_likelihood(self, urns: Array, colours: Array) -> Array:
        exists = (colours >= 0) & (colours < self.emission.shape[1])
        return log(jnp.where(exists, jnp.asarray(self.emission)[urns, colours], 0)).sum()
