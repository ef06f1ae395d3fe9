"""Inputs on which the obvious formulas underflow, overflow or cancel."""

import itertools
import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import STATISTICS, float32, lattice, responses, slow, tiered
from reference import assert_exact

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_known_values(case):
    statistic = getattr(s, case["statistic"][0])(*case["statistic"][1:])
    weights = getattr(w, case["weights"][0])(*case["weights"][1:])
    arguments = statistic, weights, np.array(case["x"]), np.array(case["y"]), cu.tuples(*case["at"])
    expected = math.nan if case["value"] is None else case["value"]
    np.testing.assert_allclose(cu.estimate(*arguments), expected, rtol=1e-5)
    if "timestamps" not in case["case"]:
        np.testing.assert_allclose(jax.jit(cu.estimate)(*arguments), expected, rtol=1e-5)


HARD = [
    "mean",
    "variance",
    "greater",
    "gini",
    "auc",
    "tau-b",
    "correlation",
    "spearman",
    "moment2",
    "custom4",
]


KINDS = ["diagonal", "tuples", "grid"]


@pytest.mark.parametrize(
    ("name", "kind"), tiered(itertools.product(HARD, KINDS), zip(HARD[::2], itertools.cycle(KINDS)))
)
def test_narrow_gaussians(name, kind, rng):
    """Bandwidths that are powers of two make every log-weight exact, so no distance's rounding can be blamed."""
    statistic = STATISTICS[name]
    count = 2 if kind == "grid" else 5
    for power in [3, 4, 6, 9, 14, 24, 40, 70, 110][:: 1 if statistic.order < 4 else 3]:
        x, y = lattice(rng, 6), responses(rng, statistic, 6, step=1, reach=1)
        slots = [lattice(rng, count, reach=2) for _ in range(statistic.order)]
        sample_weight = 2.0 ** rng.integers(-3, 3, 6)
        # The loop works in float64, where log-weights this large would swallow the sample weights.
        if power > 14:
            got, limit = (
                cu.estimate(statistic, w.Kernel(2.0**-p), x, y, at(kind, slots), sample_weight=sample_weight)
                for p in (power, 14)
            )
            np.testing.assert_allclose(got, limit, rtol=1e-4, atol=1e-5)
        else:
            assert_exact(1e-4, statistic, w.Kernel(2.0**-power), x, y, slots, sample_weight, kind)


def at(kind, slots):
    return slots[0] if kind == "diagonal" else getattr(cu, kind)(*slots)


@pytest.mark.parametrize("distance", [1e3, 1e10, 1e20, 3e38])
def test_far_queries_find_the_nearest_rows(distance):
    x, y = [0, 1, 2, 4], [1, 3, 10, 14]
    points = np.array([-distance, distance])
    np.testing.assert_allclose(cu.estimate(s.Mean(), w.Kernel(0.1), x, y, points), [1, 14], rtol=1e-5)
    np.testing.assert_allclose(cu.estimate(s.Variance(), w.Kernel(0.1), x, y, points), [2, 8], rtol=1e-5)
    assert 1 < cu.estimate(s.Mean(), w.Hilbert(), x, y, points).min() < 14


def test_a_far_slot_leaves_a_near_one_its_digits():
    x, y = [0, 0.5, 7, 8], [1, 3, 10, 20]
    near = (1 + 3 * math.exp(-0.5)) / (1 + math.exp(-0.5))
    value = cu.estimate(s.Product(3), w.Kernel(0.5), x, y, cu.tuples(0, 1e25, 1e25))
    np.testing.assert_allclose(value, near * 200, rtol=1e-5)


@pytest.mark.parametrize("weights", [w.Hilbert(), w.Hilbert(9), w.Nearest(3, "euclidean")], ids=repr)
@pytest.mark.parametrize("d", [1, 40])
@pytest.mark.every(2)
def test_units_of_x_do_not_matter(weights, d, rng):
    x, y, slots = lattice(rng, (7, d)), responses(rng, s.Variance(), 7), [lattice(rng, (4, d))] * 2
    slots[0][0] = x[0]
    expected = cu.estimate(s.Variance(), weights, x, y, cu.tuples(*slots))
    for unit in (2.0**-100, 2.0**-60, 2.0**60, 2.0**100):
        scaled = cu.tuples(*(slot * unit for slot in slots))
        np.testing.assert_allclose(cu.estimate(s.Variance(), weights, x * unit, y, scaled), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "weights"),
    [("mean", w.Hilbert()), ("variance", w.Hilbert()), ("moment2", w.Window(1)), ("custom3", w.Kernel(0.125))],
)
def test_sample_weights_of_any_size(name, weights, rng):
    statistic = STATISTICS[name]
    for _ in range(8):
        x, y = lattice(rng, 6, reach=0.75), responses(rng, statistic, 6)
        slots = [lattice(rng, 4, reach=0.75) for _ in range(statistic.order)]
        assert_exact(1e-4, statistic, weights, x, y, slots, 2.0 ** rng.integers(-100, 100, 6))


def test_compact_kernels_in_many_dimensions():
    x, y = np.outer([0.96875, 0.9375, 2], np.ones(40)), [1, 3, 100]
    assert_exact(1e-4, s.Variance(), w.Kernel(1, "triweight"), x, y, [np.zeros((1, 40))] * 2)


