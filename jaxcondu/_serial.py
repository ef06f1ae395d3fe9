"""Serial dependence in a series of residuals."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ._numerics import product

# A dependence has ended after this many lags in a row that do not show it.
QUIET = 4
# The lags span at most this many blocks of the series.
_BLOCKS = 8


def lag_count(n: int) -> int:
    """How many lags are looked at, from 0 up."""
    return min(n, _BLOCKS * max(32, math.isqrt(n) // 4))


def lagged_products(series: Float[Array, "... n"], count: int | None = None) -> Float[Array, "... lags"]:
    """Σ_t a_t·a_{t+l} for each lag l, as the diagonals of one product between blocks and what follows them.

    `count` limits the lags. An FFT would be shorter, but XLA:CPU's can deadlock when several run at once.
    """

    def one(series: Array) -> Array:
        lags = count or lag_count(len(series))
        size = max(math.ceil(lags / _BLOCKS), min(lags, 16))
        width = size * (math.ceil(lags / size) + 1)
        # XLA:CPU joins arrays far faster than it pads one, and gathers windows faster than it joins slices.
        zeros = jax.lax.optimization_barrier(jnp.zeros(width - size + -len(series) % size, series.dtype))
        padded = jnp.append(series, zeros)
        starts = jnp.arange(0, len(padded), size)
        following = jax.vmap(lambda start: jax.lax.dynamic_slice(padded, [start], [width]))(starts)
        table = product("bi,bj->ij", padded.reshape(-1, size), following)
        # In rows that are one entry longer, the diagonals line up as columns.
        return jnp.pad(table.ravel(), (0, size)).reshape(size, -1)[:, :lags].sum(0)

    return jnp.vectorize(one, signature="(n)->(lags)")(series)


def span(products: Float[Array, " lags"], of_squares: Float[Array, " lags"]) -> Int[Array, ""]:
    """The last lag at which a series is seen to be correlated, from its `lagged_products` and its squares'.

    The latter are the former's variances if there is no correlation, however unequal the terms' sizes.
    """
    seen = products[1:] ** 2 > 3.3**2 * of_squares[1:] + 1e-5 * of_squares[0]
    lags = jnp.arange(len(products))
    padded = jnp.pad(seen, (0, QUIET))
    ahead = jnp.stack([padded[step : step + len(lags)] for step in range(QUIET)]).any(0)
    return jnp.where(ahead, len(lags), lags).min()
