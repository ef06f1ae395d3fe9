"""The variance of a sum of serially dependent influences.

An influence is a row's share of the weight times a residual. The shares come and go with the covariate, which
hides the residuals' dependence from the usual rules for a lag, and defeats prewhitening. But the shares are known,
so their part in each autocovariance can be divided out.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ._budget import Budget
from ._contraction.batching import map_batches, unless_idle
from ._inputs import Numbers
from ._numerics import only_where, power_of_two, product
from ._serial import QUIET, lag_count, lagged_products, span


class LongRun(NamedTuple):
    error: Float[Array, "..."]
    # The degrees of freedom of its square.
    freedom: Float[Array, "..."]
    lags: Int[Array, "..."]


def long_run(slopes: Float[Array, " n"], shares: Float[Array, " n"], lags: Numbers | None) -> LongRun:
    """Bartlett's estimate, divided by the fraction of the variance that it is expected to catch.

    It misses what its window cuts off, and what centring the residuals took away. With chosen `lags` the fraction
    is that for independent residuals. Otherwise it is that for AR(1) ones, fitted at lag 1.
    """
    most = lag_count(len(slopes))
    # Most dependence is short, and the first few lags then settle the result.
    few = most // 16 * 3 if len(slopes) > 1000 else most
    result, settled = _from_lags(slopes, shares, lags, few)
    if few == most:
        return result
    whole = unless_idle(~settled, lambda: _from_lags(slopes, shares, lags, most)[0])
    return jax.tree.map(functools.partial(jnp.where, settled), result, whole)


def _from_lags(slopes: Array, shares: Array, lags: Numbers | None, count: int) -> tuple[LongRun, Bool[Array, ""]]:
    """The estimate from this many autocovariances, and whether more would leave it as it is."""
    unit = _unit(slopes)
    slopes = slopes / unit
    products, of_squares, overlaps = (lagged_products(series, count) for series in (slopes, slopes**2, shares))
    overlaps, steps = jnp.maximum(overlaps, 0), jnp.arange(len(products))
    both_sides = jnp.where(steps == 0, 1, 2)

    def quotient(a: Array, b: Array) -> Array:
        return a * only_where(b > 0, jnp.reciprocal, b, 0)

    rho, wanted = jnp.zeros(()), jnp.asarray(0 if lags is None else lags)
    if lags is None:
        lag_one = min(1, len(steps) - 1)
        overlap = quotient(overlaps[lag_one], overlaps[0])
        # The estimate leans low by an AR(1) fit's usual bias, and is shrunk where few neighbours overlap.
        rho = quotient(products[lag_one], products[0]) * quotient(
            overlap, overlap**2 + overlaps[0] * overlap + 1e-4
        )
        rho = jnp.clip(rho + (1 + 3 * rho) * overlaps[0], 0, 0.98)
        size = quotient(jnp.ones(()), overlaps[0])
        wanted = jnp.array([size ** (1 / 3), 3 * span(products, of_squares), 2 * rho / (1 - rho)]).max()
        # Past this many lags, the window would hold half of all the pairs' weight.
        most = (jnp.cumsum(both_sides * overlaps) < 1 / 2).sum() - 1
        lags = stop_gradient(jnp.clip(jnp.round(wanted), 0, jnp.maximum(most, 0)))

    window = jnp.maximum(1 - steps / (lags + 1), 0)
    decay = jnp.where(steps == 0, 1, only_where(rho > 0, lambda rho: rho**steps, rho, 0))
    whole = (both_sides * decay * overlaps).sum()
    caught = (
        quotient((both_sides * window * decay * overlaps).sum(), whole) - (both_sides * window * overlaps).sum()
    )
    variance = quotient((both_sides * window * products).sum(), caught)
    # Satterthwaite's approximation: the window's part in the estimate's noise, and that of heavy tails.
    noise = (both_sides * jnp.maximum(window, decay) ** 2 * overlaps).sum()
    tails = quotient(of_squares[0], products[0] ** 2) - 2 * overlaps[0]
    freedom = quotient(1 - whole, noise + jnp.maximum(tails, 0) * quotient(whole, overlaps[0]))
    error = unit * only_where(~(variance <= 0), jnp.sqrt, variance, 0)
    sound = (caught > 0.05) & (whole < 0.6)
    result = LongRun(jnp.where(sound, error, jnp.nan), jnp.maximum(freedom, 2.5), jnp.asarray(lags, int))
    return result, ~((wanted >= count - QUIET) | (decay[-1] > jnp.finfo(decay.dtype).eps))


def multiplier_draws(
    key: PRNGKeyArray, slopes: Float[Array, "*series n"], lags: Int[Array, "*series"], draws: int, budget: Budget
) -> Float[Array, "*series draws"]:
    """Σ_t slope_t·ξ_t, standardised, for multipliers ξ that are moving sums of one normal white noise.

    Their autocorrelation is Bartlett's window. Taking the moving sums of the slopes instead, around a circle,
    lets each series have its own lags.
    """
    n = slopes.shape[-1]

    def direction(slopes: Array, lags: Array) -> Array:
        running = jnp.cumsum(slopes / _unit(slopes))

        def up_to(times: Array) -> Array:
            return running[times % n] + running[-1] * (times // n)

        ends = jnp.arange(n) + lags // 2
        sums = up_to(ends) - up_to(ends - lags - 1)
        return sums * only_where(sums.any(), jax.lax.rsqrt, (sums**2).sum(), 0)

    directions = jnp.vectorize(direction, signature="(n),()->(n)")(slopes, lags)

    def some(keys: PRNGKeyArray) -> Array:
        return product("bt,...t->b...", jax.vmap(lambda key: jax.random.normal(key, (n,)))(keys), directions)

    most = budget.capacity(8 * n, max(32, 2**19 // n))
    return jnp.moveaxis(map_batches(some, jax.random.split(key, draws), most), 0, -1)


def _unit(slopes: Array) -> Float[Array, ""]:
    """One in which fourth powers stay within the float type."""
    top = abs(slopes).max()
    return power_of_two(jnp.where(top > 0, jnp.log2(top), 0))
