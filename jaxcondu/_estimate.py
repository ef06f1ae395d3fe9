"""The conditional U-statistic."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ._budget import DEFAULT_BUDGET, Budget
from ._checks import Requirements, compiled, require_instance
from ._contraction.pipeline import Contraction
from ._contraction.sample import Sample
from ._inputs import Numbers, as_floats, as_numbers, as_parameter, far_origin, require_aligned, shifted
from ._queries import Queries, as_queries
from .statistics import Elementary, Statistic
from .weights import Joint, Weights


def estimate(
    statistic: Statistic,
    weights: Weights,
    x: Any,
    y: Any,
    at: Any,
    *,
    fill: Any = np.nan,
    sample_weight: Any = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Float[Array, "..."]:
    """Estimate m(x_1, …, x_k) = E[h(Y_1, …, Y_k) | X_1 = x_1, …, X_k = x_k].

    The estimate is Σ_β V(x, X_β) h(Y_β) / Σ_β V(x, X_β), over the ordered k-tuples β of distinct rows
    (Harel and Puri, 2004, equation 1.4).

    Args:
        statistic: h, from `jaxcondu.statistics`.
        weights: V, from `jaxcondu.weights`.
        x: covariates, (n,) or (n, d).
        y: responses, (n,) or (n, s).
        at: a point or an array of points, each used in every slot; or `tuples(...)`; or `grid(...)`.
        fill: the result where no tuple has weight.
        sample_weight: (n,), multiplying each row's weight. A row of weight 0 is absent and may hold NaN.
        budget: limits on memory and work.

    Returns:
        An array with the shape of the queries, followed by the shape of h.

    Example:
        >>> import jaxcondu as cu
        >>> x, y = [0, 1, 2, 9], [1, 3, 5, 100]
        >>> cu.estimate(cu.statistics.Variance(), cu.weights.Window(1), x, y, at=[1, 9]).tolist()
        [4.0, nan]
    """
    sample, queries = as_problem(statistic, weights, x, y, at, sample_weight, budget)
    return _estimate(statistic, weights, sample, queries, as_parameter(fill, "fill"), budget)


@compiled
def _estimate(
    statistic: Statistic, weights: Weights, sample: Sample, queries: Queries, fill: Numbers, budget: Budget
) -> tuple[Array, Requirements]:
    (value, defined), requirements = Contraction(statistic, weights, sample, queries, budget).run()
    value = jnp.where(defined, value, fill)
    return value.reshape(queries.shape + value.shape[1:]), requirements


def as_problem(
    statistic: Statistic, weights: Weights, x: Any, y: Any, at: Any, sample_weight: Any, budget: Budget
) -> tuple[Sample, Queries]:
    """Check the kinds and shapes of `estimate`'s arguments, and turn the data into floats."""
    require_aligned("columns", x=x, at=at)
    sample, origin = as_sample(statistic, weights, x, y, sample_weight, budget)
    return sample, as_queries(at, statistic.order, math.prod(sample.x.shape[1:]), origin)


def as_sample(
    statistic: Statistic, weights: Weights, x: Any, y: Any, sample_weight: Any, budget: Budget
) -> tuple[Sample, np.ndarray | None]:
    """The sample, and the origin to which its covariates were moved."""
    require_instance(statistic, Statistic, "statistic", "jaxcondu.statistics.Variance()")
    require_instance(weights, Weights, "weights", "jaxcondu.weights.Kernel(0.3)")
    require_instance(budget, Budget, "budget", "jaxcondu.Budget(memory=2e9)")
    require_aligned("index", x=x, y=y, sample_weight=sample_weight)
    x, y = as_table(x, "x", "d"), as_table(y, "y", "s")
    if len(x) != len(y):
        raise ValueError(f"`x` has {len(x)} rows and `y` has {len(y)}. They must have one row an observation.")
    if sample_weight is not None:
        sample_weight = as_numbers(sample_weight, "sample_weight")
        if sample_weight.shape != (len(x),):
            raise ValueError(f"`sample_weight` must have shape ({len(x)},), not {sample_weight.shape}.")

    origin = None if isinstance(weights, Joint) else far_origin(x, sample_weight)
    responses = tuple(_responses(part, y, sample_weight) for part in statistic.parts())
    sample = Sample(shifted(x, origin), responses, None if sample_weight is None else as_floats(sample_weight))
    return sample, origin


def as_table(value: Any, name: str, width: str) -> Numbers:
    table = as_numbers(value, name)
    if table.ndim not in (1, 2) or 0 in table.shape[1:]:
        raise ValueError(f"`{name}` must have shape (n,) or (n, {width}), not {table.shape}.")
    return table


def _responses(part: Elementary, y: Numbers, sample_weight: Numbers | None) -> Numbers:
    """y as floats, moved to zero first in the columns where h allows it."""
    allowed = np.asarray(part.shift_invariant)
    origin = far_origin(y, sample_weight) if allowed.any() and allowed.shape in ((), y.shape[1:]) else None
    return shifted(y, None if origin is None else origin * allowed)
