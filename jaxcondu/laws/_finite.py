"""Laws on finitely many values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real

from .._numerics import log, product
from ._base import Law, LogLikelihood, MeanAndCovariance, Value, scaled

# The most values that a law on tuples may list.
_MOST = 2**22


class Finite(Law):
    """Takes `values[i]` with probability `probabilities[i]`, which are scaled to sum to 1."""

    values: Real[Array, "count ..."]
    probabilities: Float[Array, " count"]

    def __init__(self, values: Any, probabilities: Any):
        self.values, probabilities = jnp.asarray(values), jnp.asarray(probabilities, float)
        if probabilities.ndim != 1 or self.values.shape[:1] != probabilities.shape:
            raise ValueError(
                f"`values` has shape {self.values.shape} and `probabilities` {probabilities.shape}. "
                "Give one probability for each value."
            )
        self.probabilities = jnp.where(probabilities < 0, jnp.nan, probabilities) / probabilities.sum()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    def affine(self, location: ArrayLike, scale: ArrayLike) -> "Finite":
        return self.image(lambda value: scaled(jnp.asarray(scale, float), value) + location)

    def image(self, fn: Callable[[Value], Array]) -> "Finite":
        return Finite(jax.vmap(fn)(self.values), self.probabilities)

    def given(self, log_likelihood: LogLikelihood) -> "Finite":
        return Finite(self.values, jax.nn.softmax(log(self.probabilities) + jax.vmap(log_likelihood)(self.values)))

    def repeated(self, count: int) -> "Finite":
        tuples = all_tuples(len(self.values), count)
        return Finite(self.values[tuples], self.probabilities[tuples].prod(1))

    def moments(self) -> MeanAndCovariance:
        values = self.values.astype(float)
        mean = product("n,n...->...", self.probabilities, values)
        centred = (values - mean).reshape(len(values), -1)
        return mean, product("ni,nj->ij", self.probabilities[:, None] * centred, centred)


def all_tuples(states: int, length: int) -> np.ndarray:
    if states**length > _MOST:
        raise ValueError(f"There are {states:,}^{length} tuples of states to list, and the limit is {_MOST:,}.")
    return np.indices((states,) * length).reshape(length, -1).T
