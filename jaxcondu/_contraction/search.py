"""Finding the rows near a point without looking at all of them. An index affects speed, never results."""

import abc
import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int, PyTree

from .._compiler import count, stored
from .._numerics import to_bits
from ..weights import ProductWeights
from .batching import take
from .sample import Rows
from .sorting import argsort, argsort_bits, compact
from .weighing import Points


class Index(abc.ABC):
    # Whether one slot's candidates are its rows of non-zero weight and little else.
    tight: ClassVar[bool]
    # Values read to survey one point.
    probed: int

    @abc.abstractmethod
    def __init__(self, rows: Rows, weights: ProductWeights): ...

    @staticmethod
    @abc.abstractmethod
    def room(population: float, n: int, d: int, slots: int) -> int:
        """How many candidates to allow for a query whose slots each have this many rows in reach."""

    @abc.abstractmethod
    def survey(self, points: Points) -> tuple[PyTree, Int[Array, ""]]:
        """Where a query's candidates lie, and how much room they need."""

    @abc.abstractmethod
    def candidates(self, points: Points, place: PyTree, room: int) -> Rows:
        """No row twice, and among them every row that has weight in a slot, if the room is enough."""


def index_for(d: int) -> type[Index]:
    return Line if d == 1 else Boxes


class Line(Index):
    """With one covariate, a point's rows are a slice of the sorted sample."""

    tight = True

    def __init__(self, rows: Rows, weights: ProductWeights):
        keys = jnp.where(rows.present, stop_gradient(rows.x[:, 0]), jnp.inf)
        self.rows, self.keys = stored(take((rows, keys), argsort(keys)))
        self.weights, self.probed = weights, 2 * (weights.neighbours or 16)

    @staticmethod
    def room(population: float, n: int, d: int, slots: int) -> int:
        return slots * 8 * (int(population) // 8 + 1)

    def survey(self, points: Points) -> tuple[Int[Array, "slots 2"], Int[Array, ""]]:
        point = jnp.concatenate(points)
        radius = jax.vmap(self._radius)(point)
        # Wide enough for the rounding of these sums, and of the weights' own differences.
        radius += 2 * jnp.finfo(point.dtype).eps * (abs(point) + radius)
        start = jnp.searchsorted(self.keys, point - radius)
        stop = jnp.searchsorted(self.keys, jnp.minimum(point + radius, jnp.finfo(point.dtype).max), side="right")
        return jnp.stack([start, stop], 1), len(points) * (stop - start).max()

    def candidates(self, points: Points, place: Int[Array, "slots 2"], room: int) -> Rows:
        segments = []
        for slot, (start, stop) in enumerate(place):
            positions = start + jnp.arange(room // len(points))
            fresh = positions < stop
            for earlier_start, earlier_stop in place[:slot]:
                fresh &= (positions < earlier_start) | (positions >= earlier_stop)
            segments.append(take(self.rows, jnp.minimum(positions, len(self.keys) - 1))._replace(present=fresh))
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *segments)

    def _radius(self, point: Float[Array, ""]) -> Float[Array, ""]:
        neighbours = self.weights.neighbours
        if neighbours is None:
            return self.weights.reach(point[None], self.rows.x, self.rows.present).reshape(())
        # The nearest rows are consecutive, and include one of the two beside the point.
        keys = jnp.pad(self.keys, neighbours, constant_values=(-jnp.inf, jnp.inf))
        near = jax.lax.dynamic_slice_in_dim(keys, jnp.searchsorted(self.keys, point), 2 * neighbours)
        return jnp.maximum(abs(point - near[: neighbours + 1]), abs(near[neighbours - 1 :] - point)).min()


class Boxes(Index):
    """The sample in a spatial order, cut into blocks. A query reads the blocks whose bounding boxes it reaches."""

    tight = False

    def __init__(self, rows: Rows, weights: ProductWeights):
        (n, d), self.weights = rows.x.shape, weights
        self.size = size = _block_size(n)
        order = jnp.pad(_spatial_order(stop_gradient(rows.x), rows.present, size), (0, -n % size)).reshape(-1, size)
        blocks = take(rows, order)
        present = blocks.present & (jnp.arange(order.size) < n).reshape(order.shape)
        x = stop_gradient(jnp.moveaxis(blocks.x, 2, 0))
        low, high = x.min(2, where=present, initial=jnp.inf), x.max(2, where=present, initial=-jnp.inf)
        # x is kept as (blocks, d, size), so that a block's columns are contiguous.
        self.blocks, self.low, self.high = stored((blocks._replace(x=blocks.x.mT, present=present), low, high))
        self.probed = d * (len(order) + 3 * (weights.neighbours or 0))

    @staticmethod
    def room(population: float, n: int, d: int, slots: int) -> int:
        # A box overlaps the blocks that lie within one block's side of it.
        size = _block_size(n)
        return size * math.ceil(slots * (1.2 ** (d - 1) * ((population / size) ** (1 / d) + 1) ** d + 2))

    def survey(self, points: Points) -> tuple[Float[Array, "slots d"], Int[Array, ""]]:
        def radius(point: Array) -> Array:
            near = self._read(self._near(point))
            return jnp.broadcast_to(self.weights.reach(point, near.x, near.present), point.shape)

        radii = jax.vmap(radius)(jnp.stack(points))
        return radii, self.size * count(lambda hit: hit, self._touched(points, radii))

    def candidates(self, points: Points, place: Float[Array, "slots d"], room: int) -> Rows:
        numbers, found = compact(self._touched(points, place), math.ceil(room / self.size))
        rows = self._read(numbers)
        return rows._replace(present=rows.present & jnp.repeat(found, self.size))

    def _read(self, numbers: Int[Array, " blocks"]) -> Rows:
        chosen = take(self.blocks, numbers)
        x = chosen.x.swapaxes(0, 1).reshape(len(self.low), -1).T
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), chosen)._replace(x=x)

    def _gaps(self, point: Array) -> list[Float[Array, " blocks"]]:
        """In each coordinate, how far each box is from the point. It is negative inside."""
        return [jnp.maximum(low - c, c - high) for low, high, c in zip(self.low, self.high, point)]

    def _touched(self, points: Points, radii: Float[Array, "slots d"]) -> Bool[Array, " blocks"]:
        def reaches(point: Array, radius: Array) -> Array:
            return functools.reduce(jnp.logical_and, map(jnp.less_equal, self._gaps(point), radius))

        return functools.reduce(jnp.logical_or, map(reaches, points, radii))

    def _near(self, point: Array) -> Int[Array, " probes"]:
        """Distinct blocks close to the point: among those with each remainder, the one with the closest centre."""
        blocks = self.low.shape[1]
        probes = min(blocks, 2 + math.ceil(2.5 * (self.weights.neighbours or 0) / self.size))
        distances = (abs(c - (low / 2 + high / 2)) for c, low, high in zip(point, self.low, self.high))
        distance = to_bits(jnp.nan_to_num(functools.reduce(jnp.maximum, distances), nan=jnp.inf))
        # With the block's number in its lowest bits, a minimum does the work of the far slower argmin.
        mask = 2 ** blocks.bit_length() - 1
        packed = (distance & ~mask) | jnp.arange(blocks, dtype=distance.dtype)
        packed = jnp.pad(packed, (0, -blocks % probes), constant_values=jnp.iinfo(packed.dtype).max)
        return packed.reshape(-1, probes).min(0) & mask


