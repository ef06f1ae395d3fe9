"""The mean of h, given nodes for each slot."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

from .._compiler import shortened, stored
from .._contraction.engines.base import ratio
from .._contraction.engines.unrolling import unrolled
from .._contraction.fold import before
from .._numerics import product
from ..laws._base import Continuous
from ..statistics import Elementary, KendallTau, Ranked, SumOfProducts
from ..statistics._base import ONE, Outcome
from .rules import Nodes, at_nodes, lattice

# The nodes of a lattice that are held at once.
CHUNK = 2048
# A law's weights for those nodes, as logarithms and as factors from its edges, and the sums for any weights.
Chunk = tuple[Float[Array, " nodes"], ArrayLike, Callable[[Array], Float[Array, " size"]]]

# Added to the trapezoid rule, these weights on f_{i+j} − f_{i−j} make ∫^{t_i} f exact to order 10.
END_CORRECTION = np.array([-505538, 136238, -26442, 2497]) / 7257600


def weighted_factors(part: SumOfProducts, slots: Sequence[Nodes]) -> list[list[Array]]:
    """For each slot, the terms whose sums are the factors' means, with the nodes along the last axis."""
    centre = product("n,n...->...", slots[0].weights, slots[0].y) if part.shift_invariant is True else 0
    return [
        [jnp.where(weights == 0, 0, weights * f) for f in jax.vmap(part.factors, out_axes=-1)(y - centre)]
        for y, weights in slots
    ]


def by_factors(part: SumOfProducts, slots: Sequence[Nodes]) -> Array:
    return _sum_of_products(part, [[terms.sum(-1) for terms in slot] for slot in weighted_factors(part, slots)])


class FlatFactors(NamedTuple):
    """The factors of h as one vector, for the rules that integrate them all at once."""

    part: SumOfProducts
    row: tuple[int, ...]

    def centre(self, law: Continuous) -> ArrayLike:
        """A value to take off the responses first, if h allows that, so that their powers keep their digits."""
        return law.transport(jnp.zeros(law.dimension))[0] if self.part.shift_invariant is True else 0

    def at(self, y: Array) -> Float[Array, " size"]:
        return ravel_pytree(self.part.factors(jnp.asarray(y, float).reshape(self.row)))[0]

    def mean_of_h(self, means: Sequence[Float[Array, " size"]]) -> Array:
        unravel = ravel_pytree(list(self.part.factors(jnp.zeros(self.row))))[1]
        return _sum_of_products(self.part, list(map(unravel, means)))


def _sum_of_products(part: SumOfProducts, means: Sequence[Sequence[Array]]) -> Array:
    """From each slot's means of the factors."""
    terms = [
        jnp.asarray(c, float) * math.prod(means[slot][f] for slot, f in enumerate(term) if f != ONE)
        for term, c in part.terms().items()
    ]
    return sum(terms[1:], terms[0])


def by_halves(
    law: Continuous, features: Callable[[Array], Float[Array, "nodes size"]], count: int
) -> tuple[Float[Array, "2 size"], Float[Array, "2"]]:
    """The features' means on a lattice, and its mass, each split between the even nodes and the odd ones.

    Those are two rules of half the size, whose difference shows the error. They blur edges unequally, so that it
    shows the blur's bias too.
    """

    def chunk(z: Array, cell: ArrayLike) -> Chunk:
        y, log_ratio, inside = at_nodes(law, z, cell)
        columns = stored(jnp.column_stack([features(y), jnp.ones(CHUNK)]))
        return log_ratio, inside, lambda weights: product("n,nc->c", weights, columns)

    totals = _in_chunks(chunk, count, law.dimension)[0]
    totals /= totals[:, -1].sum()
    return totals[:, :-1], totals[:, -1]


