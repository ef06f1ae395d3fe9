"""Processes and models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

from jaxcondu.models import Latent, Regression
from jaxcondu.processes import AR1, Normal, Uniform

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("process", "law"),
    [
        (Uniform(), stats.uniform()),
        (Normal(3), stats.norm()),
        (AR1(-0.95, 2), stats.norm(0, 2 / np.sqrt(1 - 0.95**2))),
    ],
)
def test_the_first_and_last_values_have_the_stationary_law(process, law):
    paths = np.asarray(jax.vmap(lambda key: process.sample(key, 70))(jax.random.split(KEY, 10_000)))
    assert paths.shape == (10_000, 70, *process.shape)
    for values in (paths[:, 0], paths[:, -1]):
        assert stats.kstest(values.ravel(), law.cdf).pvalue > 1e-4


@pytest.mark.parametrize("n", [1, 64, 65, 5000])
def test_autoregression_follows_its_recursion(n):
    shocks = np.array(AR1(0).sample(KEY, n), float)
    for coefficient in (0.7, -0.999):
        first = shocks[0] / np.sqrt(1 - np.float32(coefficient) ** 2.0)
        expected = 3 * signal.lfilter([1], [1, -np.float32(coefficient)], np.append(first, shocks[1:]))
        np.testing.assert_allclose(AR1(coefficient, 3).sample(KEY, n), expected, atol=1e-4 * abs(expected).max())


def test_regression_leaves_its_noise_as_the_residual():
    model = Regression(
        Normal(2), lambda x: jnp.array([x[0], x.sum()]), lambda x: 1 + x[1] ** 2, noise=AR1(0.6, 0.8)
    )
    x, y = map(np.asarray, model.sample(KEY, 40_000))
    noise = (y - np.stack([x[:, 0], x.sum(1)], 1)) / (1 + x[:, 1:] ** 2)
    covariance = np.cov(np.column_stack([noise[1:], noise[:-1, 0], x[1:, 0]]).T)
    np.testing.assert_allclose(covariance[0], [1, 0, 0.6, 0], atol=0.05)


def test_latent_observes_its_state():
    x, y = Latent(AR1(0.8), jnp.tanh, 0.5).sample(KEY, 20_000)
    assert stats.kstest(np.asarray(x - jnp.tanh(y)), stats.norm(0, 0.5).cdf).pvalue > 1e-4
    assert np.corrcoef(y[1:], y[:-1])[0, 1] == pytest.approx(0.8, abs=0.02)


BAD = {
    "not stationary": lambda: AR1(1),
    "stationary unless": lambda: jax.tree.map(lambda leaf: 3 * leaf, Regression(AR1(0.5), 0)).sample(KEY, 5),
    "`scale` must be positive": lambda: Latent(Normal(), jnp.sin, 0),
    "`scale` must be finite and at least 0": lambda: Regression(Normal(), 0, -1),
    "`d` must be a whole number": lambda: Uniform(0),
    "`n` must be a whole number": lambda: Normal().sample(KEY, 0),
    "`key` must be one key": lambda: Normal().sample(0, 5),
    "`covariate` must be an object": lambda: Regression(jnp.sin, 0),
    "`mean`, `scale` and `noise` have shapes": lambda: Regression(Normal(), [0, 0], [1, 1, 1]).sample(KEY, 5),
    "`noise` has d = 2": lambda: Latent(Normal(), jnp.sin, noise=Normal(2)).sample(KEY, 5),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
