"""The engines that visit tuples one by one, and so take any h."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from ..._numerics import product
from ..batching import take
from ..fold import fold
from ..sorting import compact
from .base import Block, Engine, Job, Sums, Vectors, Weighed, slot_indices
from .tiles import Slot, Tile, sum_over_tiles, tile_sizes

import os
TUPLES, ROWS, MINROWS, DIV, LT = (int(os.environ.get(a,b)) for a,b in dict(TUPLES=2**19, ROWS=1024, MINROWS=128, DIV=8, LT=2**19).items())

# The time to evaluate h at a tuple, and to multiply it by one query's weight, relative to a weight's time.
EVALUATION, MULTIPLICATION = 0.35, 0.03


class Masked(Engine):
    """Build a tile of h, mask repeated rows, multiply it by every query's weights, and drop it."""

    name = "masked"

    def __init__(self, job: Job):
        n, k, outputs = job.n, job.order, job.outputs
        # A symmetric h with shared weights needs each set of rows in one order only.
        self.increasing = job.statistic.symmetric and job.shared and k > 1
        self.orderings = math.factorial(k) if self.increasing else 1
        super().__init__(job, 4 * k * n, 1024 if k > 1 else None)
        queries = max(min(self.queries, job.queries), 1)
        self.operations = self.visits(n)
        self.effort = self.operations * (MULTIPLICATION + EVALUATION / queries)

        tuples = job.budget.capacity(32 * (math.prod(job.row_shape) + outputs), TUPLES // outputs)
        rows = min(n, tuples, 4096) if k == 1 else min(n, ROWS, math.isqrt(2 * tuples))
        if self.increasing:
            rows = min(rows, max(MINROWS, n // DIV))
        prefixes = min(tuples // rows, job.budget.capacity(32 * queries * outputs))
        self.sizes = tile_sizes(n, k, min(prefixes, rows) if self.increasing and k == 2 else prefixes, rows, self.increasing)

    def visits(self, rows: Any) -> Any:
        """The values of h that this many rows give."""
        return rows**self.job.order * (self.job.outputs / self.orderings)

    def bind(self, block: Block) -> Callable[[Weighed], Sums]:
        def sums(weighed: Weighed) -> Sums:
            weights = weighed.plain()
            return self._sums(_slots(self.job, block, weights, block.y), block, weights)

        return sums

    def _sums(self, slots: Sequence[Slot], block: Block, weights: Vectors, sparse: bool = False) -> Sums:
        def summand(tile: Tile) -> Array:
            completed = product("pr...,r->p...", tile.evaluate(self.job.statistic.h), tile.last_weight)
            return (completed.T * tile.prefix_weight).sum(-1).T

        spare = _spare(block.y, block.present, len(slots))
        numerator = sum_over_tiles(summand, slots, spare, self.sizes, self.increasing, sparse)
        return self.orderings * numerator, fold(weights, [slot_indices(len(weights), len(slots))])[0]


class Local(Masked):
    """The masked engine on each query's own rows of non-zero weight: c^k for c such rows.

    Args:
        population: c, if it is the same for every query but for ties.
        capacity: the most rows that a slot can hold.
    """

    name = "masked"

    def __init__(self, job: Job, population: int | None, capacity: int):
        super().__init__(job)
        k, width = job.order, math.prod(job.row_shape) + job.outputs
        self.capacity = min(capacity, job.n)
        tuples = job.budget.capacity(32 * k * width, LT // job.outputs)
        side = max(1, round((tuples / 8) ** (1 / k)))
        expected = min(population or max(side, self.capacity // 4), self.capacity)
        if population is None:
            side = min(side, max(self.capacity // 4, 16))
        last = min(expected, side if k == 2 else max(side, 32), tuples) if population is None else min(expected, 256, tuples)
        prefixes = min(side ** (k - 1), max(1, tuples // last)) if population is None else max(1, tuples // 8 // last)
        self.sizes = tile_sizes(expected, k, prefixes, last, self.increasing or population is None)
        per_query = math.prod(self.sizes)
        self.queries = min(job.tile(32 * k * width * per_query), job.budget.capacity(1, max(1, tuples // per_query)))
        self.operations = self.visits(expected)
        self.effort = self.operations * EVALUATION

    def bind(self, block: Block) -> Callable[[Weighed], Sums]:
        def select(weight: Array) -> Slot:
            positions, found = compact(weight != 0, self.capacity)
            index = jnp.arange(self.capacity) if self.job.shared else positions
            return Slot(jnp.where(found, index, -1), jnp.where(found, weight[positions], 0), block.y[positions])

        def sums(weighed: Weighed) -> Sums:
            weights = weighed.plain()
            selected = [select(weight) for weight in weights]
            return self._sums([selected[slot] for slot in self.job.slots], block, weights, sparse=True)

        return sums


class JointlyWeighted:
    """The masked sum under a weight on whole tuples, which no two queries can share."""

    name = "joint"

    def __init__(self, job: Job):
        self.job = job
        self.queries = job.tile(0, 16)
        floats = min(self.queries, job.queries) * job.order * job.d + math.prod(job.row_shape) + job.outputs
        tuples = job.budget.capacity(32 * floats, 2**15)
        rows = min(job.n, 1024, tuples)
        self.sizes = tile_sizes(job.n, job.order, tuples // rows, rows, False)
        self.operations = job.n**job.order * (job.outputs + job.order * job.d)
        self.effort = self.operations * EVALUATION

    def sums(self, block: Block, x: Array, factors: Vectors, weigh: Callable[[Array], Array]) -> Sums:
        """Where a tuple's weight is `weigh` of its covariates, times its rows' factors."""

        def joint_weight(*rows: tuple[Array, Array]) -> Array:
            weight = jnp.asarray(weigh(jnp.stack([x for x, _ in rows])), float)
            if weight.shape != ():
                raise ValueError(f"Joint's `fn` must return a scalar, not an array of shape {weight.shape}.")
            return jnp.where(weight < 0, jnp.nan, weight)

        def summand(tile: Tile) -> Sums:
            weight = tile.evaluate(joint_weight) * tile.prefix_weight[:, None] * tile.last_weight
            h = tile.evaluate(lambda *rows: self.job.statistic.h(*(y for _, y in rows)))
            return product("pr,pr...->p...", weight, h).sum(0), weight.sum()

        data = x, block.y
        spare = _spare(data, block.present, self.job.order)
        return sum_over_tiles(summand, _slots(self.job, block, factors, data), spare, self.sizes)


def _slots(job: Job, block: Block, weights: Vectors, data: PyTree) -> list[Slot]:
    index = jnp.where(block.present, jnp.arange(len(block.present)), -1)
    support = block.support or (slice(job.n),) * job.order
    slots = slot_indices(len(weights), job.order)
    return [take(Slot(index, weights[slot], data), rows) for slot, rows in zip(slots, support)]


def _spare(data: PyTree[Float[Array, "n ..."]], present: Bool[Array, " n"], order: int) -> tuple[PyTree, ...]:
    return tuple(take(data, row) for row in compact(present, order)[0])
