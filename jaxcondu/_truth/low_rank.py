"""A user's h of order 2 or 3 under posteriors, as a sum of products of a few functions of each response.

The posteriors share their nodes, so m is a table of h, contracted with each slot's weights. With the other slots
averaged over random mixtures of posteriors, it leaves functions that nearly span all those that matter in one slot
(Halko, Martinsson and Tropp, 2011). The features are their means.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._contraction.batching import map_batches
from .._numerics import product
from .features import Expansion, Features, Rows
from .ladder import Ladder, Points
from .rules import Nodes, lattice, transported

# The functions come in rows, and at order 2 a slot has up to three.
_WIDTH, _ROWS = 64, 3
# The last of the terms that are kept stand for those that are cut off.
_EARLY = 0.8

# At one slot's nodes.
Functions = Float[Array, "nodes functions"]


class _Pairs(NamedTuple):
    first: Functions
    # Those that they multiply, for one output after another.
    second: Functions
    # How many rows are needed.
    kept: Int[Array, ""]


class _Triples(NamedTuple):
    slots: Sequence[Functions]
    # The coefficient of each product.
    core: Float[Array, "outputs width width width"]


def pairs_expansion(ladder: Ladder) -> Expansion:
    outputs, rank = ladder.problem.outputs, _ROWS * _WIDTH
    count = 4096 if ladder.problem.dimension == 2 else 8192
    late = np.arange(rank) >= _EARLY * _WIDTH * np.arange(1, _ROWS + 1)[:, None]

    def suit(points: Points, _: Array) -> _Pairs:
        slots = _slots(ladder, points[0], count)
        first, mixtures = _basis(ladder, 0, slots, rank)
        second = _averaged(ladder, 1, slots, [mixtures])
        means = product("an,nok->aok", slots[1].weights, second)
        # The first slot's features are orthonormal, so these are in proportion to mean squares over the pairs.
        tails = product("ok,rk->ro", (means**2).mean(0), late.astype(float))
        kept = 1 + (tails[:-1] > ladder.accuracy.tolerance**2 * means.var(0).sum(1)).any(1).sum()
        used = np.arange(rank) < kept * _WIDTH
        return _Pairs(first * used, (second * used).reshape(len(second), -1), kept)

    def features(pairs: _Pairs, points: Points) -> Features:
        cut = jnp.pad(jnp.asarray(late)[pairs.kept - 1], (0, outputs * rank))
        return _means(_slots(ladder, points[0], count), pairs[:2], cut)

    def combine(pairs: _Pairs, first: Rows, second: Rows) -> Float[Array, " outputs"]:
        def add(row: Array, total: Array) -> Array:
            return total + (first[row] * second[row + _ROWS * np.arange(1, 1 + outputs)]).sum(1)

        return jax.lax.fori_loop(0, pairs.kept, add, jnp.zeros(outputs))

    return Expansion(features, 2, combine, suit=suit)


def triples_expansion(ladder: Ladder) -> Expansion:
    # In two dimensions, the table has 2³⁰ numbers.
    count = 4 * round(128 * ladder.problem.dimension / ladder.problem.outputs ** (1 / 3))
    cut = np.tile(np.arange(_WIDTH) >= _EARLY * _WIDTH, 3)

    def suit(points: Points, _: Array) -> _Triples:
        slots, rough = (_slots(ladder, points[0], each) for each in (count, count // 4))
        bases = (_basis(ladder, at, [*rough[:at], slots[at], *rough[at + 1 :]], _WIDTH) for at in range(3))
        functions, (first, *others) = zip(*bases)
        core = product("na,nor->oar", first, _averaged(ladder, 0, slots, others))
        return _Triples(functions, core.reshape(-1, _WIDTH, _WIDTH, _WIDTH))

    def features(triples: _Triples, points: Points) -> Features:
        return _means(_slots(ladder, points[0], count), triples.slots, cut)

    def combine(triples: _Triples, first: Rows, second: Rows, third: Rows) -> Float[Array, " outputs"]:
        a, b, c = first[0], second[1], third[2]
        return jax.lax.map(lambda core: ((product("a,abc->bc", a, core) * c).sum(1) * b).sum(), triples.core)

    return Expansion(features, 3, combine, suit=suit)


def _slots(ladder: Ladder, anchors: Array, count: int) -> list[Nodes]:
    """With a row of weights for each anchor. The slots have unequal counts, so that their nodes are never tied."""

    def nodes(count: int) -> Nodes:
        rule = lattice(count, ladder.problem.dimension)
        at = jax.vmap(lambda point: tuple(transported(ladder.law_at(point), *rule)), 0, (None, 0))
        y, weights = at(anchors)
        return Nodes(y.reshape(-1, *ladder.problem.row), jnp.nan_to_num(weights))

    return [nodes(count - 2 * slot) for slot in range(ladder.part.order)]


def _averaged(
    ladder: Ladder, slot: int, slots: Sequence[Nodes], mixtures: Sequence[Float[Array, "nodes mixtures"]]
) -> Float[Array, "nodes outputs combinations"]:
    """At each node of one slot, the means of h over every combination of the other slots' mixtures."""

    def h(own: Array, *rest: Array) -> Float[Array, " outputs"]:
        return ladder.part.h(*rest[:slot], own, *rest[slot:]).ravel()

    table, others = h, [each.y for index, each in enumerate(slots) if index != slot]
    for index in range(1, len(slots)):
        table = jax.vmap(table, [0 if other == index else None for other in range(len(slots))], -1)

    def at(own: Array) -> Float[Array, "outputs combinations"]:
        *first, last = mixtures
        means = product("...n,nk->...k", table(own, *others), last)
        return functools.reduce(functools.partial(product, "onk,nj->ojk"), first, means).reshape(len(means), -1)

    size = math.prod(map(len, others)) * ladder.problem.outputs
    most = ladder.budget.capacity(4 * size * math.prod(ladder.problem.row), max(2**20 // size, 1))
    return map_batches(jax.vmap(at), slots[slot].y, most)


def _basis(ladder: Ladder, slot: int, slots: Sequence[Nodes], rank: int) -> tuple[Functions, Functions]:
    """One slot's functions, the most important first, and the mixtures of posteriors that weigh them."""
    weights, others = slots[slot].weights, [*slots[:slot], *slots[slot + 1 :]]
    keys = jax.random.split(jax.random.key(0), len(slots))
    draws = (jax.random.normal(key, (len(weights), rank if len(others) == 1 else 16)) for key in keys)
    mixtures = [product("an,ak->nk", other.weights, draw) for other, draw in zip(others, draws)]
    sketch = _averaged(ladder, slot, slots, mixtures)
    # Each output counts alike, whatever its units.
    sizes = product("n,nok->o", abs(weights).mean(0), abs(sketch))[:, None]
    sketch = (sketch / jnp.where(sizes > 0, sizes, 1) * jax.random.normal(keys[-1], sketch.shape[1:])).sum(1)
    left, values, right = jnp.linalg.svd(product("an,nk->ak", weights, sketch), full_matrices=False)
    # Functions that are lost in rounding fade away.
    inverse = (values / (values**2 + (1e-6 * values[0]) ** 2 + jnp.finfo(values.dtype).tiny))[:rank]
    return product("nk,jk->nj", sketch, right[:rank]) * inverse, product("an,aj->nj", weights, left[:, :rank])


def _means(slots: Sequence[Nodes], functions: Sequence[Functions], cut: Array | np.ndarray) -> Features:
    """Their errors show on half of each lattice, and in the functions that stand for those that are `cut` off."""

    def on(nodes: Callable[[int], Array | int]) -> Array:
        rules = (each.weights * nodes(len(each.y)) for each in slots)
        return jnp.hstack([product("an,nf->af", w / w.sum(1, keepdims=True), f) for w, f in zip(rules, functions)])

    whole, half = on(lambda _: 1), on(lambda count: jnp.arange(count) % 2)
    return Features(*(each.reshape(len(whole), -1, _WIDTH) for each in (whole, (half - whole) / 2 + cut * whole)))
