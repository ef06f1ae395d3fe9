"""Each shortcut against the masked engine on all the rows, in value and in gradient."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import STATISTICS, WEIGHTS, as_masked, as_unlocal, float32, responses, slow, tiered

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w


@pytest.fixture(autouse=True)
def _release_after_each_test():
    """These programs are large and share nothing. Fifty of them can use up a process's memory mappings."""
    yield
    jax.clear_caches()


def queries(kind, slots):
    return slots[0] if kind == "diagonal" else getattr(cu, kind)(*slots)


def value_and_gradient(statistic, weights, x, y, slots, kind, sample_weight):
    def total(inputs):
        weights, x, y, slots, sample_weight = inputs
        value = cu.estimate(statistic, weights, x, y, queries(kind, slots), sample_weight=sample_weight, fill=-7)
        return (value * jnp.cos(jnp.arange(value.size)).reshape(value.shape)).sum(), value

    gradient, value = eqx.filter_jit(eqx.filter_grad(total, has_aux=True))((weights, x, y, slots, sample_weight))
    return [value, *jax.tree.leaves(gradient)]


def assert_same(first, second, tolerance=1e-9):
    for a, b in zip(first, second, strict=True):
        assert np.isfinite(a).all()
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


KINDS = ["diagonal", "tuples", "grid"]
NAMED = ["gaussian", "window", "hilbert", "nearest", "epanechnikov"]
SHORTCUTS = {
    "ordered": ["greater", "gini", "maximum3", "auc"],
    "two orders": ["tau-b", "spearman", "tau-a", "tau-b"],
    "separable": ["correlation", "variance", "moment2", "covariance"],
}
ALL_ROWS = [
    (engine, name, weights, kind)
    for engine, names in SHORTCUTS.items()
    for name, (weights, kind) in zip(itertools.cycle(names), itertools.product(NAMED, KINDS))
]


@pytest.mark.parametrize(("engine", "name", "weights", "kind"), tiered(ALL_ROWS, [ALL_ROWS[3]]))
def test_shortcuts_on_all_rows(x64, engine, name, weights, kind, rng):
    statistic, weights = STATISTICS[name], w.Nearest(50) if weights == "nearest" else WEIGHTS[weights]
    # Otherwise the local engine would take some of these calls.
    weights = as_unlocal(weights)
    n = 77
    x, sample_weight = rng.normal(size=n), rng.choice([0, 0.5, 1, 2.0], n)
    slots = [rng.normal(size=5) for _ in range(statistic.order)]
    y = responses(rng, statistic, n)
    assert cu.explain(statistic, weights, x, y, queries(kind, slots)).engine.startswith(engine)
    # Ties change these statistics' values, and leave the others without a derivative in y.
    if name in ("gini", "maximum3"):
        y = rng.normal(size=n)
    results = [
        value_and_gradient(h, weights, x, y, slots, kind, sample_weight) for h in (statistic, as_masked(statistic))
    ]
    assert_same(*results)


@pytest.mark.parametrize("name", ["greater", slow("auc"), slow("gini"), "tau-b", "spearman"])
@pytest.mark.every(2)
def test_ties_of_every_extent_in_float32(name, rng):
    """Runs of ties that are shorter and longer than the engines' blocks, with and without a dominant weight."""
    statistic, n = STATISTICS[name], 1501 if name != "spearman" else 301
    x, slots = float32(rng.normal(size=n)), [float32(rng.normal(size=6)) for _ in range(3)]
    slots, masked = slots[: statistic.order], as_masked(statistic)
    for slot in slots:
        slot[:2] = float32([x[0] + 1e-6, x[1]])
    for levels in [(2, 2), (2, 10**6), (10**6, 3), (12, 40), (300, 300), (10**6, 10**6)]:
        y = float32(np.floor(rng.random((n, 2)) ** 3 * levels))
        y = y[:, 0] if statistic.width == 1 else np.stack([y[:, 0], y[:, 1] % 2], 1) if name == "auc" else y
        got = cu.estimate(statistic, w.Hilbert(2), x, y, cu.tuples(*slots))
        with jax.enable_x64(True):
            expected = np.asarray(cu.estimate(masked, w.Hilbert(2), x, y, cu.tuples(*slots)))
        largest = y.max() if name == "gini" else 1
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5 if statistic.width == 2 else 1e-7 * largest)


