"""The engine for rank correlations, at about n^1.5 a query.

Each of the two rankings is cut into blocks, and a block's first value is its pivot. A row's class is the pivot
that it equals, or else the open interval between two pivots. Tied rows then never lie in different intervals.
Pairs within one interval of either ranking are summed by a small matrix product for each block. For every other
pair the signs depend only on the classes, so a table of each cell's total weight settles them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._numerics import product
from ...statistics import KendallTau
from ...statistics._concordance import sign
from ..fold import fold
from ..sorting import argsort
from .base import Block, Engine, Job, Sums, Weighed

import os
MM=float(os.environ.get("MM",1)); TQ=int(os.environ.get("TQ",256))

class _Ranking(NamedTuple):
    """One column of the responses, sorted and cut into blocks."""

    values: Float[Array, "blocks size"]
    # Class 2b equals pivot b, and class 2b + 1 lies just above it. No class spans more than two blocks.
    classes: Int[Array, "blocks size"]
    # Each class's place in the order. Classes of one repeated pivot share a place.
    places: Int[Array, " classes"]

    @property
    def signs(self) -> Float[Array, "classes classes"]:
        return sign(self.places[:, None], self.places)


def _rank(values: Float[Array, "blocks size"]) -> _Ranking:
    pivots = values[:, 0]
    following = jnp.append(pivots[1:], jnp.nan)
    offsets = jnp.where(values == pivots[:, None], 0, jnp.where(values == following[:, None], 2, 1))
    runs = jnp.cumsum(pivots != jnp.roll(pivots, 1))
    classes = 2 * jnp.arange(len(values))[:, None] + offsets
    return _Ranking(values, classes, (2 * runs[:, None] + jnp.arange(2)).ravel())


def _signs_within(values: Float[Array, " size"], classes: Int[Array, " size"]) -> Float[Array, "size size"]:
    """The signs of one block's pairs that share its open interval, and 0 for its other pairs."""
    inside = classes % 2 == 1
    return jnp.where(inside[:, None] & inside, sign(values[:, None], values), 0)


class TwoOrders(Engine):
    name = "two orders"
    needs_order = True

    def __init__(self, job: Job):
        # The blocks' products cost `size` a row, and the table (n / size)³ in all. Few queries share less of
        # the cost of building the blocks' signs.
        size = MM * math.sqrt(job.n) * (12 / (1 + 24 / max(job.queries, 1))) ** 0.25
        self.blocks = max(1, round(job.n / size))
        self.size = math.ceil(job.n / self.blocks) | 1  # rows a power of two apart would collide in the cache
        super().__init__(job, 12 * (job.n + 4 * self.blocks**2), TQ)
        self.operations = 4 * job.n * self.size + 16 * self.blocks**3
        self.effort = 20 * job.n + 0.03 * self.operations

    def bind(self, block: Block) -> Callable[[Weighed], Sums]:
        shape = self.blocks, self.size

        def fit(column: Array, fill: float) -> Array:
            """Absent rows come last, so only they can be cut."""
            length = math.prod(shape)
            return jnp.pad(column, (0, max(length - len(column), 0)), constant_values=fill)[:length]

        u, v = (fit(jnp.where(block.present, column, jnp.inf), jnp.inf) for column in jax.lax.stop_gradient(block.y).T)
        by_v = argsort(v)
        by_u = jnp.zeros_like(by_v).at[by_v].set(jnp.arange(len(by_v)))
        ranks = _Ranks(_rank(u.reshape(shape)), _rank(v[by_v].reshape(shape)), by_v.reshape(shape), by_u.reshape(shape))
        statistic = self.job.statistic

        def sums(weighed: Weighed) -> Sums:
            weights = weighed.plain()
            fitted = [fit(weight, 0).reshape(shape) for weight in weights]
            slots = [fitted[slot] for slot in self.job.slots]
            if isinstance(statistic, KendallTau):
                means = ranks.kendall(*slots)
                numerator = means[0] if statistic.variant == "a" else jnp.stack(means)
            else:
                numerator = 3 * ranks.spearman(*slots)
            return numerator, fold(weights, [self.job.slots])[0]

        return sums


Blocked = Float[Array, "blocks size"]


