"""The leave-tuple-out loss."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._budget import DEFAULT_BUDGET, Budget
from .._checks import Requirements, all_of, compiled, require_key
from .._contraction.batching import map_tiles, take
from .._contraction.engines.base import Block, Job, Weighed, ratio
from .._contraction.engines.masked import Masked
from .._contraction.pipeline import Contraction, require_rows
from .._contraction.sample import Sample, clean
from .._contraction.weighing import row_factors
from .._estimate import as_sample
from .._inputs import Numbers, as_numbers, as_steps
from .._measures import Measure, as_measure
from .._numerics import power_of_two, product
from .._queries import Queries
from ..statistics import Elementary, Statistic
from ..statistics._base import Outcome
from ..weights import Weights
from .tuples import Tuples, choose_tuples

# The unconditional statistic is exact up to this many tuples. Beyond, it is a mean over _SAMPLED random ones.
_MOST_EXACT, _SAMPLED = 2**26, 2**20


def cross_validation(
    statistic: Statistic,
    weights: Weights,
    x: Any,
    y: Any,
    *,
    gap: Any,
    measure: str | None = None,
    key: PRNGKeyArray | None = None,
    tuples: Any = None,
    sample_weight: Any = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Float[Array, ""]:
    """The mean squared error in predicting h(Y_β) without β's rows, or any row within `gap` time steps of them.

    It is differentiable in the weights' parameters, in x and in y. At order 1 with `gap=0` it is the ordinary
    leave-one-out loss.

    Args:
        gap: a whole number of rows, 0 if the noise is serially independent.
        measure: "diagonal" takes tuples of covariate neighbours and predicts at their centre, "product" takes
            random tuples, and "joint" consecutive ones. The default is "diagonal", or "product" for `Greater`.
        key: orders tied covariates and draws the random tuples. The default is a fixed one.
        tuples: an (m, k) array of row numbers, to use in place of those.
        sample_weight: as for `estimate`. A tuple counts with the product of its rows' weights.

    Example:
        >>> import jaxcondu as cu
        >>> x, y = [0, 1, 2, 3], [0, 2, 0, 2]
        >>> float(cu.cross_validation(cu.statistics.Mean(), cu.weights.Window(1), x, y, gap=0))
        4.0
    """
    sample, _ = as_sample(statistic, weights, x, y, sample_weight, budget)
    choices = default_measure(measure, statistic), as_key(key), as_tuples(tuples, statistic.order)
    return _cross_validation(statistic, weights, sample, as_steps(gap, "gap"), *choices, budget)


@compiled
def _cross_validation(
    statistic: Statistic,
    weights: Weights,
    sample: Sample,
    gap: Numbers,
    measure: Measure,
    key: PRNGKeyArray | None,
    tuples: Numbers | None,
    budget: Budget,
) -> tuple[Array, Requirements]:
    validation = Validation(statistic, sample, gap, measure, key, tuples, budget)
    loss, requirements = validation.loss(weights)
    return loss * validation.unit**2, requirements | validation.requirements


def default_measure(measure: Any, statistic: Statistic) -> Measure:
    default = "product" if statistic.constant_on_diagonal else "diagonal"
    return as_measure(default if measure is None else measure, statistic.order)


def as_key(key: Any) -> PRNGKeyArray | None:
    if key is not None:
        require_key(key)
    return key


def as_tuples(tuples: Any, order: int) -> Numbers | None:
    if tuples is None:
        return None
    rows = as_numbers(tuples, "tuples")
    if rows.shape[1:] != (order,) or not len(rows) or not jnp.issubdtype(rows.dtype, jnp.integer):
        raise ValueError(f"`tuples` must be integers of shape (m, {order}), not {rows.dtype} of {rows.shape}.")
    return np.clip(rows, -1, 2**31 - 1) if rows.dtype == np.int64 and isinstance(rows, np.ndarray) else rows


class _Means(Statistic):
    """The means of a statistic's h, side by side, before any function of them is taken."""

    statistic: Statistic

    def __init__(self, statistic: Statistic):
        self.statistic = statistic

    @property
    def order(self) -> int:
        return self.statistic.order

    def parts(self) -> tuple[Elementary, ...]:
        return self.statistic.parts()

    def assemble(self, means: Iterator[Outcome]) -> Outcome:
        return jax.tree.map(lambda *arrays: _side_by_side(arrays), *means)