def uneven(rng, n, d, queries):
    """A normal cloud, a tight cluster, a heap of duplicates and a few far outliers."""
    x = rng.normal(size=(n, d))
    x[: n // 10] = 1 + 1e-3 * x[: n // 10]
    x[-n // 50 :] = -1
    x[n // 2 : n // 2 + 3] *= 1e4
    points = np.concatenate([np.outer([1, -1, -1.001, 50], np.ones(d)), rng.normal(size=(queries - 4, d))])
    return rng.permutation(x), points


LOCAL = [
    ("mean", w.Nearest(9), 9001, 1, "diagonal"),
    ("custom2", w.Kernel(0.05, "tricube"), 3001, 1, "tuples"),
    ("mean", w.Window([0.1, 0.2]), 20_001, 2, "diagonal"),
    ("custom2-symmetric", w.Nearest(12), 3001, 2, "diagonal"),
    ("variance", w.Nearest(20, "euclidean"), 20_001, 3, "tuples"),
    ("greater", w.Nearest(12), 3001, 1, "tuples"),
    ("variance", w.Hilbert(radius=0.02), 12_001, 1, "diagonal"),
    ("tau-b", w.Kernel(0.2, "triangular"), 3001, 2, "diagonal"),
    ("auc", w.Nearest(25), 3001, 1, "diagonal"),
    ("custom2", w.Window(0.05), 3001, 1, "diagonal"),
]


@pytest.mark.parametrize(
    ("name", "weights", "n", "d", "kind", "gradient"),
    tiered(
        [(*case, gradient) for case in LOCAL for gradient in (False, True)],
        quick=[(*LOCAL[0], True)],
    ),
)
def test_local_engine(x64, name, weights, n, d, kind, gradient, rng):
    statistic = STATISTICS[name]
    x, points = uneven(rng, n, d, 700 if n > 5000 else 120)
    y, sample_weight = responses(rng, statistic, n), rng.choice([0, 0.5, 1, 2.0], n)
    slots = [points, points + 0.01 * rng.normal(size=points.shape)][: statistic.order]
    routes = cu.explain(statistic, weights, x, y, queries(kind, slots), sample_weight=sample_weight)
    assert routes.engine.startswith("local")

    def compute(weights):
        if gradient:
            return value_and_gradient(statistic, weights, x, y, slots, kind, sample_weight)
        return [cu.estimate(statistic, weights, x, y, queries(kind, slots), sample_weight=sample_weight, fill=-7)]

    assert_same(compute(weights), compute(as_unlocal(weights)))


@pytest.mark.parametrize(
    ("name", "kind", "weights"),
    [
        ("custom3", "tuples", w.Window(0.15)),
        slow("custom3-symmetric", "diagonal", w.Nearest(7)),
        slow("custom4", "grid", w.Nearest(7)),
    ],
)
def test_local_engine_of_high_order(name, kind, weights, rng):
    statistic = STATISTICS[name]
    n = 201 if statistic.order == 3 else 61
    x, y = np.round(rng.normal(size=n) * 16) / 16, rng.normal(size=n)
    at = queries(kind, [rng.normal(size=2 if kind == "grid" else 40) / 2 for _ in range(statistic.order)])
    assert cu.explain(statistic, weights, x, y, at).engine == "local masked"
    got, expected = (cu.estimate(statistic, v, x, y, at, fill=-7) for v in (weights, as_unlocal(weights)))
    assert_same([got], [expected], 2e-5)


@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_a_scalar_h_of_order_one_is_a_mean(shape, rng):
    x, y, points = rng.normal(size=50), rng.normal(size=(50, 2)), rng.normal(size=3)

    def problem(rate):
        return s.Custom(lambda y: jnp.sin(rate * y[0] - y[1]).reshape(shape), 1), w.Kernel(0.5), x, y, points

    value, slope = jax.jvp(lambda rate: cu.estimate(*problem(rate)), (2.0,), (1.0,))
    angle = 2 * y[:, 0] - y[:, 1]
    means = cu.estimate(s.Mean(), w.Kernel(0.5), x, np.c_[np.sin(angle), y[:, 0] * np.cos(angle)], points)
    assert value.shape == (3, *shape) and cu.explain(*problem(2.0)).engine == "separable"
    np.testing.assert_allclose(np.c_[value.ravel(), slope.ravel()], means, atol=1e-5)


@pytest.mark.exhaustive
def test_a_window_over_everything_drops_nothing(rng):
    x, y, points = rng.normal(size=40_000), rng.normal(size=40_000), rng.normal(size=700)
    statistic = s.Variance()
    assert cu.explain(statistic, w.Window(0.001), x, y, points).engine == "local separable"
    assert cu.explain(statistic, w.Window(100), x, y, points).engine == "separable"
    np.testing.assert_allclose(cu.estimate(statistic, w.Window(100), x, y, points), y.var(ddof=1), rtol=1e-5)


def test_batches_whose_members_need_different_stages(rng):
    x, y, points = rng.normal(size=2500), rng.normal(size=2500), rng.normal(size=30)
    radii = jnp.array([0.001, 0.05, 5])

    def curve(radius):
        return cu.estimate(STATISTICS["custom2"], w.Window(radius), x, y, points, fill=-7)

    assert_same([jax.vmap(curve)(radii)], [jnp.stack([curve(radius) for radius in radii])], 2e-5)


def test_work_follows_the_structure(rng):
    x, y, points = rng.normal(size=8000), rng.normal(size=8000), rng.normal(size=50)

    def cost(statistic, weights=None, at=points, y=y):
        return cu.explain(statistic, weights or w.Kernel(0.3), x, y, at).operations

    masked = cost(STATISTICS["custom2"])
    assert masked == pytest.approx(8000**2 * 50, rel=1e-6)
    assert cost(STATISTICS["custom2-symmetric"]) == pytest.approx(masked / 2, rel=1e-6)
    assert cost(STATISTICS["custom2"], at=cu.grid(points, points)) < 1.1 * masked
    assert cost(s.KendallTau(), y=np.stack([x, y], 1)) < masked / 5
    assert cost(s.Greater()) < masked / 100
    assert cost(STATISTICS["custom2"], w.Nearest(10)) < masked / 1000


def test_combined_parts_share_their_work(rng):
    weighed = []

    class Counting(w.ProductWeights):
        wide_ranging = False

        def weigh(self, point, x, present):
            weighed.append(point)
            return (abs(point - x) < 1).all(1).astype(float)

    def sorts(statistic):
        program = jax.make_jaxpr(lambda x: cu.estimate(statistic, Counting(), x, x, x[:3]))(jnp.zeros(50))
        return str(program).count(" sort[")

    together = sorts(
        s.Combined(lambda *parts: sum(parts), s.Greater(), s.GiniMeanDifference(), s.Maximum(2), s.Variance())
    )
    assert len(weighed) == 1
    assert together == sorts(s.Greater()) == 1
