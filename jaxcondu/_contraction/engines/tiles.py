"""A walk over the (n,)^k grid of tuples, one tile at a time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..._budget import even_tile
from ..._numerics import differentiate_as
from ..batching import take, unless_idle


class Slot(NamedTuple):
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
        """`function` of each valid tuple's k rows of data, and 0 for the others.

        It need not be differentiable where a row repeats, so derivatives are taken at the spare tuple there.
        The value does without that, and so computes what depends on one row only once.
        """

        def plain(prefix: tuple, last: PyTree, valid: Array) -> Array:
            return jnp.where(valid, function(*prefix, last), 0)

        def guarded(prefix: tuple, last: PyTree, valid: Array) -> Array:
            rows = jax.tree.map(lambda own, spare: jnp.where(valid, own, spare), (*prefix, last), self.spare)
            return plain(rows[:-1], rows[-1], valid)

        def across(one: Callable) -> Callable[[], Array]:
            return lambda: jax.vmap(jax.vmap(one, (None, 0, 0)), (0, None, 0))(self.prefix, self.last, self.valid)

        return differentiate_as(across(plain), across(guarded))


def tile_sizes(n: int, order: int, prefixes: int, rows: int, cubes: bool) -> tuple[int, ...]:
    """Each slot's tile size, for tiles of at most about `prefixes` × `rows` tuples.

    Cubes follow the edge of the tuples that are needed. Where all are, whole slots save on padding.
    """
    sizes = [even_tile(n, rows, 16)]
    for remaining in range(order - 1, 0, -1):
        sizes.insert(0, even_tile(n, max(1, round(prefixes ** (1 / remaining)) if cubes else prefixes)))
        prefixes = max(1, prefixes // sizes[0])
    return tuple(sizes)


def sum_over_tiles(
    summand: Callable[[Tile], PyTree],
    slots: Sequence[Slot],
    spare: tuple[PyTree, ...],
    sizes: Sequence[int],
    increasing: bool = False,
    sparse: bool = False,
) -> PyTree:
    """Σ `summand(tile)` over the tiles of tuples of distinct rows.

    There is one scan a slot. Each is rematerialised, so a gradient holds little more than the value does.

    Args:
        increasing: take only tuples whose rows come in order. Every slot must have the same candidates.
        sparse: skip the tiles that have no row present.
    """
    tiled = [_split(slot, size) for slot, size in zip(slots, sizes)]

    def descend(chosen: tuple[Slot, ...], weight: Array, valid: Array, earliest: Array) -> PyTree:
        def visit(rows: Slot, start: Array) -> PyTree:
            extended = valid[:, None] & (rows.index >= 0)
            for earlier in chosen[-1:] if increasing else chosen:
                extended &= (jnp.less if increasing else jnp.not_equal)(earlier.index[:, None], rows.index)
            if len(chosen) == len(slots) - 1:
                prefix = tuple(earlier.data for earlier in chosen)
                return summand(Tile(prefix, rows.data, weight, rows.weight, extended, spare))
            before = jax.tree.map(lambda leaf: jnp.repeat(leaf, len(rows.index), 0), chosen)
            here = jax.tree.map(lambda leaf: jnp.tile(leaf, (len(valid),) + (1,) * (leaf.ndim - 1)), rows)
            products = (weight[:, None] * rows.weight).ravel()
            return descend((*before, here), products, extended.ravel(), jnp.maximum(start, earliest) + 1)

        size, tiles = sizes[len(chosen)], tiled[len(chosen)]
        numbers = jnp.arange(len(tiles.index))
        needed = (numbers + 1) * size > earliest if increasing else jnp.ones(len(numbers), bool)
        needed &= tiles.index[:, 0] >= 0 if sparse else True
        if len(numbers) == 1:
            return visit(take(tiles, 0), numbers[0])

        @jax.checkpoint
        def term(number: Array, rows: Slot, needed: Array) -> PyTree:
            if sparse:
                return unless_idle(needed, lambda: visit(take(tiles, number), number * size))
            if increasing and chosen:
                return unless_idle(needed, visit, rows, number * size)
            return visit(rows, number * size)

        terms = jax.lax.map(lambda tile: term(*tile), (numbers, tiles, needed))
        return jax.tree.map(lambda leaf: leaf.sum(0), terms)

    return descend((), jnp.ones(1, slots[0].weight.dtype), jnp.ones(1, bool), jnp.array(0))


def _split(slot: Slot, size: int) -> Slot:
    count = math.ceil(len(slot.index) / size)

    def split(leaf: Array, fill: int = 0) -> Array:
        padding = [(0, count * size - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, constant_values=fill).reshape(count, size, *leaf.shape[1:])

    return Slot(split(slot.index, -1), split(slot.weight), jax.tree.map(split, slot.data))