@pytest.mark.parametrize("name", ["variance", "covariance", "correlation", "moment3", "gini", "product2"])
@pytest.mark.every(2)
def test_responses_of_very_different_sizes(name, rng):
    statistic = STATISTICS[name]
    for draw in range(12):
        x, y = lattice(rng, 6), responses(rng, statistic, 6)
        y = float32(y + 1e6 * (draw % 2) * (x > 0).reshape(-1, *[1] * (y.ndim - 1)))
        y[0] *= 2.0 ** (8 * (draw % 3))
        slots = [lattice(rng, 3) for _ in range(statistic.order)]
        assert_exact(1e-4, statistic, w.Kernel(1, "epanechnikov"), x, y, slots)


@pytest.mark.parametrize("statistic", [s.Correlation(), s.KendallTau(), s.SpearmanRho()], ids=repr)
@pytest.mark.every(2)
def test_units_of_y_do_not_matter_to_correlations(statistic, rng):
    x, y = rng.normal(size=9), float32(rng.normal(size=(9, 2)))
    expected = cu.estimate(statistic, w.Kernel(1), x, y, 0)
    for units in ([2.0**-90, 2.0**-90], [2.0**90, 2.0**90], [2.0**90, 2.0**-90]):
        np.testing.assert_allclose(cu.estimate(statistic, w.Kernel(1), x, y * units, 0), expected, atol=1e-6)


@pytest.mark.exhaustive
def test_equal_responses_have_no_spread(rng):
    x, y = rng.normal(size=300), jnp.full(300, 12345.678)
    points = rng.normal(size=20)
    for statistic in (s.Variance(), s.GiniMeanDifference(), s.CentralMoment(3)):
        np.testing.assert_array_equal(cu.estimate(statistic, w.Kernel(0.3), x, y, points), 0)
    assert jnp.isnan(cu.estimate(s.Correlation(), w.Kernel(0.3), x, jnp.stack([x, y], 1), points)).all()


@pytest.mark.parametrize("kind", ["tuples", "grid"])
def test_an_outlier_outside_the_window_is_ignored(kind):
    value = cu.estimate(s.Variance(), w.Window(1), [0, 1, 9], [1, 3, 1e30], at(kind, [[0], [0]]))
    np.testing.assert_allclose(value, 2)


@pytest.mark.parametrize(
    ("origin", "dtype"),
    [(1_700_000_000, float), (-(10**12), np.int64), (1_700_000_000_123_456_789, np.uint64)],
)
def test_64_bit_data_far_from_zero(origin, dtype):
    steps, y, points = np.array([0, 1, 2, 5]), np.array([1, 3, 10, 4]), np.array([1, 4])
    far_x, far_y, far_points = (array.astype(dtype) + dtype(origin) for array in (steps, y, points))
    both = s.Combined(lambda *parts: jnp.stack(parts), s.Variance(), s.Mean())
    expected = cu.estimate(both, w.Kernel(1), steps, y, points) + np.array([0, float(origin)])
    np.testing.assert_allclose(cu.estimate(both, w.Kernel(1), far_x, far_y, far_points), expected, rtol=1e-5)


def test_timestamps_beside_other_columns_and_absent_rows():
    x = np.array([[1.7e9, 0], [1.7e9 + 1, 1], [0, np.nan], [1.7e9 + 2, -1]])
    value = cu.estimate(s.Mean(), w.Window(1), x, [1, 3, 50, 10], [1.7e9, 0], sample_weight=[1, 1, 0, 1])
    assert value == 2


def test_timestamps_with_traced_points():
    x = np.array([0, 1, 2]) + 1_700_000_001
    value = jax.jit(lambda at: cu.estimate(s.Mean(), w.Window(0.5), x, [1, 3, 10], at))(jnp.asarray(x))
    np.testing.assert_array_equal(value, [1, 3, 10])


@pytest.mark.exhaustive
def test_counts_past_32_bits():
    y = np.tile([0.0, 2.0], 50_000)
    np.testing.assert_allclose(cu.estimate(s.Product(9), w.Window(1), np.zeros_like(y), y, 0), 1, rtol=1e-3)


@pytest.mark.parametrize("kind", [cu.tuples, slow(cu.grid)])
def test_a_few_ties_that_hold_little_of_the_weight_or_nearly_all(kind, rng):
    x, y = float32(rng.normal(size=400)), float32(rng.normal(size=(400, 2)))
    x[:2], y[1, 0], y[3:5, 1] = 4, y[0, 0], y[2, 1]
    x[2:5] = x[5:].max()
    points = np.array([0, x[2], 3.5, 4])
    u, v = np.sign(y.T[:, :, None] - y.T[:, None]).astype(float)
    weights = np.exp(-((points[:, None] - x) ** 2) / 0.18)
    signs, untied_u, untied_v = (weights @ h @ weights.T for h in (u * v, u * u, v * v))
    expected = signs / np.sqrt(untied_u * untied_v)
    got = cu.estimate(s.KendallTau(), w.Kernel(0.3), x, y, kind(points, points))
    np.testing.assert_allclose(got, expected if kind is cu.grid else expected.diagonal(), atol=1e-5)
