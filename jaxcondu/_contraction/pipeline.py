"""The steps that every estimate takes: weigh, balance, contract and finish, a tile of queries at a time."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from .._budget import Budget, even_tile
from .._checks import Requirements
from .._numerics import log, power_of_two
from ..statistics import Elementary, Statistic
from ..statistics._base import Outcome
from ..weights import Joint, ProductWeights, Weights
from .balance import assess, balance, has_spread, lower_ties
from .block import Block, slot_indices
from .engines import Plan, average, plan, ratio
from .fold import padded_length
from .masked import jointly_weighted

Points = tuple[Float[Array, " d"], ...]


class Sample(NamedTuple):
    x: Float[Array, "n ..."]
    # The responses for each part of the statistic.
    responses: tuple[Float[Array, "n ..."], ...]
    sample_weight: Float[Array, " n"] | None = None


def contract(
    statistic: Statistic,
    weights: Weights,
    sample: Sample,
    points: tuple[Float[Array, "queries d"], ...],
    budget: Budget,
) -> tuple[Outcome, Requirements]:
    """The estimate at each query. `points` has an array for each slot, or just one on the diagonal."""
    n, (queries, d) = len(sample.x), points[0].shape
    if n < statistic.order:
        raise ValueError(f"A statistic of order {statistic.order} needs that many rows, but `x` has n = {n}.")
    weights.check(n, d)
    parts = statistic.parts()
    sample, present, requirements = _clean(sample, parts)
    joint = isinstance(weights, Joint)
    plans = [
        plan(part, y[:n], len(points) == 1 and part.eligible(y) is None, queries, 2 * d, budget.split(len(parts)), joint)
        for part, y in zip(parts, sample.responses)
    ]

    def estimate(points: Points) -> tuple[Outcome, Array]:
        means, weighed, faulty = [], {}, jnp.array(False)
        for index, (part, y, chosen) in enumerate(zip(parts, sample.responses, plans)):
            k, support = part.order, (slice(n),) * part.order
            if isinstance(weights, Joint):
                block = Block(y, present, _row_factors(part, y, sample, present), support)
                numerator, denominator = _joint(part, weights, sample.x, block, points, chosen)
                faulty |= ~jnp.isfinite(denominator)
            else:
                assert isinstance(weights, ProductWeights)
                # Parts of one order have the same weights, unless their responses take a hand in them.
                key = k, index if part.normalised_by_spread or part.eligible(y) is not None else None
                if key not in weighed:
                    weighed[key] = _weigh(part, weights, sample, y, present, points[:k])
                numerator, denominator = average(part, Block(y, present, weighed[key], support), chosen)
                faulty |= ~jnp.isfinite(denominator)
            means.append(ratio(numerator, denominator))
        return statistic.assemble(iter(means)), faulty

    outcome, faulty = map_tiles(estimate, points, min(chosen.queries for chosen in plans))
    requirements["The function in `weights` must return finite values of at least 0."] = ~faulty
    return outcome, requirements


def map_tiles(function: Callable[[PyTree], PyTree], items: PyTree, most: int) -> PyTree:
    """`vmap(function)(items)`, at most `most` at a time, in the reverse pass too."""
    count = len(jax.tree.leaves(items)[0])
    if count <= most:
        return jax.vmap(function)(items)
    size = even_tile(count, most)
    # Repeating the last item spares the compiler a second body for the remainder.
    index = jnp.minimum(jnp.arange(math.ceil(count / size) * size), count - 1)
    tiles = jax.tree.map(lambda leaf: leaf[index.reshape(-1, size) if size > 1 else index], items)
    results = jax.lax.map(jax.checkpoint(jax.vmap(function) if size > 1 else function), tiles)
    return jax.tree.map(lambda leaf: leaf.reshape(len(index), *leaf.shape[1 + (size > 1) :])[:count], results)


def _clean(sample: Sample, parts: tuple[Elementary, ...]) -> tuple[Sample, Bool[Array, " n"], Requirements]:
    """Pad the sample, and overwrite the rows that are not present with one that is."""
    x, responses, sample_weight = sample
    padding = (0, padded_length(len(x)) - len(x))
    present = jnp.pad(jnp.ones(len(x), bool) if sample_weight is None else sample_weight > 0, padding)
    first = 0 if sample_weight is None else jnp.argmax(present)

    def fill(data: Array) -> Array:
        padded = jnp.pad(data, [padding] + [(0, 0)] * (data.ndim - 1))
        return jnp.where(present, padded.T, jnp.where(present[first], data[first], 0).T[..., None]).T

    x, responses = fill(x), tuple(part.prepare(fill(y)) for part, y in zip(parts, responses))
    mend = "holds NaN, infinity or a number too large for the float type. Give such rows `sample_weight` 0."
    requirements = {
        f"`x` {mend}": jnp.isfinite(x),
        f"`y` {mend}": jnp.array([jnp.isfinite(y).all() for y in responses]),
    }
    for part, y in zip(parts, responses):
        requirements |= part.response_requirements(y)
    if sample_weight is not None:
        requirements["`sample_weight` must be finite and at least 0."] = (sample_weight >= 0) & (sample_weight < jnp.inf)
        sample_weight = jnp.pad(sample_weight, padding)
    return Sample(x, responses, sample_weight), present, requirements


def _row_factors(
    part: Elementary, y: Array, sample: Sample, present: Array, relative: bool = True
) -> tuple[Float[Array, " n"], ...]:
    """What multiplies a row's weight at every query: one vector, or one for each slot."""
    factor = present.astype(y.dtype) if sample.sample_weight is None else sample.sample_weight
    if relative and sample.sample_weight is not None:
        factor *= power_of_two(-jnp.log2(factor.max()))
    return tuple(jnp.where(allowed, factor, 0) for allowed in part.eligible(y) or (present,))


