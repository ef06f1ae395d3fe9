"""The ways to reach a query's rows. A call tries them from the cheapest, and each takes the queries that fit."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int, PyTree

from .._budget import Budget
from .._queries import Queries
from ..statistics import Statistic
from ..weights import Joint, ProductWeights, Weights
from .assembly import Query, Result, estimator, finish, population, with_influence
from .batching import Pending, map_pending, map_tiles
from .engines import choose_engine, choose_local_engine
from .engines.base import Block, Engine, Job, Sums, Vectors, slot_indices
from .engines.masked import JointlyWeighted, Local
from .grid import cross
from .sample import Rows
from .search import Index, index_for
from .weighing import row_factors, weigh_plainly

Demand = Int[Array, " queries"] | None


@dataclasses.dataclass
class Call:
    """What is to be estimated."""

    statistic: Statistic
    weights: Weights
    rows: Rows
    queries: Queries
    # One for each part of the statistic.
    jobs: Sequence[Job]
    # The shape of one covariate, as the user gave it.
    point_shape: tuple[int, ...]
    budget: Budget
    # The sample's length, if each row's influence is wanted.
    series: int | None

    def __post_init__(self) -> None:
        self.points = self.queries.as_tuples()
        self.each = Query(self.points, self.queries.omitted)

    def estimator(self, rows: Rows, engines: Sequence[Engine]) -> Callable[[Query], Result]:
        return estimator(self.statistic, self.product_weights, rows, engines, self.series)

    @property
    def product_weights(self) -> ProductWeights:
        assert isinstance(self.weights, ProductWeights)
        return self.weights

    @functools.cached_property
    def search(self) -> tuple[Index, PyTree, Int[Array, " queries"]]:
        """The rows' index, where each query's candidates lie, and the room that they need."""
        index = index_for(self.jobs[0].d)(self.rows, self.product_weights)
        size = len(self.points) * index.probed
        most = self.budget.capacity(16 * size, max(16, 2**20 // size))
        return index, *stop_gradient(map_tiles(index.survey, stop_gradient(self.points), most))


class Stage(abc.ABC):
    # What `explain` adds to the engines' names.
    label: ClassVar[str] = "{}"

    engines: Sequence[Engine | JointlyWeighted]
    # The stage takes the queries whose `demand` is at most this.
    capacity: float = math.inf

    def __init__(self, call: Call):
        self.call = call

    def demand(self, pending: Pending) -> Demand:
        """How much room each pending query needs, if the stage's is limited."""
        return None

    @abc.abstractmethod
    def attempt(self, pending: Pending, demand: Demand) -> Result:
        """A result for every query, of which only the pending ones mean anything."""

    def operations(self, demand: Demand) -> Float[Array, "*queries"] | float:
        """Multiply-adds for each query, roughly."""
        return sum(engine.operations for engine in self.engines)

    def _map(self, function: Callable[[PyTree], Result], items: PyTree, pending: Pending, demand: Demand) -> Result:
        most = min(engine.queries for engine in self.engines)
        return map_pending(function, items, pending, most, demand)


class AllRows(Stage):
    """Every query weighs every row."""

    engines: Sequence[Engine]

    def __init__(self, call: Call):
        super().__init__(call)
        self.engines = [choose_engine(job) for job in call.jobs]

    def attempt(self, pending: Pending, demand: Demand) -> Result:
        call = self.call
        return self._map(call.estimator(call.rows, self.engines), call.each, pending, demand)


class Crossed(AllRows):
    """Each point of a grid of order 2 weighs every row, once for all its cells."""

    label = "{} on a grid"

    def attempt(self, pending: Pending, demand: Demand) -> Result:
        call = self.call
        return cross(
            call.statistic,
            call.product_weights,
            call.rows,
            self.engines,
            *map(jnp.asarray, call.queries.points),
        )

    def operations(self, demand: Demand) -> float:
        columns = max(len(self.call.queries.points[1]), 1)
        return sum(
            engine.operations / columns + job.n * job.outputs for engine, job in zip(self.engines, self.call.jobs)
        )


