"""The gap in time that the serial dependence of the residuals calls for."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from .._budget import Budget
from .._contraction.batching import take
from .._contraction.pipeline import Contraction
from .._contraction.sample import Sample, clean
from .._contraction.sorting import argsort
from .._queries import Queries
from .._serial import lagged_products, span
from ..statistics import Mean
from ..weights import Kernel
from .scales import normal_reference


def choose_gap(sample: Sample, order: int, budget: Budget) -> Int[Array, ""]:
    """Twice the lags over which a pilot fit's residuals are correlated.

    The pilot regresses each column's centred ranks and their squares, which show dependence in level and in
    spread whatever the units and the tails. It undersmooths, since a smooth bias would pass for dependence.
    """
    n = len(sample.x)
    rows = take(clean(sample._replace(responses=sample.responses[:1]), (Mean(),))[0], slice(n))
    count = rows.present.sum()

    def centred_ranks(column: Array) -> Array:
        column = jnp.where(rows.present, column, jnp.inf)
        ordered = column[argsort(column)]
        return (jnp.searchsorted(ordered, column) + jnp.searchsorted(ordered, column, "right")) / count - 1

    ranks = jax.vmap(centred_ranks, 1, 1)(rows.responses[0].reshape(n, -1))
    scores = jnp.hstack([ranks, ranks**2])
    own = argsort(rows.x[:, 0])
    queries = Queries((rows.x[own],), (n,), False, jnp.tile(own[:, None, None], 2).astype(jnp.int32))
    pilot = Kernel(normal_reference(rows.x, rows.present) / 3)
    (fitted, _), _ = Contraction(
        Mean(), pilot, Sample(rows.x, (scores,), rows.sample_weight), queries, budget
    ).run()
    residuals = jnp.where(rows.present, (scores - jnp.zeros_like(fitted).at[own].set(fitted)).T, 0)
    lags = jax.vmap(span)(*lagged_products(jnp.stack([residuals, residuals**2]))).max()
    return jnp.minimum(2 * lags + (lags > 0), count // (8 * order))