def _weigh(
    part: Elementary, weights: ProductWeights, sample: Sample, y: Array, present: Array, points: Points
) -> tuple[Float[Array, " n"], ...]:
    """One query's plain weights, balanced if they need it and scaled so that tuples sum to about 1."""
    x, k = sample.x.reshape(len(present), -1), part.order
    factors = _row_factors(part, y, sample, present)
    raw = [weights.weigh(point, x, present) for point in points]
    pairs = list(zip(slot_indices(len(raw), k), slot_indices(len(factors), k)))[: max(len(raw), len(factors))]
    quick = [jnp.where(factors[f] > 0, jnp.where(factors[f] > 0, raw[r], 0) * factors[f], 0) for r, f in pairs]
    scales, safe = assess(quick, k)

    def careful() -> tuple[list[Array], Array]:
        coarse = weights.log_weigh(jnp.stack(points), x, present, k)
        fine = log(jnp.stack(_row_factors(part, y, sample, present, relative=False)))
        coarse, fine = jnp.broadcast_arrays(jnp.where(fine > -jnp.inf, coarse, -jnp.inf), fine)
        if part.normalised_by_spread:
            coarse = lower_ties(coarse, fine, y)
        return list(balance(coarse, fine, k)), jnp.ones_like(scales)

    if weights.wide_ranging or sample.sample_weight is not None or len(present) ** k > 2**120:
        if part.normalised_by_spread:
            safe &= has_spread(quick, y)
        # Reduced over the batch, the predicate keeps this a real branch under `vmap`.
        quick, scales = jax.lax.cond(eqxi.unvmap_all(safe), lambda: (quick, scales), careful)
    return tuple(weight * scale for weight, scale in zip(quick, scales))


def _joint(part: Elementary, weights: Joint, x: Array, block: Block, points: Points, plan: Plan) -> tuple[Array, Array]:
    at = jnp.stack([points[slot] for slot in slot_indices(len(points), part.order)])
    weigh = functools.partial(weights.fn, at.reshape(part.order, *x.shape[1:]))
    return jointly_weighted(part, block, plan.sizes, weigh, x)
