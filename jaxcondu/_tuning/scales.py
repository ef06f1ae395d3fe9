"""The sizes of neighbourhood that the covariates alone suggest."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._checks import Requirements, compiled
from .._estimate import as_table
from .._inputs import Numbers, far_origin, shifted
from .._numerics import power_of_norm
from ..weights import Kernel, Nearest, Tunable


def rule_of_thumb(x: Any, shape: str | Callable = "gaussian") -> Float[Array, "*d"]:
    """A bandwidth for each coordinate that needs no search: 1.06·σ·n^(−1/5) for one covariate.

    It is the best for the density of normal covariates, and knows nothing of the responses. σ is the smaller
    of the standard deviation and the interquartile range over 1.349.

    Args:
        x: covariates, (n,) or (n, d).
        shape: the kernel that it is for, as in `Kernel`.

    Example:
        >>> import numpy as np, jaxcondu as cu
        >>> print(f"{cu.rule_of_thumb(np.arange(100)):.1f}")
        12.2
    """
    x = as_table(x, "x", "d")
    if not len(x):
        raise ValueError("`x` has no rows.")
    return _rule_of_thumb(shifted(x, far_origin(x, None)), Kernel(1, shape))


@compiled
def _rule_of_thumb(x: Numbers, kernel: Kernel) -> tuple[Array, Requirements]:
    table = jnp.asarray(x).reshape(len(x), -1)
    d, u = table.shape[1], jnp.linspace(-12, 12, 4801)

    def canonical(values: Array) -> Array:
        """Kernels whose bandwidths are in this ratio smooth alike."""
        density = values / jnp.trapezoid(values, u)
        return jnp.trapezoid(density**2, u) ** (d / (d + 4)) / jnp.trapezoid(density * u**2, u) ** (2 / (d + 4))

    ratio = canonical(kernel.weigh(jnp.zeros(1), u[:, None], jnp.isfinite(u))) / canonical(jnp.exp(-(u**2) / 2))
    bandwidth = ratio * normal_reference(table, jnp.ones(len(x), bool))
    return bandwidth.reshape(x.shape[1:]), {"`x` holds NaN or infinity.": jnp.isfinite(table)}


def normal_reference(x: Float[Array, "n d"], present: Bool[Array, " n"]) -> Float[Array, " d"]:
    d = x.shape[1]
    return spread(x, present) * (4 / (d + 2) / present.sum()) ** (1 / (d + 4))


def spread(x: Float[Array, "n d"], present: Bool[Array, " n"]) -> Float[Array, " d"]:
    """Each coordinate's σ, or 1 if it is constant."""
    deviations = jnp.where(present, x.T - x.T.mean(1, where=present, keepdims=True), 0)
    deviation = power_of_norm(deviations, 1) / jnp.sqrt(present.sum())
    low, high = jnp.nanquantile(jnp.where(present, x.T, jnp.nan), jnp.array([0.25, 0.75]), 1)
    varies = x.max(0) > x.min(0)
    return jnp.where(high > low, jnp.minimum(deviation, (high - low) / 1.349), jnp.where(varies, deviation, 1))


def log_bounds(weights: Tunable, x: Float[Array, "n d"], count: Array, order: int) -> tuple[Array, Array]:
    """The logarithms of the least and the largest value to try for each size, if `count` rows are present."""
    if isinstance(weights, Nearest):
        return jnp.full(1, math.log(order)), jnp.full(1, jnp.log(count))

    def of_column(column: Array) -> tuple[Array, Array]:
        steps = jnp.diff(jnp.sort(column), prepend=column.min())
        step = jnp.nanmedian(jnp.where(steps > 0, steps, jnp.nan))
        # Where most values repeat, it can be best to give no weight to any other value.
        low = step * jnp.where((steps > 0).sum() < count / 2, 0.125, order**2 / 2)
        return jnp.log(low), jnp.log(4 * steps.sum())

    low, high = jax.vmap(of_column, 1)(x)
    if weights.size.size == 1:
        low, high = jnp.nanmin(low, keepdims=True), high.max(keepdims=True)
    # A constant column has no scale, and needs none.
    return jnp.where(jnp.isnan(low), 0, jnp.minimum(low, high - 1)), jnp.where(jnp.isnan(low), 1, high)
