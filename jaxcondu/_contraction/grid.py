"""A grid of order 2, from G weight vectors a slot instead of G².

Every engine's sums are linear in the second slot's weights. Their gradient there is therefore a vector that
depends only on the first slot's point, and the whole grid is one matrix product with it.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics import log_range, product
from .balance import has_spread
from .batching import map_tiles
from .engines.base import Block
from .sample import Rows
from .stages import AllRows, Result, finish, in_response_order
from .weighing import weigh


def cross(stage: AllRows, rows: Rows, first: Float[Array, "G1 d"], second: Float[Array, "G2 d"]) -> Result:
    """The results for the cells in row-major order. Those that need balancing are left not done."""
    parts = stage.statistic.parts()
    rows = in_response_order(rows, parts, stage.engines)
    bound = [engine.bind(Block(y, rows.present)) for engine, y in zip(stage.engines, rows.responses)]

    def vectors(point: Array, slot: int) -> list[Array]:
        return [weigh(stage.weights, rows, (point,), part, y, slot)[0] for part, y in zip(parts, rows.responses)]

    def spread(weights: list[Array]) -> Array:
        checks = [has_spread([w], y) for part, w, y in zip(parts, weights, rows.responses) if part.normalised_by_spread]
        return jnp.array(checks, bool).all()

    def line(point: Array) -> Result:
        mine = vectors(point, 0)
        partners = [jax.jacrev(lambda other, f=f, w=w: f((w, other)))(jnp.ones_like(w)) for f, w in zip(bound, mine)]

        def cell(other: Array) -> Result:
            theirs = vectors(other, 1)
            sums = [tuple(_dot(vector, w) for vector in partner) for partner, w in zip(partners, theirs)]
            # Each slot's weights sum to about 1, or to 0 if it has no rows.
            least = math.exp(-log_range(point) / 4)
            empty = [~(a.any() & b.any()) for a, b in zip(mine, theirs)]
            done = jnp.array([none | (total > least) for none, (_, total) in zip(empty, sums)]).all()
            if stage.weights.wide_ranging or rows.sample_weight is not None:
                done &= spread(mine) | spread(theirs)
            else:
                done = jnp.array(True)
            return finish(stage.statistic, [(jnp.where(done, a, 0), jnp.where(done, b, 0)) for a, b in sums], done)

        return map_tiles(cell, second, stage.queries)

    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), map_tiles(line, first, stage.queries))


def _dot(vector: Float[Array, "... n"], weight: Float[Array, " n"]) -> Float[Array, "..."]:
    return product("...n,n->...", vector, weight)
