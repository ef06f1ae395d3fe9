"""Cross-validation against a loop that deletes rows and refits, and the search for its minimum."""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from catalogue import STATISTICS, WEIGHTS, float32, lattice, responses, tiered
from reference import concordance, exact, loop
from statsmodels.nonparametric.kernel_regression import KernelReg

import jaxcondu as cu
from jaxcondu import processes as p
from jaxcondu import statistics as s
from jaxcondu import weights as w
from jaxcondu._tuning.minimise import descend, scan
from jaxcondu._tuning.tuples import choose_tuples
from jaxcondu.models import Regression

pytestmark = pytest.mark.usefixtures("quick_compiler")

KEY = jax.random.key(0)
EVERYWHERE = w.Window(np.inf)
SUNSPOTS = np.loadtxt(Path(__file__).parents[1] / "experiments/data/sunspots.csv", delimiter=",", skiprows=1)[:, 1]
# Most tests use this many rows, so that they share one compilation.
N = len(SUNSPOTS) - 1


def refits(predict, x, y, tuples, gap, measure):
    """For each tuple, what `predict(x, y, points)` gives without the rows near it."""
    for rows in tuples:
        keep = (abs(np.arange(len(x))[:, None] - rows) > gap).all(1)
        yield predict(x[keep], y[keep], [x[rows].mean(0)] * len(rows) if measure == "diagonal" else list(x[rows]))


QUICK = [
    ("mean", "nearest", "diagonal"),
    ("mean", "hilbert", "diagonal"),
    ("variance", "gaussian", "diagonal"),
    ("custom2", "joint", "product"),
    ("custom3", "window", "joint"),
]
MORE = [
    ("mean", "gaussian", "joint"),
    ("greater", "gaussian", "product"),
    ("tau-a", "hilbert", "joint"),
    ("gini", "nearest", "product"),
    ("moment2", "epanechnikov", "product"),
    ("spearman", "gaussian", "joint"),
]


@pytest.mark.parametrize(("name", "weighting", "measure"), tiered(QUICK + MORE, QUICK))
def test_the_loss_equals_a_loop_that_refits(name, weighting, measure, rng):
    statistic, weights = STATISTICS[name], WEIGHTS[weighting]
    n, k = 14, statistic.order
    x, y = lattice(rng, n, reach=3), responses(rng, statistic, n)
    chosen = np.array([rng.permutation(n)[:k] for _ in range(6)])
    own = k == 1 or measure == "joint"
    tuples = np.arange(n - k + 1)[:, None] + np.arange(k) if own else chosen
    overall = exact(statistic, EVERYWHERE, x, y, [0] * k).value
    for gap in (0, 1):
        predicted = refits(lambda *data: exact(statistic, weights, *data).value, x, y, tuples, gap, measure)
        errors = [statistic.h(*y[rows]) - np.nan_to_num(m, nan=overall) for rows, m in zip(tuples, predicted)]
        loss = cu.cross_validation(
            statistic, weights, x, y, gap=gap, measure=measure, tuples=None if own else tuples
        )
        assert float(loss) == pytest.approx(np.mean(np.square(errors)), rel=1e-4)


def test_a_function_of_several_means_is_linearised(rng):
    def h(a, b):
        return np.array([concordance(a, b), *(a != b)])

    x, y, weights = rng.normal(size=14), lattice(rng, (14, 2), 1), w.Window(0.8)
    y[:, 1] += y[:, 0]
    tuples, overall = np.arange(14).reshape(7, 2), loop(h, EVERYWHERE, x, y, [0, 0]).value
    slope = np.array([1, *(-overall[0] / 2 / overall[1:])]) / np.sqrt(overall[1:].prod())
    predicted = refits(lambda *data: loop(h, weights, *data).value, x, y, tuples, 0, "diagonal")
    errors = [slope @ (h(*y[rows]) - np.where(np.isnan(m), overall, m)) for rows, m in zip(tuples, predicted)]
    loss = cu.cross_validation(s.KendallTau(), weights, x, y, gap=0, tuples=tuples)
    assert float(loss) == pytest.approx(np.mean(np.square(errors)), rel=1e-4)


