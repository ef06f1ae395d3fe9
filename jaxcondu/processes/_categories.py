"""Probabilities over finitely many categories."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._checks import Requirements
from .._inputs import Numbers, as_numbers


def as_probabilities(value: Any, name: str, axes: int) -> Numbers:
    table = as_numbers(value, name)
    if table.ndim != axes or not table.size:
        kind = "a vector" if axes == 1 else "a matrix with a row for each state"
        raise ValueError(f"`{name}` must be {kind}, but has shape {table.shape}.")
    return table.astype(float)


def probability_requirements(table: Numbers, name: str) -> Requirements:
    sums = f"Each row of `{name}` must sum to 1." if table.ndim == 2 else f"`{name}` must sum to 1."
    return {f"`{name}` must hold probabilities, of at least 0.": table >= 0, sums: abs(table.sum(-1) - 1) < 1e-5}


def as_values(values: Any, count: int) -> Numbers | None:
    if values is None:
        return None
    values = as_numbers(values, "values")
    if values.ndim not in (1, 2) or len(values) != count:
        raise ValueError(f"`values` must have shape ({count},) or ({count}, d), not {values.shape}.")
    return values.astype(float)


def valued(values: Numbers | None, categories: Int[Array, "*shape"]) -> Array:
    return categories if values is None else jnp.asarray(values)[categories]


def thresholds(probabilities: Float[Numbers, "*rows categories"]) -> Float[Array, "*rows categories"]:
    """Where each category's share of [0, 1) ends. Rounding gives no share to a category of probability 0."""
    sums = jnp.cumsum(probabilities, -1)
    later = jnp.cumsum(probabilities[..., ::-1] > 0, -1)[..., ::-1] - (probabilities > 0)
    return jnp.where(later > 0, sums / sums[..., -1:], 2)


def pick(ends: Float[Array, " categories"], u: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    return jnp.searchsorted(ends, u, side="right", method="compare_all" if len(ends) <= 32 else "scan")
