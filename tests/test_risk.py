"""The Monte Carlo risk."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import STATISTICS, slow
from jax.test_util import check_grads

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w
from jaxcondu.models import Latent, Regression
from jaxcondu.processes import AR1, Normal, Uniform

KEY = jax.random.key(0)
MODEL = Regression(AR1(0.7), jnp.sin, 0.5)


def assert_within_error(risk, expected, rounding=0.0):
    assert abs(risk.mean - expected) <= 4 * risk.standard_error + rounding
    assert risk.standard_error < expected / 20


@pytest.mark.parametrize(
    ("weights", "n", "expected", "rounding"),
    [
        (w.Nearest(7), 100, 1 / 7, 0),
        slow(w.Nearest(32), 2048, 1 / 32, 0),
        (w.Hilbert(), 100, 0.17, 0.005),
        (w.Hilbert(), 1000, 0.117, 0.0005),
        slow(w.Hilbert(), 10_000, 0.090, 0.0005),
        (w.Hilbert(2), 1000, 0.5, 0),
    ],
)
@pytest.mark.every(2)
def test_known_risks_under_pure_noise(weights, n, expected, rounding):
    risk = cu.risk(KEY, Regression(Uniform(), 1, 2), s.Mean(), weights, n=n, replicates=600)
    assert_within_error(risk, 4 * expected, 4 * rounding)


@pytest.mark.parametrize(("measure", "expected"), [("joint", 1 + 2 * 0.6**2), ("product", 1), ("diagonal", 3)])
def test_measures(measure, expected):
    """Empty windows are filled with 0, which leaves the risk E (X_1 X_2)²."""
    model = Regression(AR1(0.6, 0.8), lambda x: x)
    risk = cu.risk(KEY, model, s.Product(2), w.Window(1e-30), n=2, replicates=500, measure=measure)
    assert_within_error(risk, expected)
    assert risk.undefined == 1


def test_powers_fills_and_vectors():
    def risk(**options):
        return cu.risk(KEY, Regression(Uniform(), [4, 5]), s.Mean(), w.Window(1e-30), n=1, replicates=3, **options)

    assert risk(r=1, fill=1).mean == pytest.approx(5)
    assert risk(r=2.5, fill=1).mean == pytest.approx(5**2.5)
    assert jnp.isnan(risk(r=1, fill=np.nan).mean)


def test_the_share_of_undefined_estimates():
    # A window of radius 1/2 around u misses one uniform point with probability |u − 1/2|.
    risk = cu.risk(KEY, Regression(Uniform(), 0), s.Mean(), w.Window(0.5), n=1, replicates=4000)
    assert float(risk.undefined) == pytest.approx(0.25, abs=4 * 0.15 / np.sqrt(4000))
    assert float(risk.standard_error) == pytest.approx(
        np.std(risk.losses.tolist(), ddof=1) / np.sqrt(4000), rel=1e-4
    )


@pytest.mark.parametrize(
    ("statistic", "weights"),
    [(s.Mean(), w.Hilbert()), slow(s.Greater(), w.Hilbert()), slow(STATISTICS["custom2"], w.Nearest(9))],
)
def test_a_replicate_depends_only_on_its_number(statistic, weights):
    def losses(replicates, **options):
        options |= {"n": 700, "measure": "joint", "points": 40}
        return cu.risk(KEY, MODEL, statistic, weights, replicates=replicates, **options).losses

    expected = losses(11)
    assert len(set(expected.tolist())) == 11
    np.testing.assert_allclose(losses(11, batch_size=4), expected, rtol=1e-4)
    np.testing.assert_allclose(losses(3, batch_size=1, budget=cu.Budget(memory=2**22)), expected[:3], rtol=1e-4)


def test_a_truth_that_is_missing_at_a_few_of_many_points_is_an_error():
    model = cu.models.Custom(Regression(Uniform(), 0).draw, lambda x: cu.laws.Gaussian(jnp.log(x - 1e-4)))
    with pytest.raises(ValueError, match="cannot be had at some point"):
        cu.risk(KEY, model, s.Mean(), w.Window(1), n=2, replicates=500)


@pytest.mark.exhaustive
def test_a_latent_model_is_learned():
    model = Latent(AR1(0.8), lambda y: y + jnp.tanh(y), 1)
    small, large = (
        cu.risk(KEY, model, s.Greater(), w.Kernel(2 * n**-0.2), n=n, replicates=20, measure="joint")
        for n in (100, 1600)
    )
    assert large.mean < small.mean / 3


@pytest.mark.exhaustive
def test_gradients_match_finite_differences(x64):
    @jax.jit
    def risk(bandwidth, coefficient, scale, r):
        model = Regression(AR1(coefficient), jnp.sin, scale)
        options = {"n": 70, "replicates": 3, "measure": "product", "points": 8, "batch_size": 2}
        return cu.risk(KEY, model, s.GiniMeanDifference(), w.Kernel(bandwidth), r=r, **options).mean

    check_grads(risk, (0.4, 0.5, 0.7, 1.5), order=1, modes=["rev"], eps=1e-7)


def test_vmap_and_new_numbers_without_retracing():
    traces = []

    def mean(x):
        traces.append(x)
        return jnp.sin(x)

    def risk(key, bandwidth, coefficient):
        model = Regression(AR1(coefficient), mean)
        return cu.risk(key, model, s.Mean(), w.Kernel(bandwidth), n=50, replicates=4).mean

    first = risk(KEY, 0.3, 0.5)
    count = len(traces)
    second = risk(jax.random.key(1), 0.6, -0.2)
    assert len(traces) == count
    keys = jnp.stack([KEY, jax.random.key(1), KEY])
    batched = jax.vmap(risk)(keys, jnp.array([0.3, 0.6, 0.3]), jnp.array([0.5, -0.2, 1.5]))
    np.testing.assert_allclose(batched, [first, second, np.nan], rtol=1e-4)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("`measure` is None.*'joint'.*'product'.*'diagonal'", {"measure": None}),
        ("`measure` is 'marginal'", {"measure": "marginal"}),
        ("`n` must be a whole number of at least 2", {"n": 1}),
        ("`replicates` must be", {"replicates": 0}),
        ("`points` must be", {"points": 1.5}),
        ("`r` must be finite and at least 1", {"r": 0.5}),
        ("`key` must be one key", {"key": 0}),
        ("`model` must be an object", {"model": Normal()}),
        ("`y` holds NaN", {"model": Regression(Normal(), jnp.log)}),
    ],
)
def test_bad_input(message, options):
    defaults = {"key": KEY, "model": MODEL, "n": 20, "replicates": 2, "measure": "joint"}
    with pytest.raises(ValueError, match=message):
        cu.risk(statistic=s.Variance(), weights=w.Window(1), **defaults | options)
