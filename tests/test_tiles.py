"""The masked and separable engines against NumPy, at sizes that do not divide their tiles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import STATISTICS, float32, slow

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w

SMALL = cu.Budget(memory=2**20)


def gaussian(points, x):
    return np.exp(-(((points[:, None] - x) / 0.5) ** 2) / 2)


def dense(h, x, y, slots):
    """The whole (n,)^k array of h, contracted by `einsum`."""
    rows = np.ix_(*[np.arange(len(x))] * len(slots))
    distinct = np.ones((len(x),) * len(slots))
    for index, row in enumerate(rows):
        for earlier in rows[:index]:
            distinct *= row != earlier
    letters = "abcd"[: len(slots)]
    formula = ",".join([letters, *(f"q{letter}" for letter in letters)]) + "->q"
    weights = [gaussian(points, x) for points in slots]
    values = h(*(y[row] for row in rows))
    numerator, denominator = (
        np.einsum(formula, a, *weights, optimize="optimal") for a in (values * distinct, distinct)
    )
    return numerator / denominator, np.abs(values).mean()


@pytest.mark.parametrize(
    ("name", "n", "budget"),
    [
        ("custom1", 4099, SMALL),
        ("custom2", 257, SMALL),
        ("custom2", 2049, cu.Budget()),
        ("custom2-symmetric", 263, SMALL),
        ("custom2-symmetric", 1025, cu.Budget()),
        ("custom3", 67, SMALL),
        ("custom3-symmetric", 71, SMALL),
        ("custom3-symmetric", 131, cu.Budget()),
        ("custom4", 23, SMALL),
        slow("custom4-symmetric", 33, SMALL),
        ("variance", 1031, SMALL),
        ("moment2", 129, SMALL),
        slow("moment3", 37, SMALL),
    ],
)
@pytest.mark.every(2)
def test_against_the_whole_array(precision, name, n, budget, rng):
    statistic = STATISTICS[name]
    h = statistic.fn if isinstance(statistic, s.Custom) else statistic.h
    x, y, *slots = (float32(rng.normal(size=size)) for size in [n, n] + [37] * statistic.order)
    if statistic.symmetric:
        slots = slots[:1] * statistic.order
    got = cu.estimate(
        statistic, w.Kernel(0.5), x, y, slots[0] if statistic.symmetric else cu.tuples(*slots), budget=budget
    )
    expected, scale = dense(h, x, y, slots)
    np.testing.assert_allclose(got, expected, rtol=precision / 2, atol=precision * scale / 2)


@pytest.mark.parametrize(("n", "queries"), [(32769, 5), (5, 32769), (1_000_003, 2)])
@pytest.mark.every(2)
def test_long_axes(n, queries, rng):
    x, y, points = (float32(rng.normal(size=size)) for size in (n, (n, 3), queries))
    weights = gaussian(points, x)
    expected = weights @ (y + 5) / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(cu.estimate(s.Mean(), w.Kernel(0.5), x, y + 5, points), expected, rtol=2e-5)
    np.testing.assert_allclose(
        cu.estimate(s.Mean(), w.Kernel(0.5), x, y[:, 0] + 5, points), expected[:, 0], rtol=2e-5
    )


@pytest.mark.exhaustive
def test_array_valued_statistics(rng):
    x, y, slots = rng.normal(size=41), rng.normal(size=(41, 2)), [rng.normal(size=3), rng.normal(size=4)]
    outer = s.Custom(lambda a, b: jnp.outer(a, jnp.append(b, 1)), 2)
    separable = s.Separable([(lambda a: a[:, None], lambda b: jnp.append(b, 1))])
    joint = w.Joint(lambda at, rows: jnp.exp(-2 * ((at - rows) ** 2).sum()))
    cells = [axis.ravel() for axis in np.meshgrid(*slots, indexing="ij")]
    corner, _ = dense(lambda a, b: a[..., 1] * b[..., 0], x, y, cells)
    for statistic, weights in [(outer, w.Kernel(0.5)), (separable, w.Kernel(0.5)), (outer, joint)]:
        got = cu.estimate(statistic, weights, x, y, cu.grid(*slots), budget=SMALL)
        assert got.shape == (3, 4, 2, 3)
        np.testing.assert_allclose(got[..., 1, 0].ravel(), corner, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "n", "queries"),
    [
        slow("custom3", 1000, 64),
        ("custom2", 50_000, 256),
        slow("custom2-symmetric", 200_000, 2560),
        slow("tau-b", 200_000, 256),
        ("variance", 10**6, 20_000),
    ],
)
@pytest.mark.every(2)
def test_memory_is_bounded(name, n, queries):
    statistic = STATISTICS[name]
    x, y = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(n,), (n, 2) if statistic.width == 2 else (n,)])

    def total(bandwidth, x, y, points):
        at = points if statistic.symmetric else cu.tuples(*(points + slot for slot in range(statistic.order)))
        return cu.estimate(statistic, w.Kernel(bandwidth), x, y, at).sum()

    for function in (total, jax.grad(total, (0, 1, 2))):
        program = jax.jit(function).lower(0.25, x, y, jnp.zeros(queries)).compile()
        assert program.memory_analysis().temp_size_in_bytes < 1.5e9


@pytest.mark.exhaustive
def test_triples_with_a_long_last_slot(rng):
    x, y, slots = rng.normal(size=257), 2 + rng.normal(size=257), rng.normal(size=(3, 33))
    triples = s.Custom(lambda a, b, c: jnp.stack([a * b * b * c**3, a]), 3)
    factors = (lambda a: jnp.stack([a, a]), lambda b: jnp.stack([b * b, 1]), lambda c: jnp.stack([c**3, 1]))
    got, expected = (
        cu.estimate(h, w.Kernel(0.5), x, y, cu.tuples(*slots)) for h in (triples, s.Separable([factors]))
    )
    np.testing.assert_allclose(got, expected, rtol=1e-4)