class _Selecting(AllRows):
    """A stage whose engines see, or keep, only some of the rows."""

    label = "local {}"

    def _operations(self, rows: Int[Array, " queries"]) -> Float[Array, " queries"]:
        counts = rows.astype(float)
        each = (
            engine.visits(counts) if isinstance(engine, Local) else engine.operations for engine in self.engines
        )
        return jnp.broadcast_to(sum(each), counts.shape)


class Filtered(_Selecting):
    """Every query weighs every row, and forms its tuples from those with weight, `capacity` at most."""

    def __init__(self, call: Call, capacity: int):
        self.call, self.capacity = call, capacity
        self.engines = [choose_local_engine(job, call.product_weights.neighbours, capacity) for job in call.jobs]

    def demand(self, pending: Pending) -> Demand:
        call = self.call

        def count(query: Query) -> Array:
            return population(weigh_plainly(call.product_weights, call.rows.without(query.omitted), query.points))

        most = min(job.tile(0) for job in call.jobs)
        return map_pending(count, call.each, pending, most)

    def operations(self, demand: Demand) -> Float[Array, " queries"]:
        assert demand is not None
        return self._operations(demand) + self.call.rows.x.size * len(self.call.points)


class Searched(_Selecting):
    """Each query reads only the rows that an index finds near it, `capacity` at most."""

    def __init__(self, call: Call, capacity: int):
        self.call, self.capacity = call, capacity
        self.engines = [
            choose_local_engine(
                dataclasses.replace(job, n=capacity),
                call.product_weights.neighbours,
                capacity,
                packed=index_for(job.d).tight and len(call.points) == 1,
            )
            for job in call.jobs
        ]

    def demand(self, pending: Pending) -> Demand:
        return self.call.search[2]

    def attempt(self, pending: Pending, demand: Demand) -> Result:
        call, (index, places, _) = self.call, self.call.search

        def estimate(item: tuple[Query, PyTree]) -> Result:
            query, place = item
            return call.estimator(index.candidates(query.points, place, int(self.capacity)), self.engines)(query)

        return self._map(estimate, (call.each, places), pending, demand)

    def operations(self, demand: Demand) -> Float[Array, " queries"]:
        assert demand is not None
        slots, neighbours = len(self.call.points), self.call.product_weights.neighbours
        return (
            self._operations(jnp.minimum(demand / slots, neighbours or jnp.inf))
            + slots * self.call.search[0].probed
        )


class AllTuples(Stage):
    """Every query weighs every tuple."""

    engines: Sequence[JointlyWeighted]

    def __init__(self, call: Call):
        super().__init__(call)
        self.engines = [JointlyWeighted(job) for job in call.jobs]

    def attempt(self, pending: Pending, demand: Demand) -> Result:
        call, rows, weights = self.call, self.call.rows, self.call.weights
        assert isinstance(weights, Joint)
        x = rows.x.reshape(-1, *call.point_shape)

        parts = call.statistic.parts()

        def estimate(query: Query) -> Result:
            factors = [row_factors(part, y, rows.without(query.omitted)) for part, y in zip(parts, rows.responses)]

            def sums(index: int, factors: Vectors) -> Sums:
                at = jnp.stack([query.points[slot] for slot in slot_indices(len(query.points), parts[index].order)])
                joint = functools.partial(weights.fn, at.reshape(-1, *call.point_shape))
                return self.engines[index].sums(Block(rows.responses[index], rows.present), x, factors, joint)

            def contract(scale: Callable[[Vectors], Vectors]) -> Result:
                return finish(call.statistic, [sums(index, scale(own)) for index, own in enumerate(factors)])

            def loads(index: int) -> list[Array]:
                """For each slot, the total weight of the tuples that hold each row there."""
                own = tuple(factors[index][slot] for slot in slot_indices(len(factors[index]), parts[index].order))
                return list(map(jnp.multiply, own, jax.grad(lambda own: sums(index, own)[1])(own)))

            if call.series is None:
                return contract(lambda vectors: vectors)
            return with_influence(
                contract, [w for index in range(len(parts)) for w in loads(index)], rows, call.series
            )

        return self._map(estimate, call.each, pending, demand)
