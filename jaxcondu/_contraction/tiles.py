"""A walk over the (n,)^k grid of tuples, one tile at a time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from .._budget import even_tile


class Rows(NamedTuple):
    """The candidates for one slot."""

    index: Int[Array, " n"]  # −1 for a row that is not present
    weight: Float[Array, " n"]
    data: PyTree[Array, "n ..."]


class Tile(NamedTuple):
    """Every way to complete some choices for the first k − 1 slots, the prefixes, with a row in the last."""

    prefix: tuple[PyTree[Array, "prefixes ..."], ...]
    last: PyTree[Array, "rows ..."]
    prefix_weight: Float[Array, " prefixes"]
    last_weight: Float[Array, " rows"]
    valid: Bool[Array, "prefixes rows"]
    # One valid tuple of the sample.
    spare: tuple[PyTree, ...]

    def evaluate(self, function: Callable[..., Array]) -> Float[Array, "prefixes rows ..."]:
        """`function` of each valid tuple's k rows of data, and 0 for the others."""
        function, constants = jax.closure_convert(function, *self.spare)

        def masked(data: tuple, constants: list[Array], valid: Array) -> Array:
            return jnp.where(valid, function(*data, *constants), 0)

        def guarded(data: tuple, constants: list[Array], valid: Array, spare: tuple) -> Array:
            data = jax.tree.map(lambda own, other: jnp.where(valid, own, other), data, spare)
            return masked(data, constants, valid)

        # A function need not be differentiable where a row repeats, so derivatives are taken at the spare
        # tuple there. The value does without that, and what depends on one row is then computed once.
        @jax.custom_jvp
        def on_tile(prefix: tuple, last: PyTree, constants: list, valid: Array, spare: tuple) -> Array:
            return _cross(lambda data, valid: masked(data, constants, valid), prefix, last, valid)

        @on_tile.defjvp
        def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            valid, spare = primals[3:]

            def differentiable(prefix: tuple, last: PyTree, constants: list) -> Array:
                return _cross(lambda data, valid: guarded(data, constants, valid, spare), prefix, last, valid)

            return jax.jvp(differentiable, primals[:3], tangents[:3])

        return on_tile(self.prefix, self.last, constants, self.valid, self.spare)


def _cross(function: Callable[[tuple, Array], Array], prefix: tuple, last: PyTree, valid: Array) -> Array:
    along_rows = jax.vmap(lambda prefix, last, valid: function((*prefix, last), valid), (None, 0, 0))
    return jax.vmap(along_rows, (0, None, 0))(prefix, last, valid)


def tile_sizes(lengths: Sequence[int], prefixes: int, rows: int, increasing: bool) -> tuple[int, ...]:
    """Each slot's tile size, for tiles of at most about `prefixes` × `rows` tuples."""
    sizes = [even_tile(lengths[-1], rows, 16)]
    for remaining, length in zip(range(len(lengths) - 1, 0, -1), lengths[-2::-1]):
        # Cubes follow the edge of the increasing tuples best. Otherwise whole slots need no padding.
        most = prefixes ** (1 / remaining) if increasing else prefixes
        sizes.insert(0, even_tile(length, max(1, round(most))))
        prefixes = max(1, prefixes // sizes[0])
    return tuple(sizes)


def sum_over_tiles(
    summand: Callable[[Tile], PyTree],
    slots: Sequence[Rows],
    spare: tuple[PyTree, ...],
    sizes: Sequence[int],
    increasing: bool = False,
) -> PyTree:
    """Σ `summand(tile)` over the tiles of tuples of distinct rows, or only of rows in increasing position.

    There is one scan a slot. Each is rematerialised, so a gradient holds no more than the value does.
    """
    tiled = [_split(rows, size) for rows, size in zip(slots, sizes)]

    def descend(chosen: tuple[Rows, ...], weight: Array, valid: Array, earliest: Array) -> PyTree:
        def visit(rows: Rows, start: Array) -> PyTree:
            extended = valid[:, None] & (rows.index >= 0)
            for earlier in chosen[-1:] if increasing else chosen:
                compare = jnp.less if increasing else jnp.not_equal
                extended &= compare(earlier.index[:, None], rows.index)
            if len(chosen) == len(slots) - 1:
                prefix = tuple(earlier.data for earlier in chosen)
                return summand(Tile(prefix, rows.data, weight, rows.weight, extended, spare))
            before = jax.tree.map(lambda leaf: jnp.repeat(leaf, len(rows.index), 0), chosen)
            here = jax.tree.map(lambda leaf: jnp.tile(leaf, (len(valid),) + (1,) * (leaf.ndim - 1)), rows)
            products = (weight[:, None] * rows.weight).ravel()
            return descend((*before, here), products, extended.ravel(), jnp.maximum(start, earliest) + 1)

        size, tiles = sizes[len(chosen)], tiled[len(chosen)]
        starts = size * jnp.arange(len(tiles.index))
        first = jax.tree.map(lambda leaf: leaf[0], tiles), starts[0]
        if len(starts) == 1:
            return visit(*first)
        visit_once = jax.jit(visit)
        zero = jax.tree.map(jnp.zeros_like, visit_once.eval_shape(*first))

        @jax.checkpoint
        def term(rows: Rows, start: Array) -> PyTree:
            if increasing and chosen:
                return jax.lax.cond(start + size > earliest, visit_once, lambda *_: zero, rows, start)
            return visit_once(rows, start)

        def step(total: PyTree, tile: tuple[Rows, Array]) -> tuple[PyTree, None]:
            return jax.tree.map(jnp.add, total, term(*tile)), None

        return jax.lax.scan(step, zero, (tiles, starts))[0]

    return descend((), jnp.ones(1, slots[0].weight.dtype), jnp.ones(1, bool), jnp.array(0))


def _split(rows: Rows, size: int) -> Rows:
    count = math.ceil(len(rows.index) / size)

    def split(leaf: Array, fill: int = 0) -> Array:
        padding = [(0, count * size - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, constant_values=fill).reshape(count, size, *leaf.shape[1:])

    return Rows(split(rows.index, -1), split(rows.weight), jax.tree.map(split, rows.data))