@pytest.mark.parametrize(("weights",), tiered([(w.Window(0.01),), (w.Nearest(8),)], [(w.Window(0.01),)]))
def test_the_local_engines_leave_rows_out_too(weights, rng):
    n, gap = 9000, 40
    x, y = float32(np.arange(n) / n + rng.normal(size=n) / 100), float32(rng.normal(size=n))
    tuples = rng.integers(0, n // 2, (600, 1)) + np.array([0, 100])

    def predict(x, y, points):
        distance = abs(x - points[0])
        near = y[np.argsort(distance)[:8]] if isinstance(weights, w.Nearest) else y[distance <= 0.01]
        return abs(near[:, None] + near).sum(where=~np.eye(len(near), dtype=bool)) / len(near) / (len(near) - 1)

    errors = abs(y[tuples].sum(1)) - np.array(list(refits(predict, x, y, tuples, gap, "diagonal")))
    loss = cu.cross_validation(STATISTICS["custom2-symmetric"], weights, x, y, gap=gap, tuples=tuples)
    assert float(loss) == pytest.approx(np.mean(errors**2), rel=1e-4)


def test_neighbours_are_apart_in_time_and_ties_are_not_broken_by_row_order(rng):
    x = np.repeat([0.0, 1.0], 200)[:, None]
    rows, counted = eqx.filter_jit(choose_tuples)(KEY, x, [np.ones(400, bool)] * 3, "diagonal", 2, cu.Budget())
    assert counted.all()
    assert (np.ptp(x[rows, 0], axis=1) == 0).all()
    assert np.diff(np.sort(rows)).min() > 2
    assert np.median(abs(rows[:, 0] - rows[:, 1])) > 30


def test_the_loss_is_statsmodels_and_has_the_right_gradient(x64):
    x, y = SUNSPOTS[:60], SUNSPOTS[1:61]
    peer = KernelReg(y, x, "c", "lc", bw=[9])

    def theirs(bandwidth):
        return peer.cv_loo(np.array([bandwidth]), peer.est["lc"]).item()

    loss, slope = jax.value_and_grad(lambda h: cu.cross_validation(s.Mean(), w.Kernel(h), x, y, gap=0))(9.0)
    assert loss == pytest.approx(theirs(9), rel=1e-10)
    assert slope == pytest.approx((theirs(9.0001) - theirs(8.9999)) / 0.0002, rel=1e-5)


@pytest.mark.parametrize(("start", "x_unit", "y_unit"), [(0.01, 1, 1), (1000, 1, 1), (1, 1e-6, 1), (1, 1e9, 1e-15)])
def test_sunspots(start, x_unit, y_unit):
    tuning = cu.tune(s.Mean(), w.Kernel(start), SUNSPOTS[:-1] * x_unit, SUNSPOTS[1:] * y_unit, gap=0)
    assert float(tuning.weights.bandwidth) / x_unit == pytest.approx(10.67, rel=2e-3)
    assert float(tuning.loss) / y_unit**2 == pytest.approx(545.62, rel=2e-3)
    assert tuning.converged and not tuning.at_bound
    assert np.nanmin(tuning.path.losses) == pytest.approx(float(tuning.loss), rel=1e-5)


def test_it_finds_the_lower_of_two_minima(rng):
    x, noise = rng.uniform(0, 1, N), rng.normal(size=N)
    bandwidths, winners = np.geomspace(1e-3, 0.3, 200), set()
    for ripple in (0.3, 0.38, 0.42, 0.5):
        y = 2 * np.sin(3 * x) + ripple * np.sin(130 * x) + noise / 2
        weights = np.exp(-(((x[:, None] - x) / bandwidths[:, None, None]) ** 2) / 2) * (1 - np.eye(N))
        losses = np.mean((y - weights @ y / weights.sum(2)) ** 2, 1)
        tuning = cu.tune(s.Mean(), w.Kernel(1), x, y, gap=0)
        assert tuning.loss <= losses.min() * (1 + 1e-5)
        if ((losses[1:-1] < losses[:-2]) & (losses[1:-1] < losses[2:])).sum() > 1:
            winners.add(bool(tuning.weights.bandwidth < 0.015))
    assert winners == {False, True}


def test_bounds_are_reported(rng):
    alternating = cu.tune(s.Mean(), w.Kernel(1), np.arange(N), np.arange(N) % 2, gap=0)
    assert alternating.at_bound and alternating.weights.bandwidth > N
    classes = cu.tune(s.Mean(), w.Kernel(1), np.arange(N) % 3, np.arange(N) % 3 == 1, gap=0)
    assert classes.at_bound and 0 < classes.weights.bandwidth < 0.2
    constant = cu.tune(s.Mean(), w.Kernel(1), np.ones(N), np.ones(N), gap=0)
    assert constant.loss == 0 and constant.converged and constant.weights.bandwidth > 0


def test_an_irrelevant_coordinate_gets_a_large_bandwidth(rng):
    x = rng.normal(size=(400, 2))
    tuning = cu.tune(
        s.Mean(), w.Kernel([1, 1]), x * [1, 1000], np.sin(2 * x[:, 0]) + rng.normal(size=400) / 3, gap=0
    )
    assert tuning.converged
    assert 0.05 < tuning.weights.bandwidth[0] < 0.25 and tuning.weights.bandwidth[1] > 1000


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.05), optax.lbfgs()], ids=["default", "adam", "lbfgs"])
def test_descent_along_a_valley(optimizer):
    def loss(position):
        return 1 + (position[0] - position[1]) ** 2 + (position.sum() - 3) ** 2 / 8

    low, high = jnp.array([-5.0, -2.0]), jnp.array([4.0, 9.0])
    basin, _, _ = scan(lambda position: (loss(position), {}), low, high, smooth=True)
    best, _, converged, _ = descend(loss, basin, low, high, optimizer, 500)
    assert converged
    np.testing.assert_allclose(best, 1.5, atol=0.01)
    assert not descend(loss, basin, low, high, optimizer, 1)[2]


