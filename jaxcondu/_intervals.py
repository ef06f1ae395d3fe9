"""Confidence intervals and bands, from each row's influence on the estimate."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr, logit, ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ._budget import DEFAULT_BUDGET, Budget
from ._checks import Requirements, all_of, compiled, require_key, whole_number
from ._contraction.batching import map_batches, map_tiles
from ._contraction.engines.base import ratio
from ._contraction.pipeline import Contraction, require_rows
from ._contraction.sample import Sample
from ._estimate import as_problem
from ._inputs import Numbers, as_parameter, as_steps_or_auto
from ._long_run import LongRun, long_run, multiplier_draws
from ._numerics import only_where
from ._queries import Queries
from ._serial import lag_count
from .statistics import Statistic
from .weights import Weights


class Interval(NamedTuple):
    """The result of `interval` and `band`. All but `effective_size` have the shape of `estimate`'s result."""

    value: Float[Array, "..."]
    standard_error: Float[Array, "..."]
    lower: Float[Array, "..."]
    upper: Float[Array, "..."]
    # (Σw)² / Σw² at each query, in the slot where that is least. It takes no account of dependence.
    effective_size: Float[Array, "*queries"]
    # The lags over which dependence was summed.
    lags: Int[Array, "..."]


def interval(
    statistic: Statistic,
    weights: Weights,
    x: Any,
    y: Any,
    at: Any,
    *,
    level: Any = 0.95,
    lags: Any = "auto",
    sample_weight: Any = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Interval:
    """`estimate`, with a standard error and a confidence interval at each query, robust to serial dependence.

    The interval is for m averaged over the weights' neighbourhood: **it does not include the smoothing bias**.
    It is NaN where the effective size is below 3 + 2k, or the weight lies on too short a stretch of time.

    Args:
        level: the probability of covering.
        lags: the lags over which the rows' influences may be correlated, 0 for independent data. "auto" chooses
            them at each query.

    The other arguments are `estimate`'s. Rows must be in time order.

    Example:
        >>> import jax, jaxcondu as cu
        >>> x, y = cu.models.Regression(cu.processes.AR1(0.7), mean=0).sample(jax.random.key(0), 2000)
        >>> result = cu.interval(cu.statistics.Variance(), cu.weights.Kernel(0.3), x, y, at=0)
        >>> print(f"{result.standard_error:.2f}")
        0.06
    """
    problem = as_problem(statistic, weights, x, y, at, sample_weight, budget)
    return _interval(
        statistic, weights, *problem, as_parameter(level, "level"), as_steps_or_auto(lags, "lags"), None, 0, budget
    )


def band(
    key: PRNGKeyArray,
    statistic: Statistic,
    weights: Weights,
    x: Any,
    y: Any,
    at: Any,
    *,
    level: Any = 0.95,
    lags: Any = "auto",
    draws: int = 1000,
    sample_weight: Any = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Interval:
    """`interval`, widened to cover at all the queries at once, by `draws` of a dependent multiplier bootstrap.

    It too leaves out the smoothing bias. Queries whose interval is NaN take no part.
    """
    require_key(key)
    problem = as_problem(statistic, weights, x, y, at, sample_weight, budget)
    options = as_parameter(level, "level"), as_steps_or_auto(lags, "lags"), key, whole_number(draws, "draws")
    return _interval(statistic, weights, *problem, *options, budget)


def intervals(
    statistic: Statistic,
    weights: Weights,
    sample: Sample,
    queries: Queries,
    level: Numbers,
    lags: Numbers | None,
    key: PRNGKeyArray | None,
    draws: int,
    budget: Budget,
) -> tuple[Interval, Requirements]:
    """Simultaneous ones, if there is a key."""
    n = len(sample.x)
    require_rows(n, statistic.order)

    def analyse(points: tuple[Array, ...]) -> tuple[Array, Array, LongRun, Array, Requirements]:
        batch = Queries(points, (len(points[0]),), crossed=False)
        result, requirements = Contraction(statistic, weights, sample, batch, budget, influence=True).results()
        assert result.influence is not None
        (value, defined), (slopes, shares, size) = result.outcome, result.influence
        series = slopes.reshape(len(value), math.prod(value.shape[1:]), n)
        each = jax.vmap(lambda slopes, shares: long_run(slopes, shares, lags), (0, None))
        tile = budget.capacity(64 * n * series.shape[1], max(1, 2**16 // n))
        spread = map_tiles(lambda pair: each(*pair), (series, shares), tile)
        sound = defined.reshape(series.shape[:2]) & (size >= 3 + 2 * statistic.order - 1e-3)[:, None]
        spread = spread._replace(error=jnp.where(sound, spread.error, jnp.nan))
        peaks = jnp.zeros((len(value), 0))
        if key is not None:
            peaks = abs(multiplier_draws(key, series, spread.lags, draws, budget))
            peaks = peaks.max(1, where=spread.error[..., None] > 0, initial=0)
        spread = jax.tree.map(lambda leaf: leaf.reshape(value.shape), spread)
        held = {message: jnp.full(len(value), holds) for message, holds in all_of(requirements).items()}
        return jnp.where(defined, value, jnp.nan), size, spread, peaks, held

    points, outputs = queries.as_tuples(), jax.eval_shape(lambda: _at_one_row(statistic, sample)).size
    most = budget.capacity(4 * (n + draws) * (outputs + 1), max(64, 2**22 // n))
    value, size, spread, peaks, requirements = map_batches(analyse, points, most)

    z = ndtri((1 + level) / 2)
    if key is not None:
        z = jnp.maximum(z, jnp.quantile(peaks.max(0, initial=0), level))
    bounds = statistic.bounds(diagonal=len(points) == 1)
    # With every response at one end of the range, this share of the other end could have gone unseen.
    unseen = -jnp.expm1(log_ndtr(-z) / jnp.maximum(size, 1)).reshape(-1, *[1] * (value.ndim - 1))
    ends = _within(bounds, value, _student(z, spread.freedom) * spread.error, unseen)
    lower, upper = (jnp.where(jnp.isnan(spread.error), jnp.nan, end) for end in ends)
    result = Interval(value, spread.error, lower, upper, size, spread.lags)
    return jax.tree.map(lambda leaf: leaf.reshape(queries.shape + leaf.shape[1:]), result), requirements | {
        "`level` must lie strictly between 0 and 1.": (level > 0) & (level < 1),
        f"`lags` must be a whole number from 0 to {lag_count(n) - 1}, with this many rows.": lags is None
        or (lags >= 0) & (lags < lag_count(n)) & (lags % 1 == 0),
    }


_interval = compiled(intervals)


def _at_one_row(statistic: Statistic, sample: Sample) -> Array:
    """An array shaped like one query's estimate."""
    parts = zip(statistic.parts(), sample.responses)
    values = (part.h(*[part.prepare(jnp.asarray(y))[0]] * part.order) for part, y in parts)
    return statistic.assemble(ratio(value, jnp.ones(())) for value in values)[0]


def _student(z: Array, freedom: Array) -> Array:
    """The quantile of Student's t that matches a normal one. At 95% its relative error is about 0.06 / freedom²."""
    stretch = (freedom - 5 / 6) / (freedom - 2 / 3 + 0.1 / freedom) ** 2
    return jnp.sqrt(freedom * jnp.expm1(z**2 * stretch))


def _within(bounds: tuple[float, float], value: Array, reach: Array, unseen: Array) -> tuple[Array, Array]:
    """value ± reach, taken on the cube-root or the logit scale where the statistic's range has one end or two."""
    low, high = bounds
    if low == -math.inf:
        return value - reach, jnp.minimum(value + reach, high)
    if high == math.inf:
        # The log scale would do as well in large samples, but its upper end explodes in small ones.
        step = reach / 3 * only_where(value > low, jnp.reciprocal, value - low, 0)
        return low + (value - low) * jnp.maximum(1 - step, 0) ** 3, low + (value - low) * (1 + step) ** 3
    share, reach = jnp.clip((value - low) / (high - low), 0, 1), reach / (high - low)
    inside = (share > 1e-6) & (share < 1 - 1e-6)
    middle = jnp.where(inside, share, 0.5)
    width = reach / (middle * (1 - middle))
    ends = (
        jnp.where(inside, jax.nn.sigmoid(logit(middle) + sign * width), share + sign * jnp.maximum(reach, unseen))
        for sign in (-1, 1)
    )
    lower, upper = (jnp.clip(low + (high - low) * end, low, high) for end in ends)
    return lower, upper