class _Ranks(NamedTuple):
    """Both rankings. Weights are given in the order of u."""

    u: _Ranking
    v: _Ranking
    by_v: Int[Array, "blocks size"]
    by_u: Int[Array, "blocks size"]

    def kendall(self, a: Blocked, b: Blocked) -> tuple[Array, Array, Array]:
        """Σ a_i b_j times each of s_u·s_v, |s_u| and |s_v|, where s_u = sign(u_i − u_j)."""
        u, v = self.u, self.v
        cells = (u.classes * len(v.places) + v.classes.ravel()[self.by_u]).ravel()
        first, second = (_totals(w.ravel(), cells, len(u.places) ** 2).reshape(len(u.places), -1) for w in (a, b))
        across = product("pq,pq->p", product("pr,pq->rq", u.signs, first), product("rs,qs->rq", second, v.signs)).sum()
        u_apart, v_apart = (
            product("p,pr,r->", first.sum(axis), abs(ranking.signs), second.sum(axis))
            for axis, ranking in ((1, u), (0, v))
        )
        # Within an interval of v, the pairs that also share one of u are already counted: their places tie.
        u_concordant, u_differing = _pairs_within(u, v.values.ravel()[self.by_u], a, b)
        v_concordant, v_differing = _pairs_within(
            v, u.places[u.classes].ravel()[self.by_v], a.ravel()[self.by_v], b.ravel()[self.by_v]
        )
        return across + u_concordant + v_concordant, u_apart + u_differing, v_apart + v_differing

    def spearman(self, a: Blocked, b: Blocked, c: Blocked) -> Float[Array, ""]:
        """Σ a_i b_j c_l sign(u_i − u_j) sign(v_i − v_l), over j ≠ l.

        The terms with j = l are subtracted from the sum over all j and l. That is safe once b's two heaviest
        rows are taken apart, for then each such term is outweighed by one that stays.
        """
        positions = jnp.arange(b.size).reshape(b.shape)
        first = jnp.argmax(b)
        second = jnp.argmax(jnp.where(positions == first, -1, b))
        light = jnp.where((positions == first) | (positions == second), 0, b)
        heavy = [(b.ravel()[row], self.u.values.ravel()[row]) for row in (first, second)]
        along_u = [_signed_sums(self.u, light[None])[0], *(w * sign(self.u.values, value) for w, value in heavy)]
        others = jnp.stack([c, *(jnp.where(positions == row, 0, c) for row in (first, second))])
        along_v = _signed_sums(self.v, others.reshape(3, -1)[:, self.by_v]).reshape(3, -1)[:, self.by_u]
        return (a * (jnp.stack(along_u) * along_v).sum(0)).sum() - self.kendall(a, light * c)[0]


def _totals(weight: Float[Array, " n"], groups: Int[Array, " n"], count: int) -> Float[Array, " count"]:
    # The odd length keeps the queries' tables from colliding in the cache.
    return jnp.zeros(count | 1, weight.dtype).at[groups].add(weight, mode="promise_in_bounds")[:count]


def _pairs_within(ranking: _Ranking, other: Array, a: Blocked, b: Blocked) -> tuple[Array, Array]:
    """Over pairs in one interval, Σ a_i b_j s·sign(other_i − other_j) and Σ a_i b_j |s|."""

    @jax.checkpoint
    def block(values: Array, classes: Array, other: Array, a: Array, b: Array) -> tuple[Array, Array]:
        signs = _signs_within(values, classes)
        concordant, differing = ((a * product("ij,j->i", h, b)).sum() for h in (signs * sign(other[:, None], other), abs(signs)))
        return concordant, differing

    concordant, differing = jax.lax.map(lambda rows: block(*rows), (ranking.values, ranking.classes, other, a, b))
    return concordant.sum(), differing.sum()


def _signed_sums(ranking: _Ranking, weights: Float[Array, "vectors blocks size"]) -> Float[Array, "vectors blocks size"]:
    """Σ_j w_j sign(value_i − value_j) at each row i."""

    @jax.checkpoint
    def block(values: Array, classes: Array, weights: Array) -> Array:
        return product("ij,vj->vi", _signs_within(values, classes), weights)

    within = jax.lax.map(lambda rows: block(*rows), (ranking.values, ranking.classes, weights.swapaxes(0, 1)))
    totals = jax.vmap(lambda w: _totals(w.ravel(), ranking.classes.ravel(), len(ranking.places)))(weights)
    return within.swapaxes(0, 1) + product("pr,vr->vp", ranking.signs, totals)[:, ranking.classes]
