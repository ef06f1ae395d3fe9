"""The ways to reach a query's rows. A call tries them from the cheapest, and each takes the queries that fit."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from ..statistics import Elementary, Statistic
from ..statistics._base import Outcome
from ..weights import Joint, ProductWeights
from .batching import take
from .engines import choose_engine, choose_local_engine
from .engines.base import Block, Engine, Job, Sums, ratio, response_order, slot_indices
from .engines.masked import JointlyWeighted, Local
from .sample import Rows
from .search import Index
from .weighing import Points, row_factors, weigh


class Result(NamedTuple):
    """One query's estimate."""

    outcome: Outcome
    # Whether a user's weights were negative or not finite.
    faulty: Bool[Array, ""]
    # False if the stage could not take the query after all.
    done: Bool[Array, ""]


def finish(statistic: Statistic, sums: Sequence[Sums], done: Array | bool = True) -> Result:
    faulty = ~jnp.isfinite(jnp.stack([denominator for _, denominator in sums])).all()
    return Result(statistic.assemble(ratio(*pair) for pair in sums), faulty, jnp.asarray(done))


def in_response_order(rows: Rows, parts: Sequence[Elementary], engines: Sequence[Engine]) -> Rows:
    """The rows, sorted once for all the engines that need it."""
    ranked = [(part, y) for part, y, engine in zip(parts, rows.responses, engines) if engine.needs_order]
    if not ranked:
        return rows
    # Responses that were shifted to zero kept more digits, and their order serves the others too.
    _, y = max(ranked, key=lambda pair: bool(pair[0].shift_invariant))
    return take(rows, response_order(y, rows.present))


def estimator(
    statistic: Statistic, weights: ProductWeights, rows: Rows, engines: Sequence[Engine]
) -> Callable[[Points], Result]:
    """The function that weighs these rows for one query, and contracts and finishes every part."""
    bound = [engine.bind(Block(y, rows.present)) for engine, y in zip(engines, rows.responses)]

    def estimate(points: Points) -> Result:
        sums, weighed, done = [], {}, jnp.array(True)
        for index, (part, y, engine) in enumerate(zip(statistic.parts(), rows.responses, engines)):
            # Parts of one order share their weights, unless their responses take a hand in them.
            key = part.order, index if part.normalised_by_spread or part.eligible(y) is not None else None
            if key not in weighed:
                weighed[key] = weigh(weights, rows, points[: part.order], part, y)
            sums.append(bound[index](weighed[key]))
            if isinstance(engine, Local) and engine.capacity < len(y):
                done &= population(weighed[key]) <= engine.capacity
        return finish(statistic, sums, done)

    return estimate


def population(vectors: Sequence[Array]) -> Int[Array, ""]:
    """The most rows that have weight in one slot."""
    return jnp.stack([jnp.count_nonzero(vector) for vector in vectors]).max()


class Stage(abc.ABC):
    engines: Sequence[Engine | JointlyWeighted]
    # The stage takes the queries whose `demand` is at most this.
    capacity: float = math.inf

    @property
    def queries(self) -> int:
        return min(engine.queries for engine in self.engines)

    @abc.abstractmethod
    def bind(self, rows: Rows) -> Callable[[PyTree], Result]:
        """Do the work that depends only on the rows, and return the function of one query."""


class AllRows(Stage):
    """Every query weighs every row."""

    engines: Sequence[Engine]

    def __init__(self, statistic: Statistic, weights: ProductWeights, jobs: Sequence[Job]):
        self.statistic, self.weights = statistic, weights
        self.engines = [choose_engine(job) for job in jobs]

    def bind(self, rows: Rows) -> Callable[[Points], Result]:
        rows = in_response_order(rows, self.statistic.parts(), self.engines)
        return estimator(self.statistic, self.weights, rows, self.engines)


class Filtered(AllRows):
    """Every query weighs every row, and its tuples are formed from those that have weight."""

    def __init__(self, statistic: Statistic, weights: ProductWeights, jobs: Sequence[Job], capacity: int):
        self.statistic, self.weights, self.capacity = statistic, weights, capacity
        self.engines = [choose_local_engine(job, weights.population, capacity) for job in jobs]

    def demand(self, rows: Rows, points: Points) -> Int[Array, ""]:
        return population([jnp.where(rows.present, self.weights.weigh(point, rows.x, rows.present), 0) for point in points])


class Searched(Stage):
    """Each query reads only the blocks of rows within its reach, `capacity` of them at most."""

    engines: Sequence[Engine]

    def __init__(self, statistic: Statistic, weights: ProductWeights, jobs: Sequence[Job], capacity: int, size: int):
        self.statistic, self.weights, self.capacity = statistic, weights, capacity
        length = capacity * size
        self.engines = [
            choose_local_engine(dataclasses.replace(job, n=length), weights.population, length) for job in jobs
        ]

    def bind(self, index: Index) -> Callable[[tuple[Points, Array]], Result]:
        def estimate(query: tuple[Points, Array]) -> Result:
            rows = index.candidates(*query, int(self.capacity))
            return estimator(self.statistic, self.weights, rows, self.engines)(query[0])

        return estimate


class AllTuples(Stage):
    """Every query weighs every tuple."""

    engines: Sequence[JointlyWeighted]

    def __init__(self, statistic: Statistic, weights: Joint, jobs: Sequence[Job], point_shape: tuple[int, ...]):
        self.statistic, self.weights, self.point_shape = statistic, weights, point_shape
        self.engines = [JointlyWeighted(job) for job in jobs]

    def bind(self, rows: Rows) -> Callable[[Points], Result]:
        x = rows.x.reshape(-1, *self.point_shape)

        def estimate(points: Points) -> Result:
            sums = []
            for part, y, engine in zip(self.statistic.parts(), rows.responses, self.engines):
                at = jnp.stack([points[slot] for slot in slot_indices(len(points), part.order)])
                joint = functools.partial(self.weights.fn, at.reshape(-1, *self.point_shape))
                sums.append(engine.sums(Block(y, rows.present), x, row_factors(part, y, rows), joint))
            return finish(self.statistic, sums)

        return estimate