@pytest.mark.parametrize("kind", [w.Window, w.Nearest])
@pytest.mark.every(2)
def test_searches_come_close_to_the_best_of_all_sizes(kind):
    x, y = SUNSPOTS[:-1], SUNSPOTS[1:]
    sizes = jnp.arange(1.0, 100) if kind is w.Nearest else jnp.linspace(1, 50, 99)
    losses = jax.lax.map(lambda size: cu.cross_validation(s.Mean(), kind(size), x, y, gap=0), sizes)
    tuning = cu.tune(s.Mean(), kind(1), x, y, gap=0)
    assert tuning.loss < 1.005 * losses.min()
    assert kind is w.Window or isinstance(tuning.weights.count, int)


@pytest.mark.exhaustive
def test_the_gap_follows_the_noise_under_vmap():
    def tuned(key, coefficient):
        model = Regression(p.Time(), lambda t: jnp.sin(2 * jnp.pi * t), 0.5, p.AR1(coefficient))
        tuning = cu.tune(s.Mean(), w.Kernel(1), *model.sample(key, 400))
        return tuning.gap, tuning.weights.bandwidth

    gaps, bandwidths = jax.vmap(tuned)(jax.random.split(KEY, 20), jnp.repeat(jnp.array([0, 0.7]), 10))
    assert (gaps[:10] == 0).all() and (gaps[10:] >= 3).all()
    assert jnp.median(bandwidths[10:]) > 0.02


@pytest.mark.exhaustive
@pytest.mark.parametrize("statistic", [s.KendallTau(), s.Correlation(), s.AUC()], ids=repr)
def test_units_of_y_do_not_matter_to_functions_of_means(statistic):
    x, y = cu.models.Copula(p.AR1(0.7), lambda x: 0.8 * jnp.sin(x)).sample(KEY, 400)
    y = y.at[:, 1].set(y[:, 1] > 0)
    plain, scaled = (cu.tune(statistic, w.Kernel(1), x, y * jnp.array([unit, 1])) for unit in (1, 3e7))
    assert plain.converged and 0.05 < plain.weights.bandwidth < 1
    np.testing.assert_allclose(scaled.weights.bandwidth, plain.weights.bandwidth, rtol=5e-3)


@pytest.mark.exhaustive
def test_absent_rows_take_no_part():
    x, y = np.append(SUNSPOTS[:-1], [np.nan] * 9), np.append(SUNSPOTS[1:], [np.nan] * 9)
    whole, padded = (
        cu.tune(s.Mean(), w.Kernel(1), x[:N], y[:N]),
        cu.tune(s.Mean(), w.Kernel(1), x, y, sample_weight=x >= 0),
    )
    assert padded.gap == whole.gap
    np.testing.assert_allclose(padded.weights.bandwidth, whole.weights.bandwidth, rtol=2e-3)


@pytest.mark.exhaustive
def test_an_embedding_gets_gradients(rng):
    x, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    layer = eqx.nn.Linear(3, 1, use_bias=False, key=KEY)
    slope = jax.grad(lambda layer: cu.cross_validation(s.Variance(), w.Kernel(0.5), jax.vmap(layer)(x), y, gap=1))
    assert jnp.isfinite(slope(layer).weight).all() and slope(layer).weight.all()


def test_the_rule_of_thumb(rng):
    x = rng.uniform(size=(500, 2)) * [1, 1e4] + [0, 1e12]
    np.testing.assert_allclose(cu.rule_of_thumb(x), x.std(0) * 500 ** (-1 / 6), rtol=1e-4)
    gaussian, compact = cu.rule_of_thumb(x[:, 0]), cu.rule_of_thumb(x[:, 0], "epanechnikov")
    assert float(compact / gaussian) == pytest.approx((30 * np.pi**0.5) ** 0.2, rel=1e-3)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("must be a Kernel, a Window or Nearest", {"weights": w.Hilbert()}),
        ("`bandwidth` has shape", {"weights": w.Kernel([1, 1])}),
        ("`gap` must be a whole number", {"gap": -1}),
        ("`gap` must be a whole number", {"gap": "none"}),
        ("`gap` leaves no tuple", {"gap": 400}),
        ("`measure` is 'all'", {"measure": "all"}),
        ("`optimizer` must be", {"optimizer": "adam"}),
        ("`tuples` must be integers of shape", {"tuples": [[0, 1]]}),
        ("`y` holds NaN", {"y": np.full(N, np.nan)}),
    ],
)
def test_bad_input(message, options):
    with pytest.raises(ValueError, match=message):
        cu.tune(s.Mean(), **{"weights": w.Kernel(1), "x": SUNSPOTS[:-1], "y": SUNSPOTS[1:], "gap": 0} | options)


@pytest.mark.parametrize("tuples", [[[0, 0]], [[0, 4]], [[-1, 2]], [[2**32, 1]]])
def test_bad_tuples(tuples):
    with pytest.raises(ValueError, match="distinct row numbers"):
        cu.cross_validation(s.Variance(), w.Window(1), [0, 1, 2, 3], [1, 2, 4, 8], gap=0, tuples=tuples)
