"""One query's way through the steps: weigh the rows, contract each part, and finish the statistic."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._compiler import stored
from .._numerics import only_where
from ..statistics import Elementary, Statistic
from ..statistics._base import Outcome
from ..weights import ProductWeights
from .batching import take
from .engines.base import Block, Engine, Sums, Vectors, ratio, response_order
from .engines.masked import Local
from .sample import Rows
from .weighing import Points, weigh


class Influence(NamedTuple):
    # The estimate's derivative in each row's log-weight. The estimator's error is close to their sum.
    slopes: Float[Array, "... n"]
    # Each row's share of the weight, on average over the slots.
    shares: Float[Array, " n"]
    # (Σw)² / Σw², in the slot where that is least.
    effective_size: Float[Array, ""]


class Result(NamedTuple):
    outcome: Outcome
    # Whether a user's weights were negative or not finite.
    faulty: Bool[Array, ""]
    # False if the query must be tried another way.
    done: Bool[Array, ""]
    influence: Influence | None = None


class Query(NamedTuple):
    points: Points
    omitted: Int[Array, "stretches 2"] | None


def estimator(
    statistic: Statistic, weights: ProductWeights, rows: Rows, engines: Sequence[Engine], series: int | None
) -> Callable[[Query], Result]:
    """Do the work that depends only on the rows, and return the function of one query.

    Given `series`, the sample's length, the result includes each row's influence.
    """
    parts = statistic.parts()
    rows = in_response_order(rows, parts, engines)
    bound = [engine.bind(Block(y, rows.present)) for engine, y in zip(engines, rows.responses)]

    def estimate(query: Query) -> Result:
        each, weighed, done = [], {}, jnp.array(True)
        for index, (part, y, engine) in enumerate(zip(parts, rows.responses, engines)):
            # Parts of one order share their weights, unless their responses take a hand in them.
            key = part.order, index if part.normalised_by_spread or part.eligible(y) is not None else None
            if key not in weighed:
                weighed[key] = weigh(weights, rows.without(query.omitted), query.points[: part.order], part, y)
            each.append(weighed[key])
            if isinstance(engine, Local) and engine.capacity < len(y):
                done &= population(weighed[key].vectors) <= engine.capacity

        def contract(scale: Callable[[Vectors], Vectors]) -> Result:
            sums = [bind(own._replace(vectors=scale(own.vectors))) for bind, own in zip(bound, each)]
            return finish(statistic, sums, done)

        if series is None:
            return contract(lambda vectors: vectors)
        return with_influence(contract, [w for own in weighed.values() for w in own.plain()], rows, series)

    return estimate


def with_influence(
    contract: Callable[[Callable[[Vectors], Vectors]], Result], loads: Sequence[Array], rows: Rows, series: int
) -> Result:
    """`contract` is given a function to put its weights through. `loads` are the rows' weights in each slot."""

    def nudged(nudge: Array) -> tuple[Array, Result]:
        result = contract(lambda vectors: tuple(weight * (1 + nudge) for weight in vectors))
        return result.outcome[0], result

    slopes, result = jax.jacrev(nudged, has_aux=True)(jnp.zeros(len(rows.present)))
    shares = jnp.stack([load / jnp.where(load.any(), load.sum(), 1) for load in loads])
    squares = (shares**2).sum(1).max()

    def in_time_order(values: Array) -> Array:
        assert rows.time is not None
        if len(rows.present) >= series:  # one short scatter then serves all the queries that share these rows
            times = jnp.where(rows.present, rows.time, series)
            places = jnp.full(series, len(times)).at[times].set(jnp.arange(len(times)), mode="drop")
            return stored(values).at[..., places].get(mode="fill", fill_value=0)
        return jnp.zeros((*values.shape[:-1], series)).at[..., rows.time].add(stored(values), mode="drop")

    size = jnp.where(shares.any(1).all(), only_where(squares > 0, jnp.reciprocal, squares, 0), 0)
    return result._replace(influence=Influence(in_time_order(slopes), in_time_order(shares.mean(0)), size))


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
    return stored(take(rows, response_order(y, rows.present)))


def population(vectors: Sequence[Array]) -> Int[Array, ""]:
    """The most rows that have weight in one slot."""
    return jnp.count_nonzero(jnp.stack(vectors), axis=1).max()
