"""The engine for rank correlations, at about n^1.5 a query.

Each of the two rankings is cut into blocks, and a block's first value is its pivot. A row's class is the pivot
that it equals, or else the open interval between two pivots, so tied rows never lie in different intervals.
Pairs within one interval of either ranking are summed by a small matrix product for each block. For every other
pair the signs depend only on the classes, and a table of each cell's total weight settles them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._numerics import product, stored
from ...statistics import KendallTau
from ..batching import queries_last
from ..fold import fold, padded_length
from ..sorting import argsort
from .base import Block, Engine, Job, Sums, Weighed

import os
MM=float(os.environ.get("MM",1)); TQ=int(os.environ.get("TQ",128))

# This engine moves whole rows about, which is quick only when a row's weights for all queries lie together.
Weights = Float[Array, "n queries"]
Totals = Float[Array, " queries"]


class TwoOrders(Engine):
    name = "two orders"
    needs_order = True

    def __init__(self, job: Job):
        # The blocks' products cost `size` a row, and the table (n / size)³ in all. Few queries share less of
        # the cost of building the blocks' signs.
        size = MM * math.sqrt(job.n) * (24 / (1 + 16 / max(job.queries, 1))) ** 0.25
        self.blocks = max(1, round(job.n / size))
        super().__init__(job, 4 * job.order * (job.n + 4 * self.blocks**2), TQ)
        self.operations = job.order * job.n**2 / self.blocks + 16 * self.blocks**3
        self.effort = 20 * job.n + 0.03 * self.operations

    def bind(self, block: Block) -> Callable[[Weighed], Sums]:
        u, v = (jnp.where(block.present, column, jnp.inf) for column in jax.lax.stop_gradient(block.y).T)
        rankings = stored((_rank(u, jnp.arange(len(u)), self.blocks), _rank(v, argsort(v), self.blocks)))
        statistic, slots = self.job.statistic, self.job.slots

        def numerator(rankings: tuple[_Ranking, _Ranking], vectors: tuple[Weights, ...]) -> Array:
            weights = [vectors[slot] for slot in slots]
            if not isinstance(statistic, KendallTau):
                return 3 * _spearman(*rankings, *weights)
            tau = _kendall(*rankings, *weights)
            if statistic.variant == "a":
                return tau
            return jnp.stack([tau, *(_differing(ranking, vectors, slots) for ranking in rankings)])

        def sums(weighed: Weighed) -> Sums:
            return queries_last(numerator, rankings, weighed.plain()), weighed.total(slots)

        return sums


class _Ranking(NamedTuple):
    """One column of the responses. A rank is the position at which a run of equal values starts."""

    ranks: Int[Array, " n"]
    # Class 2b equals pivot b, and class 2b + 1 lies just above it. No class spans more than two blocks.
    classes: Int[Array, " n"]
    # A rank for each class, shared by the classes of a repeated pivot.
    class_ranks: Int[Array, " classes"]
    # Each block's rows, and which of them are in its interval.
    members: Int[Array, "blocks size"]
    inside: Bool[Array, "blocks size"]

    def class_signs(self) -> Float[Array, "classes classes"]:
        return _signs(self.class_ranks).astype(float)

    def each_block(self, function: Callable[[Int[Array, " size"], Int[Array, "size size"]], Array]) -> Array:
        """`function(rows, signs)` for each block, with signs of 0 for the pairs not in its interval."""

        @jax.checkpoint
        def visit(block: tuple[Array, Array, Array]) -> Array:
            rows, ranks, inside = block
            return function(rows, _signs(ranks) * (inside[:, None] * inside))

        return jax.lax.map(visit, (self.members, self.ranks[self.members], self.inside.astype(jnp.int32)))


def _rank(values: Float[Array, " n"], order: Int[Array, " n"], blocks: int) -> _Ranking:
    n, size = len(values), math.ceil(len(values) / blocks)
    positions = jnp.arange(math.ceil(n / size) * size, dtype=jnp.int32).reshape(-1, size)
    members = order[jnp.minimum(positions, n - 1)]
    ordered = values[members].ravel()
    ranks = jax.lax.cummax(jnp.where(ordered == jnp.roll(ordered, 1), 0, positions.ravel())).reshape(-1, size)
    pivots = ranks[:, :1]
    offsets = jnp.where(ranks == pivots, 0, jnp.where(ranks == jnp.roll(pivots, -1), 2, 1))
    classes = 2 * jnp.arange(len(ranks))[:, None] + offsets
    position = jnp.zeros(n, int).at[order].set(jnp.arange(n))
    class_ranks = (2 * pivots + jnp.arange(2, dtype=jnp.int32)).ravel()
    return _Ranking(ranks.ravel()[position], classes.ravel()[position], class_ranks, members, (offsets == 1) & (positions < n))


def _signs(ranks: Int[Array, " m"]) -> Int[Array, "m m"]:
    return jnp.clip(ranks[:, None] - ranks, -1, 1)


def _totals(weights: Weights, groups: Int[Array, " n"], count: int) -> Float[Array, "count queries"]:
    return jax.ops.segment_sum(weights, groups, count, mode="promise_in_bounds")


def _kendall(u: _Ranking, v: _Ranking, a: Weights, b: Weights) -> Totals:
    """Σ a_i b_j sign(u_i − u_j) sign(v_i − v_j)."""

    def signed_table(weights: Weights, first: _Ranking, second: _Ranking) -> Array:
        side = len(first.class_ranks)
        table = _totals(weights, first.classes * side + second.classes, side**2)
        return product("pr,rq->pq", first.class_signs(), table.reshape(side, -1)).reshape(side, side, -1)

    def within(ranking: _Ranking, other: Int[Array, " n"]) -> Totals:
        def block(rows: Array, signs: Array) -> Totals:
            h = (signs * _signs(stored(other[rows]))).astype(float)
            return (a[rows] * product("ij,jq->iq", h, b[rows])).sum(0)

        return ranking.each_block(block).sum(0)

    # Summing a over u's classes reverses the sign of each difference.
    across = -(signed_table(a, u, v) * signed_table(b, v, u).swapaxes(0, 1)).sum((0, 1))
    # A pair in one interval of both rankings is counted under u. Under v its classes tie, and it adds 0.
    return across + within(u, v.ranks) + within(v, u.class_ranks[u.classes])


def _differing(ranking: _Ranking, vectors: tuple[Weights, ...], slots: tuple[int, ...]) -> Totals:
    """Σ a_i b_j over the pairs that are not tied: the fold over each run's total."""
    n, classes = len(ranking.ranks), len(ranking.class_ranks)

    def runs(weights: Weights) -> Array:
        # A run that holds a pivot can be very long. It is summed class by class, to limit rounding errors.
        groups = jnp.where(ranking.classes % 2 == 0, n + ranking.classes // 2, ranking.ranks)
        totals = _totals(weights, groups, padded_length(n + classes // 2))
        by_class = totals[n : n + classes // 2]
        return totals.at[n : n + classes // 2].set(0).at[ranking.class_ranks[::2] // 2].add(by_class)

    return jax.vmap(lambda totals: fold(totals, [slots])[0], 1)([runs(weights) for weights in vectors])


def _signed_sums(ranking: _Ranking, weights: Weights) -> Weights:
    """Σ_j w_j sign(value_i − value_j) at each row i."""
    within = ranking.each_block(lambda rows, signs: product("ij,jq->iq", signs.astype(float), weights[rows]))
    totals = _totals(weights, ranking.classes, len(ranking.class_ranks))
    across = product("pr,rq->pq", ranking.class_signs(), totals)[ranking.classes]
    return across.at[ranking.members].add(within, mode="promise_in_bounds")


def _spearman(u: _Ranking, v: _Ranking, a: Weights, b: Weights, c: Weights) -> Totals:
    """Σ a_i b_j c_l sign(u_i − u_j) sign(v_i − v_l), over j ≠ l.

    The terms with j = l are subtracted from the sum over all j and l. That is safe once b's two heaviest rows
    are taken apart, for then each such term is outweighed by one that stays.
    """
    rows = jnp.arange(len(b))[:, None]
    total, taken = jnp.zeros(b.shape[1]), jnp.zeros(b.shape, bool)
    for _ in range(2):
        remaining = jax.lax.stop_gradient(jnp.where(taken, -1, b))
        heaviest = jnp.where(remaining == remaining.max(0), rows, len(b) - 1).min(0)
        here = rows == heaviest
        signs = jnp.clip(u.ranks[:, None] - u.ranks[heaviest], -1, 1)
        total += b.sum(0, where=here) * (a * signs * _signed_sums(v, jnp.where(here, 0, c))).sum(0)
        taken |= here
    light = jnp.where(taken, 0, b)
    return total + (a * _signed_sums(u, light) * _signed_sums(v, c)).sum(0) - _kendall(u, v, a, light * c)
