"""The mean of h, given nodes for each slot."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._compiler import stored
from .._contraction.engines.base import ratio
from .._contraction.fold import before
from .._numerics import product
from ..laws._base import Continuous
from ..statistics import Elementary, KendallTau, Ranked, SumOfProducts
from ..statistics._base import ONE, Outcome
from .rules import Nodes, lattice

# The nodes of a lattice that are held at once.
CHUNK = 2048

# Added to the trapezoid rule, these weights on f_{i+j} − f_{i−j} make ∫^{t_i} f exact to order 10.
_END_CORRECTION = np.array([-505538, 136238, -26442, 2497]) / 7257600


def weighted_factors(part: SumOfProducts, slots: Sequence[Nodes]) -> list[list[Array]]:
    """For each slot, the terms whose sums are the factors' means, with the nodes along the last axis."""
    centre = product("n,n...->...", slots[0].weights, slots[0].y) if part.shift_invariant is True else 0
    return [
        [jnp.where(weights == 0, 0, weights * f) for f in jax.vmap(part.factors, out_axes=-1)(y - centre)]
        for y, weights in slots
    ]


def by_factors(part: SumOfProducts, slots: Sequence[Nodes]) -> Array:
    return sum_of_products(part, [[terms.sum(-1) for terms in slot] for slot in weighted_factors(part, slots)])


def sum_of_products(part: SumOfProducts, means: Sequence[Sequence[Array]]) -> Array:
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

    Those are two rules of half the size, whose difference shows the error. The nodes come a chunk at a time, so
    that many queries can share the work on each.
    """
    z, log_weights, cell = lattice(count, law.dimension)
    spare = -count % (2 * CHUNK)
    z, log_weights = np.pad(z, ((0, 0), (0, spare))), np.pad(log_weights, (0, spare), constant_values=-np.inf)
    chunks = (
        z.reshape(len(z), -1, CHUNK, 2).transpose(3, 1, 0, 2),
        log_weights.reshape(-1, CHUNK, 2).transpose(2, 0, 1),
    )

    def summed(top: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        y, log_ratio = jax.vmap(lambda z: law.transport(z, cell), 1)(chunk[0])
        columns = stored(jnp.column_stack([features(jnp.asarray(y, float)), jnp.ones(CHUNK)]))
        logs = stored(chunk[1] + log_ratio)
        top = jax.lax.stop_gradient(jnp.maximum(top, logs.max()))
        return top, product("n,nc->c", jnp.exp(logs - top), columns)

    def add(state: tuple[Array, Array], chunk: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        top, total = summed(state[0], chunk)
        return (top, state[1] * jnp.exp(state[0] - top) + total), None

    size = jax.eval_shape(features, jnp.zeros((1, *law.shape))).shape[1] + 1
    start = jnp.array(-1e30), jnp.zeros(size)
    tops, totals = jax.lax.map(lambda half: jax.lax.scan(jax.checkpoint(add), start, half)[0], chunks)
    totals *= jnp.exp(tops - tops.max())[:, None]
    totals /= totals[:, -1].sum()
    return totals[:, :-1], totals[:, -1]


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


def side_by_side(part: Elementary, slots: Sequence[Nodes]) -> tuple[Outcome, Array]:
    """Where the i-th nodes of all slots form one tuple. The heaviest tuple's weight comes too."""
    weights = math.prod((nodes.weights for nodes in slots[1:]), start=slots[0].weights)
    heaviest = weights.max() / weights.sum()
    for slot, (y, _) in enumerate(slots):
        if (eligible := part.eligible(y)) is not None:
            weights *= eligible[slot]
    values = jax.vmap(part.h, out_axes=-1)(*(y for y, _ in slots))
    return ratio(product("...n,n->...", values, weights), weights.sum()), heaviest


def by_rank(part: Elementary, y: Float[Array, "*sides columns"], weights: Sequence[Array]) -> tuple[Array, Array]:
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
    stray = jnp.stack([product("n,n->", mass.ravel(), astray.ravel().astype(float)) for mass in weights]).sum() ** 2

    def signed(mass: Array, axis: int = 0) -> Array:
        return directions[axis] * jnp.moveaxis(_signed(jnp.moveaxis(mass, axis, -1)), -1, axis)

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
        tau = (weights[0] * signed(signed(weights[1], 1))).sum()
        return tau if part.variant == "a" else jnp.append(tau, jnp.ones(2)), stray
    second, third = signed(weights[1].sum(1)), directions[1] * _signed(weights[2].sum(0))
    return 3 * (weights[0] * second[:, None] * third).sum(), stray


def _signed(mass: Float[Array, "*lines side"]) -> Float[Array, "*lines side"]:
    """∫ sign(t_i − t) f(t) dt at each node, from f's mass at the nodes."""

    def by_sums(mass: Array) -> Array:
        side, reach = mass.shape[-1], len(_END_CORRECTION)
        padded = jnp.pad(mass, [(0, 0)] * (mass.ndim - 1) + [(reach, reach)])
        ends = sum(
            c * (padded[..., reach + j : reach + j + side] - padded[..., reach - j : reach - j + side])
            for j, c in enumerate(_END_CORRECTION.tolist(), 1)
        )
        earlier = jnp.vectorize(before, signature="(n)->(n)")(mass)
        return 2 * (earlier + ends) + mass - mass.sum(-1, keepdims=True)

    # On a short axis, one matrix product does it all.
    side = mass.shape[-1]
    return by_sums(mass) if side > 256 else product("...j,ji->...i", mass, by_sums(jnp.eye(side)))
