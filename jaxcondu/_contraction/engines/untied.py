"""The weight of the pairs that are not tied, with no cancellation."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._compiler import together
from ..._numerics import product
from ..batching import queries_last, take, unless_idle
from .base import Weighed

# The rows that a stretch takes in at one step.
_ROWS = 4


class _Sums(NamedTuple):
    """For a stretch of sorted rows: a's weight in and before its last run of ties, b's in and after its first."""

    last: Array
    before_last: Array
    first: Array
    after_first: Array
    # Σ a_i b_j over its rows with value_i < value_j.
    pairs: Array


# The sums, and the ranks at the stretch's two ends.
_Stretch = tuple[_Sums, Array, Array]


def untied_weight(
    columns: Int[Array, "columns 2 n"], present: Bool[Array, " n"], few: int
) -> Callable[[Weighed, Float[Array, ""]], Float[Array, " columns"]]:
    """A function of one query's weights and all its pairs' total. A column holds the rows' order and their ranks.

    Rounding gives any large sample a few ties. They are subtracted if they hold under half of a slot's weight.
    """

    def listed(column: Array) -> tuple[Array, Array, Array]:
        order, ranks = column
        repeats = (jnp.diff(ranks[order]) == 0) & present[order[1:]]
        tied = jnp.pad(repeats, (0, 1)) | jnp.pad(repeats, (1, 0))
        flags, positions = jax.lax.top_k(tied.astype(jnp.float32), few)
        rows, found = order[positions], flags > 0
        return (
            rows,
            found[:, None] & found & (ranks[rows, None] == ranks[rows]) & ~jnp.eye(few, dtype=bool),
            tied.sum(),
        )

    rows, pairs, counts = jax.vmap(listed)(columns)

    def in_full(weighed: Weighed) -> Float[Array, " columns"]:
        return jax.lax.map(lambda column: queries_last(_untied_pairs, column, weighed.plain()), columns)

    def untied(weighed: Weighed, total: Array) -> Float[Array, " columns"]:
        vectors = weighed.plain()
        a, b = vectors[0][rows], vectors[-1][rows]
        safe = (counts <= few) & (a.sum(1, where=pairs.any(2)) <= vectors[0].sum() / 2)
        ties = (product("ci,cij->cj", a, pairs.astype(float)) * b).sum(1)
        return jnp.where(safe, total - ties, unless_idle(~safe, in_full, weighed))

    return untied


def _untied_pairs(
    column: Int[Array, "2 n"], vectors: tuple[Float[Array, "n queries"], ...]
) -> Float[Array, " queries"]:
    """Σ a_i b_j over rank_i ≠ rank_j, for `vectors` (a, b), or (a,) if they are the same."""
    (order, ranks), a, b = column, vectors[0], vectors[-1]
    return (
        2 * _rising(a, a, order, ranks)
        if len(vectors) == 1
        else _rising(a, b, order, ranks) + _rising(b, a, order, ranks)
    )


def _rising(a: Array, b: Array, order: Int[Array, " n"], ranks: Int[Array, " n"]) -> Float[Array, " queries"]:
    """Cut the sorted rows into about √n stretches, grow them side by side, and then join them."""
    n = len(order)
    count = math.isqrt(n)
    positions = jnp.arange(count * _ROWS * math.ceil(n / count / _ROWS)).reshape(count, -1, _ROWS)

    def single(positions: Int[Array, " count"]) -> _Stretch:
        rows = order[jnp.minimum(positions, n - 1)]
        early, late = (jnp.where(positions[:, None] < n, weights[rows], 0) for weights in (a, b))
        zero = jnp.zeros_like(early)
        return _Sums(early, zero, late, zero, zero), ranks[rows, None], ranks[rows, None]

    @jax.checkpoint
    def grow(stretches: _Stretch, positions: Int[Array, "rows count"]) -> tuple[_Stretch, None]:
        sums, low, high = functools.reduce(_join, map(single, positions), stretches)
        return (together(sums), low, high), None

    def emptied(stretch: _Stretch) -> _Stretch:
        return jax.tree.map(jnp.zeros_like, stretch[0]), stretch[1], stretch[1]

    stretches, _ = jax.lax.scan(grow, emptied(single(positions[:, 0, 0])), positions.transpose(1, 2, 0))
    whole, _ = jax.lax.scan(lambda early, late: (_join(early, late), None), emptied(take(stretches, 0)), stretches)
    return whole[0].pairs


def _join(early: _Stretch, late: _Stretch) -> _Stretch:
    (left, low, left_high), (right, right_low, high) = early, late
    tied = left_high == right_low
    # A run at one end reaches across the join if the stretch between is all one run.
    extends_first, extends_last = tied & (low == left_high), tied & (right_low == high)
    across = left.before_last * (right.first + right.after_first)
    across += left.last * (right.after_first + jnp.where(tied, 0, right.first))
    sums = _Sums(
        last=right.last + jnp.where(extends_last, left.last, 0),
        before_last=right.before_last + left.before_last + jnp.where(extends_last, 0, left.last),
        first=left.first + jnp.where(extends_first, right.first, 0),
        after_first=left.after_first + right.after_first + jnp.where(extends_first, 0, right.first),
        pairs=left.pairs + right.pairs + across,
    )
    return sums, low, high
