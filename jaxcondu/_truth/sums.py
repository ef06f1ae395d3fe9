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
from ..statistics import Elementary, KendallTau, Ranked, SumOfProducts
from ..statistics._base import ONE, Outcome
from .rules import Nodes

# Added to the trapezoid rule, these weights on f_{i+j} − f_{i−j} make ∫^{t_i} f exact to order 10.
_END_CORRECTION = np.array([-505538, 136238, -26442, 2497]) / 7257600


def weighted_factors(part: SumOfProducts, slots: Sequence[Nodes]) -> list[list[Array]]:
    """For each slot, the terms whose sums are the factors' means, with the nodes along the last axis."""
    centre = product("n,n...->...", slots[0].weights, slots[0].y) if part.shift_invariant is True else 0
    return [
        [jnp.where(weights == 0, 0, weights * f) for f in jax.vmap(part.factors, out_axes=-1)(y - centre)]
        for y, weights in slots
    ]


def sum_of_products(part: SumOfProducts, factors: list[list[Array]]) -> Array:
    terms = [
        jnp.asarray(c, float) * math.prod(factors[slot][f].sum(-1) for slot, f in enumerate(term) if f != ONE)
        for term, c in part.terms().items()
    ]
    return sum(terms[1:], terms[0])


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
