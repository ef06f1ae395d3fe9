"""Finding the rows near a point without looking at all of them.

The sample is put in a spatial order and cut into blocks, each with its bounding box. A query then reads only
the blocks whose boxes it can reach. The order affects the speed, never the result.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int

from .._numerics import to_bits
from ..weights import ProductWeights
from .batching import take
from .sample import Rows
from .sorting import argsort_bits, compact
from .weighing import Points


class Index(NamedTuple):
    # The rows, with a leading axis of blocks. x is stored as (blocks, d, size), so that columns are contiguous.
    blocks: Rows
    low: Float[Array, "d blocks"]
    high: Float[Array, "d blocks"]

    def read(self, numbers: Int[Array, " count"]) -> Rows:
        chosen = take(self.blocks, numbers)
        x = chosen.x.swapaxes(0, 1).reshape(len(self.low), -1).T
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), chosen)._replace(x=x)

    def radii(self, weights: ProductWeights, points: Points) -> Float[Array, "slots d"]:
        """Half the sides of a box around each point that holds every row with weight."""
        size, count = self.blocks.present.shape[1], self.low.shape[1]
        probes = min(count, 1 + math.ceil((weights.population or 0) * min(len(self.low), 2.5) / size) + 1)

        def radius(point: Array) -> Array:
            near = self.read(self._near(point, probes))
            return jnp.broadcast_to(weights.reach(point, near.x, near.present), point.shape)

        return stop_gradient(jax.vmap(radius)(jnp.stack(points)))

    def touched(self, points: Points, radii: Float[Array, "slots d"]) -> Bool[Array, " blocks"]:
        hit = jnp.zeros(self.low.shape[1], bool)
        for point, radius in zip(points, radii):
            overlaps = [(low - c <= r) & (c - high <= r) for low, high, c, r in zip(self.low, self.high, point, radius)]
            hit |= math.prod(overlaps[1:], start=overlaps[0])
        return hit

    def candidates(self, points: Points, radii: Float[Array, "slots d"], capacity: int) -> Rows:
        """The rows of the touched blocks, of which there must be at most `capacity`."""
        numbers, found = compact(self.touched(points, radii), capacity)
        rows = self.read(numbers)
        return rows._replace(present=rows.present & jnp.repeat(found, self.blocks.present.shape[1]))

    def _near(self, point: Array, probes: int) -> Int[Array, " probes"]:
        """Distinct blocks close to the point: among those with each remainder modulo `probes`, the closest."""
        count = self.low.shape[1]
        sides = [jnp.maximum(abs(c - low), abs(high - c)) for low, high, c in zip(self.low, self.high, point)]
        farthest = to_bits(stop_gradient(jnp.stack(sides).max(0) if len(sides) > 1 else sides[0]))
        # With the block's number in its lowest bits, a minimum does the work of the far slower argmin.
        mask = 2 ** count.bit_length() - 1
        packed = (farthest & ~mask) | jnp.arange(count, dtype=farthest.dtype)
        packed = jnp.pad(packed, (0, -count % probes), constant_values=jnp.iinfo(packed.dtype).max)
        return packed.reshape(-1, probes).min(0) & mask


def block_size(n: int) -> int:
    """A balance between the number of boxes to test and the rows read in vain."""
    return min(max(2 ** round(math.log2(n) / 2 - 3), 16), 256)


def build_index(rows: Rows) -> Index:
    n, size = len(rows.x), block_size(len(rows.x))
    order = jnp.pad(_spatial_order(stop_gradient(rows.x), rows.present, size), (0, -n % size)).reshape(-1, size)
    blocks = take(rows, order)
    present = blocks.present & (jnp.arange(order.size) < n).reshape(order.shape)
    x = stop_gradient(jnp.moveaxis(blocks.x, 2, 0))
    low, high = x.min(2, where=present, initial=jnp.inf), x.max(2, where=present, initial=-jnp.inf)
    return Index(blocks._replace(x=blocks.x.mT, present=present), low, high)


def _spatial_order(x: Float[Array, "n d"], present: Bool[Array, " n"], size: int) -> Int[Array, " n"]:
    """A path that snakes through a grid of quantiles, cut finely along the last coordinate."""
    n, d = x.shape
    side = max(round((n / size) ** (1 / d)), 1)
    bits = math.ceil(math.log2(n / size)) + 3
    # Quantiles are read from a few rows. Absent rows are all alike, so each gives way to a present one.
    spread = jnp.linspace(0, present.sum() - 1, min(n // 16, 512)).astype(int)
    knots = jnp.sort(x[jnp.searchsorted(jnp.cumsum(present), spread + 1)], axis=0)
    key = jnp.zeros(n, jnp.int32)
    for column, quantiles, cells in zip(x.T, knots.T, [side] * (d - 1) + [(2**bits - 1) // side ** (d - 1)]):
        levels = jnp.linspace(0, cells, len(quantiles) + 2)
        ends = jnp.concatenate([column.min(keepdims=True), quantiles, column.max(keepdims=True)])
        cell = jnp.clip(jnp.interp(column, ends, levels).astype(jnp.int32), 0, cells - 1)
        key = key * cells + jnp.where(key % 2 == 0, cell, cells - 1 - cell)
    return argsort_bits(jnp.where(present, key, 2**bits - 1), bits)
