"""Serial dependence in a series of residuals."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from scipy.fft import next_fast_len

# A dependence has ended after this many lags in a row that do not show it.
_QUIET = 4


def lagged_products(series: Float[Array, "... n"]) -> Float[Array, "... n"]:
    """Σ_t a_t·a_{t+l} for each lag l from 0."""
    n = series.shape[-1]
    length = next_fast_len(2 * n, real=True)
    spectrum = jnp.fft.rfft(series, length)
    return jnp.fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[..., :n]


def span(products: Float[Array, " n"], of_squares: Float[Array, " n"]) -> Int[Array, ""]:
    """The last lag at which a series is seen to be correlated, from its `lagged_products` and its squares'.

    The latter are the former's variances if there is no correlation, however unequal the terms' sizes.
    """
    seen = products[1:] ** 2 > 3.3**2 * of_squares[1:] + 1e-5 * of_squares[0]
    lags = jnp.arange(len(products))
    padded = jnp.pad(seen, (0, _QUIET))
    ahead = jnp.stack([padded[step : step + len(lags)] for step in range(_QUIET)]).any(0)
    return jnp.where(ahead, len(lags), lags).min()
