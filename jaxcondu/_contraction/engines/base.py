"""What the engines have in common."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._budget import Budget
from ...statistics import Elementary
from ...statistics._base import Outcome
from ..fold import fold
from ..sorting import argsort

# One query's weights: a vector for each slot, or a single one that every slot shares.
Vectors = tuple[Float[Array, " n"], ...]


class Weighed(NamedTuple):
    """Weights whose scale is not applied yet. An engine that can apply it in passing saves a pass."""

    vectors: Vectors
    scales: Float[Array, " vectors"] | None = None

    def scale(self, slot: int, weight: Array) -> Array:
        return weight if self.scales is None else weight * self.scales[slot]

    def total(self, slots: tuple[int, ...]) -> Float[Array, ""]:
        """The denominator."""
        return fold(self.vectors, [slots], lambda vectors, slot: self.scale(slot, vectors[slot]))[0]

    def plain(self) -> Vectors:
        return tuple(self.scale(slot, weight) for slot, weight in enumerate(self.vectors))


# The numerator and the denominator. Both are linear in each slot's weights.
Sums = tuple[Float[Array, "..."], Float[Array, ""]]


@dataclasses.dataclass(frozen=True)
class Job:
    """The sizes that an engine is chosen and tiled for."""

    statistic: Elementary
    n: int
    row_shape: tuple[int, ...]
    # Whether the slots share one vector of weights.
    shared: bool
    queries: int
    d: int
    budget: Budget

    @property
    def order(self) -> int:
        return self.statistic.order

    @property
    def slots(self) -> tuple[int, ...]:
        return slot_indices(1 if self.shared else self.order, self.order)

    @functools.cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.statistic.shape_of_h(self.row_shape)

    @property
    def outputs(self) -> int:
        return math.prod(self.output_shape)

    @property
    def weighing(self) -> int:
        """Floats to weigh one query, with room for the balancing branch and for the reverse pass."""
        return self.n * len(set(self.slots)) * (2 * self.d + 10)

    def tile(self, floats: float, cached: int | None = None) -> int:
        """How many queries to take at once, if this many floats are held for each besides its weights."""
        # Several share each reading of the rows, but a very large tile would take fresh pages at every call.
        least = min(max(2**21 // self.n, 2), 16)
        usual = 2**18 // self.n // max(len(set(self.slots)) - 1, 1)
        return self.budget.capacity(self.weighing + floats, cached or max(least, usual))


class Block(NamedTuple):
    """The rows that an engine sums over."""

    y: Float[Array, "n ..."]
    present: Bool[Array, " n"]
    # For each slot, the rows outside which its weights are 0. Only the masked engine gains by it.
    support: tuple[slice, ...] | None = None


class Engine(abc.ABC):
    """An engine is written for one query.

    Under `vmap`, whatever involves only the rows is computed once, and a product with the weights becomes a
    matrix product over all the queries of a tile.
    """

    name: ClassVar[str]
    # Whether the rows must come in `response_order`.
    needs_order: ClassVar[bool] = False

    job: Job
    # Floats held for one query.
    floats: float
    # The most queries to take at once.
    queries: int
    # Multiply-adds for one query, roughly.
    operations: float
    # The time for one query, in units of one weight's time. It only ever ranks one engine against another.
    effort: float

    def __init__(self, job: Job, floats: float, cached: int | None = None):
        self.job, self.floats = job, job.weighing + floats
        self.queries = job.tile(floats, cached)

    @abc.abstractmethod
    def bind(self, block: Block) -> Callable[[Weighed], Sums]:
        """Do the work that depends only on the rows, and return the function of one query's weights."""


def slot_indices(vectors: int, order: int) -> tuple[int, ...]:
    """Each slot's index into a query's vectors."""
    return (0,) * order if vectors == 1 else tuple(range(order))


def leading(y: Float[Array, "n ..."]) -> Float[Array, " n"]:
    return y if y.ndim == 1 else y[:, 0]


def response_order(y: Float[Array, "n ..."], present: Bool[Array, " n"]) -> Int[Array, " n"]:
    """Ascending in the first column, with absent rows last."""
    return argsort(jnp.where(present, leading(y), jnp.inf))


def ratio(numerator: Array, denominator: Array) -> Outcome:
    """The quotient, and whether any tuple had weight. A NaN weight counts, so that it is not hidden."""
    defined = denominator != 0
    value = jnp.where(defined, numerator, 0) / jnp.where(defined, denominator, 1)
    return value, jnp.broadcast_to(defined, value.shape)