def _block_size(n: int) -> int:
    """A balance between the boxes to test and the rows read in vain."""
    return min(max(2 ** round(math.log2(n) / 2 - 3), 16), 256)


def _spatial_order(x: Float[Array, "n d"], present: Bool[Array, " n"], size: int) -> Int[Array, " n"]:
    """A path that snakes through a grid of quantiles, cut finely along the last coordinate."""
    n, d = x.shape
    side = max(round((n / size) ** (1 / d)), 1)
    bits = math.ceil(math.log2(n / size)) + 3
    # The quantiles are those of a few present rows.
    spread = jnp.linspace(1, present.sum(), min(n // 16, 512)).astype(int)
    knots = jnp.sort(x[jnp.searchsorted(jnp.cumsum(present), spread)], axis=0)
    key = jnp.zeros(n, jnp.int32)
    for column, quantiles, cells in zip(x.T, knots.T, [side] * (d - 1) + [(2**bits - 1) // side ** (d - 1)]):
        levels = jnp.linspace(0, cells, len(quantiles) + 2)
        ends = jnp.concatenate([column.min(keepdims=True), quantiles, column.max(keepdims=True)])
        cell = jnp.clip(jnp.interp(column, ends, levels).astype(jnp.int32), 0, cells - 1)
        key = key * cells + jnp.where(key % 2 == 0, cell, cells - 1 - cell)
    return argsort_bits(jnp.where(present, key, 2**bits - 1))
