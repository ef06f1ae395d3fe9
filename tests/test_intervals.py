"""Standard errors against numerical influences, and the coverage of intervals and bands."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import STATISTICS, WEIGHTS, responses, tiered
from reference import exact
from scipy import stats

import jaxcondu as cu
from jaxcondu import processes as p
from jaxcondu import statistics as s
from jaxcondu import weights as w
from jaxcondu._intervals import _student
from jaxcondu.models import Regression

KEY = jax.random.key(0)

QUICK = [("variance", "gaussian"), ("custom2", "joint"), ("tau-b", "cauchy")]
MORE = [("greater", "epanechnikov"), ("auc", "cauchy"), ("spearman", "cauchy"), ("correlation", "window")]


@pytest.mark.parametrize(("name", "weighting"), tiered(QUICK + MORE, QUICK))
@pytest.mark.every(2)
def test_the_standard_error_is_the_norm_of_the_influences(name, weighting, rng, quick_compiler):
    """Up to the allowance for centring, which for near-equal weights is n / (n − 1)."""
    statistic, weights, n = STATISTICS[name], WEIGHTS[weighting], 12 if name == "spearman" else 16
    x, y, points = rng.normal(size=n) / 50, responses(rng, statistic, n), [0.01, -0.01, 0][: statistic.order]

    def value(row, step):
        return exact(statistic, weights, x, y, points, np.exp(step * (np.arange(n) == row))).value

    slopes = [(value(row, 1e-4) - value(row, -1e-4)) / 2e-4 for row in range(n)]
    result = cu.interval(statistic, weights, x, y, cu.tuples(*points), lags=0)
    assert float(result.value) == pytest.approx(value(0, 0), rel=1e-4)
    assert float(result.standard_error) == pytest.approx(np.linalg.norm(slopes) * (n / (n - 1)) ** 0.5, rel=2e-3)


def test_chosen_lags_give_newey_and_west(rng):
    """With enough queries for the search index, which takes the rows out of their order in time."""
    n, lags, points = 17000, 4, np.linspace(-1, 1, 1200)
    x, y = np.sin(np.arange(n) / 50) * 2, np.convolve(rng.normal(size=n + 2), [1, 1, 1], "valid")
    assert cu.explain(s.Mean(), w.Window(0.02), x, y, points).engine.startswith("local")
    result = cu.interval(s.Mean(), w.Window(0.02), x, y, points, lags=lags)
    for index in (0, 77, 399):
        (rows,) = np.nonzero(abs(x - points[index]) <= 0.02)
        window, slopes = np.maximum(1 - abs(rows[:, None] - rows) / (lags + 1), 0), y[rows] - y[rows].mean()
        expected = np.sqrt(slopes @ window @ slopes / (1 - window.mean())) / len(rows)
        assert float(result.standard_error[index]) == pytest.approx(expected, rel=1e-3)
        assert float(result.effective_size[index]) == pytest.approx(len(rows), rel=1e-4)


def test_students_quantiles():
    freedom = np.array([3, 5, 30, 1e6])
    errors = _student(stats.norm.ppf(0.975), freedom) / stats.t.ppf(0.975, freedom) - 1
    assert (abs(errors) < 0.06 / freedom**2 + 1e-5).all()


@pytest.mark.exhaustive
def test_intervals_and_bands_cover_under_serial_noise():
    points = jnp.linspace(-1.5, 1.5, 12)

    def one(key):
        sample = Regression(p.AR1(0.7), 0, noise=p.AR1(0.7)).sample(key, 1000)
        band = cu.band(KEY, s.Mean(), w.Kernel(0.25), *sample, points, draws=300)
        return band, cu.interval(s.Mean(), w.Kernel(0.25), *sample, 0)

    bands, intervals = jax.lax.map(one, jax.random.split(KEY, 600))
    assert 0.92 < np.mean((intervals.lower < 0) & (intervals.upper > 0)) < 0.98
    assert 0.90 < np.mean(((bands.lower < 0) & (bands.upper > 0)).all(1)) < 0.99


def test_too_few_points_give_nan_and_ends_stay_in_range(quick_compiler):
    x, y = np.append(np.zeros(40), [5, 5, 9] + [20] * 30), np.append(np.arange(40) == 7, [0, 1, 1] + [1] * 30)
    result = cu.interval(s.Label(lambda y: y, 1, 2), w.Window(1), x, y, [0, 5, 9, 14, 20])
    np.testing.assert_allclose(result.effective_size, [40, 2, 1, 0, 30], rtol=1e-5)
    assert np.isfinite(result.value[1:3]).all() and np.isnan([result.lower[1:4], result.upper[1:4]]).all()
    assert 0 < result.lower[0, 1] < 1 / 40 < result.upper[0, 1] < 1
    # With no exception in 30 rows, the interval is Clopper and Pearson's.
    np.testing.assert_allclose([result.lower[4, 1], result.upper[4, 1]], [0.025 ** (1 / 30), 1], rtol=1e-4)


@pytest.mark.exhaustive
def test_grids_units_absent_rows_and_gradients(rng):
    x, y, at = rng.normal(size=300), rng.normal(size=300), cu.grid([-1, 0, 1], [0, 1])

    def result(y, bandwidth=0.5, **options):
        return cu.interval(s.Variance(), w.Kernel(bandwidth), x, y, at, **options)

    plain, tiny = result(y), result(y * 1e-9)
    assert {leaf.shape for leaf in plain} == {(3, 2)} and (plain.lower > 0).all()
    np.testing.assert_allclose(tiny.upper * 1e18, plain.upper, rtol=1e-3)
    gaps = np.arange(300) % 5 > 0
    absent = result(np.where(gaps, y, np.nan), sample_weight=gaps, lags=0)
    dropped = cu.interval(s.Variance(), w.Kernel(0.5), x[gaps], y[gaps], at, lags=0)
    np.testing.assert_allclose(absent, dropped, rtol=1e-3)
    slope = jax.grad(lambda bandwidth: result(y, bandwidth, lags=3).upper.sum())(0.5)
    step = (result(y, 0.505, lags=3).upper - result(y, 0.495, lags=3).upper).sum() / 0.01
    np.testing.assert_allclose(slope, step, rtol=0.01)
    assert cu.band(KEY, s.Mean(), w.Kernel(1), x, y, []).lower.shape == (0,)


@pytest.mark.parametrize("options", [{"level": 95}, {"lags": -1}, {"lags": 9}, {"lags": "long"}])
def test_bad_input(options, quick_compiler):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must"):
        cu.interval(s.Mean(), w.Window(1), [0, 1, 2], [0, 1, 2], 1, **{"lags": 0} | options)
