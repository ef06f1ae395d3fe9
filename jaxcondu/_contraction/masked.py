"""The masked engine: any h of any order, as matrix products. It is the definition of the estimator."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from .._numerics import product
from ..statistics import Elementary
from .block import Block
from .fold import fold
from .tiles import Rows, Tile, sum_over_tiles


def masked(statistic: Elementary, block: Block, sizes: tuple[int, ...]) -> tuple[Float[Array, "..."], Array]:
    """The numerator and the denominator."""

    def summand(tile: Tile) -> Array:
        completed = product("pr...,r->p...", tile.evaluate(statistic.h), tile.last_weight)
        return (completed.T * tile.prefix_weight).sum(-1).T

    increasing = statistic.symmetric and block.shared
    numerator = sum_over_tiles(summand, *_candidates(block, block.y), sizes, increasing)
    orderings = math.factorial(statistic.order) if increasing else 1
    return orderings * numerator, fold(block.weights, [block.slots])[0]


def jointly_weighted(
    statistic: Elementary, block: Block, sizes: tuple[int, ...], weigh: Callable[[Array], Array], x: Array
) -> tuple[Float[Array, "..."], Array]:
    """The numerator and the denominator where each tuple's weight is also multiplied by `weigh(x_β)`."""

    def joint_weight(*rows: tuple[Array, Array]) -> Array:
        weight = jnp.asarray(weigh(jnp.stack([x for x, _ in rows])), float)
        if weight.shape != ():
            raise ValueError(f"Joint's `fn` must return a scalar, not an array of shape {weight.shape}.")
        return jnp.where(weight < 0, jnp.nan, weight)

    def summand(tile: Tile) -> tuple[Array, Array]:
        weight = tile.evaluate(joint_weight) * tile.prefix_weight[:, None] * tile.last_weight
        h = tile.evaluate(lambda *rows: statistic.h(*(y for _, y in rows)))
        return product("pr,pr...->p...", weight, h).sum(0), weight.sum()

    return sum_over_tiles(summand, *_candidates(block, (x, block.y)), sizes)


def _candidates(block: Block, data: PyTree) -> tuple[list[Rows], tuple[PyTree, ...]]:
    """Each slot's rows, and one valid tuple."""
    index = jnp.where(block.present, jnp.arange(len(block.present)), -1)

    def take(tree: PyTree, rows: slice | Array) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[rows], tree)

    slots = [take(Rows(index, block.weights[slot], data), rows) for slot, rows in zip(block.slots, block.support)]
    (first,) = jnp.nonzero(block.present, size=len(slots))
    return slots, tuple(take(data, row) for row in first)