class Validation:
    """All of the loss that does not depend on the weights."""

    def __init__(
        self,
        statistic: Statistic,
        sample: Sample,
        gap: Numbers,
        measure: Measure,
        key: PRNGKeyArray | None,
        tuples: Numbers | None,
        budget: Budget,
    ):
        n, k, parts = len(sample.x), statistic.order, statistic.parts()
        require_rows(n, k)
        self.statistic, self.sample, self.budget = statistic, sample, budget
        rows, for_rows = clean(sample, parts)
        self.rows = rows = take(rows, slice(n))
        key, steps = jax.random.key(0) if key is None else key, jnp.minimum(gap, n).astype(jnp.int32)
        factors = [row_factors(part, y, rows) for part, y in zip(parts, rows.responses)]

        if tuples is None:
            widest = factors[[part.order for part in parts].index(k)]
            allowed = [widest[slot % len(widest)] > 0 for slot in range(k)]
            chosen, counted = choose_tuples(key, rows.x, allowed, measure, steps, budget)
        else:
            chosen, counted = Tuples(jnp.asarray(tuples, jnp.int32), jnp.ones(len(tuples), bool))
        points = tuple(rows.x[slot] for slot in chosen.T)
        if measure == "diagonal":
            points = (points[0] + sum(point - points[0] for point in points[1:]) / k,)
        self.queries = Queries(points, (len(chosen),), False, jnp.stack([chosen - steps, chosen + steps], -1))

        overall = [_unconditional(*each, key, budget) for each in zip(parts, rows.responses, factors)]
        self.overall = _side_by_side([mean for mean, _ in overall])
        slopes = jax.jacfwd(lambda means: statistic.assemble(zip(means, (d for _, d in overall)))[0].ravel())
        self.slopes = jnp.hstack([each.reshape(len(each), -1) for each in slopes([mean for mean, _ in overall])])

        def observe(beta: Int[Array, " k"]) -> tuple[Array, Bool[Array, " means"]]:
            """The tuple's values of h, and which of them count."""
            values = [_at_tuple(*each, beta) for each in zip(parts, rows.responses, factors)]
            return _side_by_side([h for h, _ in values]), _side_by_side(
                [jnp.full(h.shape, w > 0) for h, w in values]
            )

        self.observed, self.eligible = jax.vmap(observe)(chosen)
        mass = jnp.where(counted & self.eligible.any(1), 1.0, 0.0)
        if rows.sample_weight is not None:
            mass *= (rows.sample_weight / rows.sample_weight.max())[chosen].prod(1)
        self.shares = mass / mass.sum()
        # In this unit the squares stay within the float type, whatever the unit of y.
        largest = abs(self._residuals(self.overall)).max()
        self.unit = power_of_two(jnp.where(largest > 0, jnp.log2(largest), 0))

        distinct = (chosen[:, :, None] == chosen[:, None]).sum(2) == 1
        self.requirements = for_rows | {
            "`gap` must be a whole number of at least 0.": (gap >= 0) & (gap % 1 == 0),
            "`tuples` must hold distinct row numbers from 0 to n - 1.": tuples is None
            or (chosen >= 0) & (chosen < n) & distinct,
            "`gap` leaves no tuple to predict, or no rows to predict it from. Use a smaller one.": mass.any()
            & ((gap == 0) | (gap < n - k)),
            "The statistic has no finite value or slope on the whole sample, as when a column of `y` is constant. "
            "Cross-validation needs them.": jnp.isfinite(self.slopes).all()
            & jnp.isfinite(self.overall).all()
            & statistic.assemble(iter(overall))[1].any(),
        }

    def loss(self, weights: Weights) -> tuple[Float[Array, ""], Requirements]:
        """In units of `unit` squared. Dropping the tuples that have no prediction would reward tiny windows."""
        contraction = Contraction(_Means(self.statistic), weights, self.sample, self.queries, self.budget)
        (predicted, defined), requirements = contraction.run()
        residuals = self._residuals(jnp.where(defined, predicted, self.overall)) / self.unit
        return (self.shares * (residuals**2).sum(1)).sum(), all_of(requirements)

    def _residuals(self, predicted: Array) -> Float[Array, "tuples outputs"]:
        """To first order, the error in the statistic that the errors in its parts' means make."""
        counts = self.eligible & (self.shares[:, None] > 0)
        return product("tm,om->to", jnp.where(counts, self.observed - predicted, 0), self.slopes)


def _side_by_side(arrays: Any) -> Array:
    return jnp.concatenate([array.ravel() for array in arrays])


def _at_tuple(part: Elementary, y: Array, factors: tuple[Array, ...], beta: Array) -> tuple[Array, Array]:
    """h at the tuple's first rows, and their weight."""
    weight = jnp.stack([factors[slot % len(factors)][beta[slot]] for slot in range(part.order)]).prod()
    return jnp.asarray(part.h(*y[beta[: part.order]]), float), weight


def _unconditional(part: Elementary, y: Array, factors: tuple[Array, ...], key: Array, budget: Budget) -> Outcome:
    n, k = len(y), part.order
    if k == 1 or n**k <= _MOST_EXACT:
        engine = Masked(Job(part, n, y.shape[1:], len(factors) == 1, 1, 1, budget))
        return ratio(*engine.bind(Block(y, jnp.stack(factors).any(0)))(Weighed(factors)))

    def sums(key: Array) -> tuple[Array, Array]:
        drawn = jax.random.randint(key, (2**12, k), 0, n)
        values, weights = jax.vmap(lambda beta: _at_tuple(part, y, factors, beta))(drawn)
        weights *= (drawn[:, :, None] == drawn[:, None]).sum((1, 2)) == k
        return jnp.where(weights > 0, values.T * weights, 0).sum(-1).T, weights.sum()

    return ratio(*(each.sum(0) for each in map_tiles(sums, jax.random.split(key, _SAMPLED // 2**12), 1)))
