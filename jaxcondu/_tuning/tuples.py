"""The tuples that cross-validation leaves out."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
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
# Up to this many, a tuple starts at every row. In larger samples they thin out, until each row is in about one.
_MOST_OVERLAPPING = 2048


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
    """Tuples of the rows that each slot allows."""
    n, k, x = len(x), len(allowed), jax.lax.stop_gradient(x)
    count = min(n - k + 1 if measure == "joint" else n, max(_MOST_OVERLAPPING, n // k))
    places = np.arange(count) * (n - k + 1 if measure == "joint" else n) // count
    runs = jnp.asarray(places[:, None] + np.arange(k))
    if measure == "joint":
        return Tuples(runs, jnp.ones(count, bool))
    if k == 1:
        # In order, the queries in the tails share their tiles, and only those tiles need balancing.
        return Tuples(argsort(x[:, 0])[:, None], jnp.ones(n, bool))
    shuffled = argsort(jax.random.uniform(key, (n,)))
    if measure == "product":
        rows = shuffled[runs % n]
    else:
        order = shuffled[argsort(x[shuffled, 0])]
        present = jnp.stack(allowed).any(0)
        scaled, allowed = x[order] / spread(x, present), [slot[order] for slot in allowed]
        rows = _neighbours(runs[:, 0], order, scaled, allowed, gap, budget)
    apart = (abs(rows[:, :, None] - rows[:, None]) > gap) | jnp.eye(k, dtype=bool)
    return Tuples(rows, apart.all((1, 2)))


def _neighbours(
    firsts: Int[Array, " m"],
    time: Int[Array, " n"],
    x: Float[Array, "n d"],
    allowed: Sequence[Array],
    gap: Array,
    budget: Budget,
) -> Int[Array, "m k"]:
    """Each first row with its nearest that are more than `gap` apart in time. Of tied rows, the next is taken."""
    n, places = len(time), jnp.arange(len(time))

    def one(place: Array) -> Array:
        cost = max_norm(x[place], x) * jnp.where(places < place, _BACKWARDS, 1)
        chosen = [time[place]]
        for slot in allowed[1:]:
            cost = jnp.where(abs(time - chosen[-1]) > gap, cost, jnp.inf)
            own = jnp.where(slot, cost, jnp.inf)
            chosen.append(time[jnp.where(own == own.min(), places + n * (places <= place), 2 * n).min() % n])
        return jnp.stack(chosen)

    return map_tiles(one, firsts, budget.capacity(8 * n, max(8, 2**18 // n)))
