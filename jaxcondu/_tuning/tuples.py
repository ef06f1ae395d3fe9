"""The tuples that cross-validation leaves out."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._budget import Budget
from .._contraction.batching import map_tiles
from .._contraction.sorting import argsort
from .._measures import Measure
from ..weights._base import max_norm
from .scales import spread

# How much farther a row counts if it comes earlier along the first coordinate. Two rows that are each other's
# nearest would otherwise give one pair twice.
_BACKWARDS = 10


class Tuples(NamedTuple):
    rows: Int[Array, "m k"]
    counted: Bool[Array, " m"]


def choose_tuples(
    key: PRNGKeyArray,
    x: Float[Array, "n d"],
    allowed: Sequence[Bool[Array, " n"]],
    measure: Measure,
    gap: Int[Array, ""],
    budget: Budget,
) -> Tuples:
    """About n tuples, given the rows that each slot allows."""
    n, k, x = len(x), len(allowed), jax.lax.stop_gradient(x)
    starts = jnp.arange(n - k + 1 if measure == "joint" else n)[:, None] + jnp.arange(k)
    if measure == "joint":
        return Tuples(starts, jnp.ones(len(starts), bool))
    if k == 1:
        # In order, the queries in the tails share their tiles, and only those tiles need balancing.
        return Tuples(argsort(x[:, 0])[:, None], jnp.ones(n, bool))
    shuffled = argsort(jax.random.uniform(key, (n,)))
    if measure == "product":
        rows = shuffled[starts % n]
    else:
        order = shuffled[argsort(x[shuffled, 0])]
        present = jnp.stack(allowed).any(0)
        rows = _neighbours(order, x[order] / spread(x, present), [slot[order] for slot in allowed], gap, budget)
    apart = (abs(rows[:, :, None] - rows[:, None]) > gap) | jnp.eye(k, dtype=bool)
    return Tuples(rows, apart.all((1, 2)))


def _neighbours(
    time: Int[Array, " n"], x: Float[Array, "n d"], allowed: Sequence[Array], gap: Array, budget: Budget
) -> Int[Array, "n k"]:
    """Each row with its nearest that are more than `gap` apart in time. Among tied rows, the next is taken."""
    n, places = len(time), jnp.arange(len(time))

    def one(place: Array) -> Array:
        cost = max_norm(x[place], x) * jnp.where(places < place, _BACKWARDS, 1)
        chosen = [time[place]]
        for slot in allowed[1:]:
            cost = jnp.where(abs(time - chosen[-1]) > gap, cost, jnp.inf)
            own = jnp.where(slot, cost, jnp.inf)
            chosen.append(time[jnp.where(own == own.min(), places + n * (places <= place), 2 * n).min() % n])
        return jnp.stack(chosen)

    return map_tiles(one, places, budget.capacity(8 * n, max(8, 2**18 // n)))