def side_by_side(
    part: Elementary, laws: Sequence[Continuous], row: tuple[int, ...], count: int
) -> tuple[Outcome, Array]:
    """Where each node of a lattice is a tuple. The heaviest one's weight comes too."""

    def at_node(z: Array, cell: ArrayLike) -> tuple[list[Array], tuple, ArrayLike, list[Array]]:
        own = list(zip(laws, jnp.split(z, len(laws))))
        ys, log_ratios = zip(*(law.transport(z) for law, z in own))
        inside = math.prod(law.inside(z, cell) for law, z in own)
        ys = [jnp.asarray(y, float).reshape(row) for y in ys]
        value = unrolled(part.h, *ys).ravel()
        return ys, log_ratios, inside, list(value) if len(value) <= 8 else [value]

    def chunk(z: Array, cell: ArrayLike) -> Chunk:
        slots, log_ratios, inside, values = jax.vmap(lambda z: at_node(jnp.stack(z), cell))(stored(list(z)))
        eligible = [each[slot] for slot, y in enumerate(slots) if (each := part.eligible(y)) is not None]

        def total(weights: Array) -> Array:
            kept = math.prod(eligible, start=weights)
            return jnp.hstack([*(product("n...,n->...", each, kept) for each in values), kept.sum(), weights.sum()])

        return functools.reduce(jnp.add, log_ratios), inside, total

    halves, heaviest = _in_chunks(chunk, count, len(laws) * laws[0].dimension)
    totals = halves.sum(0)
    return ratio(totals[:-2].reshape(part.shape_of_h(row)), totals[-2]), heaviest / abs(totals[-1])


def _in_chunks(chunk: Callable[[Array, ArrayLike], Chunk], count: int, dimension: int) -> tuple[Array, Array]:
    """Weighted sums over a lattice's even nodes and over its odd ones, and the heaviest weight in them.

    The nodes come a chunk at a time, so that many queries can share the work on each.
    """
    z, log_weights, cell = lattice(count, dimension)
    index = np.arange(count + -count % (2 * CHUNK)).reshape(-1, CHUNK, 2).transpose(2, 0, 1)
    chunks = np.moveaxis(z[:, index % count], 0, 2), np.where(index < count, log_weights[index % count], -np.inf)
    cells = cell * np.broadcast_to([[0.8], [1.3]], index.shape[:2])

    def add(state: tuple[Array, ...], nodes: tuple[Array, ...]) -> tuple[tuple[Array, ...], None]:
        (old_top, totals, heaviest), (z, log_weights, cell) = state, nodes
        log_ratio, inside, total = chunk(z, cell)
        logs = stored(log_weights + log_ratio)
        top = jnp.maximum(old_top, _maximum(logs))
        weights, shrunk = jnp.exp(logs - top) * inside, jnp.exp(old_top - top)
        return (top, totals * shrunk + total(weights), jnp.maximum(heaviest * shrunk, _maximum(abs(weights)))), None

    size = jax.eval_shape(lambda: chunk(jnp.zeros((dimension, CHUNK)), cell)[2](jnp.zeros(CHUNK))).shape
    start = jnp.array(-1e30), jnp.zeros(size), jnp.zeros(())
    tops, totals, heaviest = jax.lax.map(
        lambda half: jax.lax.scan(jax.checkpoint(add), start, half)[0], (*chunks, cells)
    )
    shrunk = jnp.exp(tops - tops.max())
    return totals * shrunk[:, None], (heaviest * shrunk).max()


def _maximum(values: Float[Array, " nodes"]) -> Float[Array, ""]:
    return stored(shortened(jnp.maximum, jax.lax.stop_gradient, values)).max()


