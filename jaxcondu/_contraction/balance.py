"""Balancing: rescale one query's weights so that no tuple that matters underflows or overflows.

For k ≥ 2 it is not enough to divide each slot by its largest weight. The slots may all want the same row,
and then the heaviest tuple rests on a second-best weight that can be arbitrarily small.

Log-weights come in two pieces. `coarse` is the weighting's and may be enormous; `fine` holds sample weights.
Shifts go to `coarse` alone, so `fine` keeps its digits.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float

from .._compiler import shortened, stored, together
from .._numerics import log_precision, log_range, power_of_two
from .engines.base import slot_indices
from .fold import fold, heaviest

LogWeights = Float[Array, "slots n"]
Weights = Sequence[Float[Array, " n"]]


def assess(weights: Weights, order: int) -> tuple[Float[Array, " slots"], Bool[Array, ""]]:
    """Factors that bring the sum over tuples near 1, and whether it is safe to use plain weights."""
    slots = slot_indices(len(weights), order)
    total, *sums = fold(stop_gradient(weights), [slots, *((slot,) for slot in range(len(weights)))])
    log_total, log_sums = jnp.log2(total), jnp.log2(jnp.stack(sums))
    log_bound = log_sums[jnp.array(slots)]
    # A weight that underflowed can have cost the total no more than itself times the other slots' sums.
    margin = jnp.finfo(total.dtype).minexp / 2
    safe = jnp.isfinite(log_total) & (log_total > jnp.maximum(log_bound, 0).sum() + margin)
    exponents = (log_bound.sum() - log_total) / order - log_sums
    return power_of_two(jnp.where(jnp.isfinite(log_total), exponents, 0)), safe


def balance(coarse: LogWeights, fine: LogWeights, order: int) -> Float[Array, "slots n"]:
    """Plain weights that give the same estimate as exp(coarse + fine), with a heaviest tuple near 1.

    The shifts are the dual solution of assigning slots to rows. Each slot is lowered by what it adds to the
    heaviest tuple. A row that still stands far above 0 is in every tuple that matters, so it can be lowered
    in all slots alike.
    """
    if order == 1:
        # In two steps, so that the sample weights are not lost in the rounding of a large log-weight.
        level = coarse - _finite_top(coarse) + fine
        return jnp.exp(level - _finite_top(level))
    slots = slot_indices(len(coarse), order)
    without = [slots[:slot] + slots[slot + 1 :] for slot in range(len(coarse))]
    # Partial products of a tuple that matters reach exp(±cap·order/4).
    cap = min(2 * log_precision(coarse), 2.75 * log_range(coarse) / order)
    offset = stop_gradient(fine)

    def improve(state: tuple[LogWeights, Array]) -> tuple[LogWeights, Array]:
        level, _ = state
        best, *rest = heaviest(list(level + offset), [slots, *without])
        # Large log-weights give inexact shifts. Leave alone what lies within the error, and go round again.
        size = abs(best) + order * abs((level + offset).max(1)).sum()
        error = jnp.where(jnp.isfinite(best), 2 * order * jnp.finfo(level.dtype).eps * size, 0)
        shifts = best - jnp.stack(rest)
        level -= jnp.where(jnp.isfinite(best) & (abs(shifts) > error), shifts, 0)[:, None]
        excess = (level + offset).max(0) - cap - 3 * error
        return level - jnp.maximum(excess, 0), error

    start = (stop_gradient(coarse), jnp.array(jnp.inf, coarse.dtype))
    level, _ = jax.lax.while_loop(lambda state: state[1] > 0.05, improve, start)
    prices = (level + offset).max(0)
    level -= jnp.minimum(prices.sum(where=prices > 1), cap * order) / order
    return jnp.exp(level + fine + _tangent(coarse))


def has_spread(weights: Weights, y: Float[Array, "n columns"]) -> Bool[Array, ""]:
    """Whether every column varies among the rows of appreciable weight."""
    floors = [math.exp(-log_precision(y)) * weight.sum() for weight in weights]

    def extremes(rows: tuple[Weights, list[Array]]) -> list[Array]:
        heavy = functools.reduce(jnp.logical_or, map(jnp.greater, rows[0], floors))
        return [jnp.where(heavy, sign * column, -jnp.inf) for column in rows[1] for sign in (1, -1)]

    tops = together(shortened(jnp.maximum, extremes, stop_gradient((weights, stored(list(y.T))))))
    return (jnp.stack([top.max() for top in tops]).reshape(-1, 2).sum(1) > 0).all()


def lower_ties(coarse: LogWeights, fine: LogWeights, y: Float[Array, "n columns"]) -> LogWeights:
    """Keep the other rows from underflowing where the heaviest ones are tied.

    A correlation gets nothing from pairs of equal responses, so a group of them acts as a single row and is
    lowered as one. Where the heaviest rows tie in one column only, the correlation is 0 to rounding, and is
    so still once they are lowered to a wider gap.
    """
    tied = y == y[jnp.argmax(coarse[0] + fine[0])]
    groups = jnp.stack([tied.all(1), *tied.T])
    caps = log_precision(y) * jnp.array([1.6] + [3.8] * y.shape[1])

    def lower(level: LogWeights, group: tuple[Array, Array]) -> tuple[LogWeights, None]:
        member, cap = group
        total = stop_gradient(level + fine)
        inside, outside = (total.max(1, where=side, initial=-jnp.inf, keepdims=True) for side in (member, ~member))
        gap = inside - outside
        far = (gap.min() > cap) & jnp.isfinite(gap.min())
        lowered = jnp.where(member, level - inside, level - jnp.nan_to_num(outside) - (gap - gap.min() + cap))
        return jnp.where(far, lowered, level), None

    return jax.lax.scan(lower, coarse, (groups, caps))[0]


def _finite_top(values: Array) -> Float[Array, ""]:
    top = stop_gradient(values).max()
    return jnp.where(jnp.isfinite(top), top, 0)


def _tangent(value: Array) -> Array:
    """Zero, with the derivative of `value` wherever that is finite."""
    finite = jnp.where(jnp.isfinite(value), value, 0)
    return finite - stop_gradient(finite)
