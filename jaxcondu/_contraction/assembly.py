"""One query's way through the steps: weigh the rows, contract each part, and finish the statistic."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from .._compiler import stored
from ..statistics import Elementary, Statistic
from ..statistics._base import Outcome
from ..weights import ProductWeights
from .batching import take
from .engines.base import Block, Engine, Sums, ratio, response_order
from .engines.masked import Local
from .sample import Rows
from .weighing import Points, weigh


class Result(NamedTuple):
    outcome: Outcome
    # Whether a user's weights were negative or not finite.
    faulty: Bool[Array, ""]
    # False if the query must be tried another way.
    done: Bool[Array, ""]


def estimator(
    statistic: Statistic, weights: ProductWeights, rows: Rows, engines: Sequence[Engine]
) -> Callable[[Points], Result]:
    """Do the work that depends only on the rows, and return the function of one query."""
    parts = statistic.parts()
    rows = in_response_order(rows, parts, engines)
    bound = [engine.bind(Block(y, rows.present)) for engine, y in zip(engines, rows.responses)]

    def estimate(points: Points) -> Result:
        sums, weighed, done = [], {}, jnp.array(True)
        for index, (part, y, engine) in enumerate(zip(parts, rows.responses, engines)):
            # Parts of one order share their weights, unless their responses take a hand in them.
            key = part.order, index if part.normalised_by_spread or part.eligible(y) is not None else None
            if key not in weighed:
                weighed[key] = weigh(weights, rows, points[: part.order], part, y)
            sums.append(bound[index](weighed[key]))
            if isinstance(engine, Local) and engine.capacity < len(y):
                done &= population(weighed[key].vectors) <= engine.capacity
        return finish(statistic, sums, done)

    return estimate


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
