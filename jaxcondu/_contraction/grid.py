"""A grid of order 2, from G weight vectors a slot instead of G².

Every engine's sums are linear in the second slot's weights. Their gradient there is therefore a vector that
depends only on the first slot's point, and the whole grid is one matrix product with it.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._numerics import log_range, product
from ..statistics import Statistic
from ..weights import ProductWeights
from .assembly import Result, finish, in_response_order
from .balance import has_spread
from .batching import map_tiles
from .engines.base import Block, Engine, Sums, Weighed
from .sample import Rows
from .weighing import weigh


def cross(
    statistic: Statistic,
    weights: ProductWeights,
    rows: Rows,
    engines: Sequence[Engine],
    first: Float[Array, "G1 d"],
    second: Float[Array, "G2 d"],
) -> Result:
    """The cells in row-major order. Those whose slots must be balanced together are left not done."""
    parts = statistic.parts()
    rows = in_response_order(rows, parts, engines)
    bound = [engine.bind(Block(y, rows.present)) for engine, y in zip(engines, rows.responses)]
    # A line of the grid needs the engine's room, but a column only its weights', and products like long sides.
    lines = min(engine.job.budget.capacity(engine.floats * engine.job.outputs, 256) for engine in engines)
    columns = min(engine.job.tile(lines * engine.job.outputs, 256) for engine in engines)

    def side(point: Array, slot: int) -> tuple[list[Array], Bool[Array, ""]]:
        """Each part's weights, which sum to about 1 or to 0, and whether ties leave them fit to use."""
        vectors = [
            weigh(weights, rows, (point,), part, y, slot).plain()[0] for part, y in zip(parts, rows.responses)
        ]
        spread = [
            has_spread([w], y) for part, w, y in zip(parts, vectors, rows.responses) if part.normalised_by_spread
        ]
        return vectors, jnp.array(spread, bool).all()

    def line(point: Array) -> Result:
        mine, my_spread = side(point, 0)
        partners = [_gradient(sums, w) for sums, w in zip(bound, mine)]

        def cell(other: Array) -> Result:
            theirs, their_spread = side(other, 1)
            sums = [(product("...n,n->...", a, w), product("n,n->", b, w)) for (a, b), w in zip(partners, theirs)]
            empty = jnp.array([~(a.any() & b.any()) for a, b in zip(mine, theirs)])
            heavy = jnp.array([total > math.exp(-log_range(total) / 4) for _, total in sums])
            # An outlier whose h overflows spoils the product even where its weight is 0.
            finite = jnp.array([jnp.isfinite(a).all() for a, _ in sums]).all()
            done = finite & (empty | (heavy & (my_spread | their_spread))).all()
            return finish(statistic, [(jnp.where(done, a, 0), jnp.where(done, b, 0)) for a, b in sums], done)

        return map_tiles(cell, second, columns)

    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), map_tiles(line, first, lines))


def _gradient(sums: Callable[[Weighed], Sums], first: Float[Array, " n"]) -> tuple[Array, Array]:
    return jax.jacrev(lambda second: sums(Weighed((first, second))))(jnp.ones_like(first))