def over_all_tuples(part: Elementary, slots: Sequence[Nodes]) -> Outcome:
    """Where all queries have the same nodes, the table of h is built once and meets their weights as a matrix."""
    table: Callable[..., Array] = part.h
    for slot in reversed(range(part.order)):
        table = jax.vmap(table, [0 if other == slot else None for other in range(part.order)])
    total, mass = table(*(y for y, _ in slots)), jnp.ones(())
    for slot, (y, weights) in enumerate(slots):
        if (eligible := part.eligible(y)) is not None:
            weights *= eligible[slot]
        total = product("n,n...->...", weights, total) if slot == 0 else (total.T * weights).sum(-1).T
        mass *= weights.sum()
    return ratio(total, mass)


def by_rank(
    part: Elementary,
    y: Float[Array, "*sides columns"],
    weights: Sequence[Array],
    correction: ArrayLike = END_CORRECTION,
) -> tuple[Array, Array]:
    """For smooth laws on one grid, along whose axes the columns of y should rise or fall.

    The second result is the error from the nodes where they do not.
    """
    directions, astray = [], jnp.zeros(weights[0].shape, bool)
    for axis, column in enumerate(jnp.moveaxis(y, -1, 0)):
        line = jnp.moveaxis(column, axis, 0).reshape(len(column), -1)[:, 0]
        directions.append(jnp.sign(line[-1] - line[0]))
        level = jnp.append(directions[axis] * jnp.diff(line) <= 0, False)
        along = [-1 if other == axis else 1 for other in range(column.ndim)]
        astray |= level.reshape(along) | (column != line.reshape(along))
    stray = jnp.stack([(mass * stored(astray.astype(float))).sum() for mass in weights]).sum() ** 2

    def signed(mass: Array, axis: int = 0) -> Array:
        return directions[axis] * jnp.moveaxis(_signed(jnp.moveaxis(mass, axis, -1), correction), -1, axis)

    if isinstance(part, Ranked):
        factors = [*jax.vmap(part.factors)(y[:, 0]), 1]

        @functools.cache
        def below(slot: int, f: int) -> Array:
            mass = weights[slot] * factors[f]
            return (mass.sum() + signed(mass)) / 2

        def term(top: int, chosen: tuple[int, ...]) -> Array:
            others = (below(slot, f) for slot, f in enumerate(chosen) if slot != top)
            return math.prod(others, start=weights[top] * factors[chosen[top]])

        return stored(sum(c * term(*key) for key, c in part.terms().items())).sum(), stray
    if isinstance(part, KendallTau):
        return untied(part, stored(weights[0] * signed(signed(weights[1], 1))).sum()), stray
    second, third = signed(weights[1].sum(1)), directions[1] * _signed(weights[2].sum(0), correction)
    return 3 * (weights[0] * second[:, None] * third).sum(), stray


def untied(part: Elementary, correlation: Float[Array, ""]) -> Array:
    """The mean of a rank correlation's h, under laws with no ties."""
    counts_ties = isinstance(part, KendallTau) and part.variant == "b"
    return jnp.append(correlation, jnp.ones(2)) if counts_ties else correlation


def _signed(mass: Float[Array, "*lines side"], correction: ArrayLike) -> Float[Array, "*lines side"]:
    """∫ sign(t_i − t) f(t) dt at each node, from f's mass at the nodes."""
    correction = jnp.asarray(correction, float)
    side, reach = mass.shape[-1], len(correction)
    # On a short axis, one matrix product does it all.
    if side <= 320:
        lags = jnp.arange(side) - jnp.arange(side)[:, None]
        sizes = 1 - 2 * jnp.pad(correction, (1, side))[abs(lags)]
        return product("...j,ji->...i", mass, stored(jnp.sign(lags) * sizes))
    padded = stored(jnp.pad(mass, [(0, 0)] * (mass.ndim - 1) + [(reach, reach)]))
    ends = sum(
        c * (padded[..., reach + j : reach + j + side] - padded[..., reach - j : reach - j + side])
        for j, c in enumerate(correction, 1)
    )
    earlier = jnp.vectorize(before, signature="(n)->(n)")(mass)
    return 2 * earlier + stored(2 * ends + mass) - mass.sum(-1, keepdims=True)
