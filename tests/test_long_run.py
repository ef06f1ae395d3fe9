"""Stopping at the first few lags changes no standard error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

from jaxcondu._long_run import _from_lags, long_run
from jaxcondu._serial import lag_count, lagged_products


@pytest.mark.parametrize(
    ("n", "count"), [*((n, None) for n in (1, 5, 13, 77, 257, 20_001)), (1501, 48), (20_001, 51)]
)
def test_lagged_products(n, count, rng):
    series = rng.normal(size=n)
    expected = np.correlate(series, series, "full")[n - 1 :][: count or lag_count(n)]
    np.testing.assert_allclose(jax.jit(lagged_products, static_argnums=1)(series, count), expected, atol=1e-6 * n)


def test_short_and_long_dependence_in_one_batch(rng, quick_compiler):
    n = 4001
    shares = jnp.full(n, 1 / n)
    slopes = np.array([lfilter([1], [1, -rho], rng.normal(size=n)) for rho in (0, 0.5, 0.8, 0.97)])
    got = jax.jit(jax.vmap(lambda each: long_run(each, shares, None)))(slopes)
    expected = jax.jit(jax.vmap(lambda each: _from_lags(each, shares, None, lag_count(n))[0]))(slopes)
    assert expected.lags.min() < 20 and expected.lags.max() > 64
    np.testing.assert_allclose(got, expected, rtol=1e-5)
