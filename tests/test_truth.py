"""`truth` against formulas and against simulation from the conditional law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import STATISTICS, tiered
from scipy import integrate, stats

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu.models import Latent, Regression
from jaxcondu.processes import AR1, Normal, Uniform

POINTS = np.array([0.3, -0.8, 1.2, 0.1])
NAMES = [name for name in STATISTICS if name != "auc"]


def mean(x):
    return jnp.array([jnp.sin(x), x / 2])


def scale(x):
    return jnp.array([0.5 + 0.25 * jnp.cos(x), 0.75])


def regression(statistic, noise=None):
    column = slice(None) if statistic.width == 2 else 0
    return Regression(Normal(), lambda x: mean(x)[column], lambda x: scale(x)[column], noise), column


SIMULATED = [(name, draw) for draw in ("normal", "uniform") for name in NAMES]
LATENT = [(name,) for name in NAMES if STATISTICS[name].order < 4 or "custom" not in name]


@pytest.mark.parametrize(("name", "draw"), tiered(SIMULATED, SIMULATED[: len(NAMES)] + SIMULATED[len(NAMES) :: 5]))
def test_regression_against_simulation(name, draw, rng):
    statistic, count = STATISTICS[name], 500_000
    model, column = regression(statistic, AR1(0.6, 0.8) if draw == "normal" else Uniform())
    points = POINTS[: statistic.order]
    y = [(mean(x) + scale(x) * getattr(rng, draw)(size=(count, 2)))[:, column] for x in points]
    values = np.asarray(jax.vmap(statistic.h)(*y), float)
    expected, _ = statistic.finish((jnp.asarray(values.mean(0)), jnp.array(True)))
    error = values.std(0).max() / np.sqrt(count) / (values.mean(0)[1:].min() if values.ndim > 1 else 1)
    assert cu.truth(statistic, model, cu.tuples(*points)) == pytest.approx(float(expected), abs=4 * error + 1e-6)


def test_formulas_on_the_diagonal():
    model, _ = regression(s.Mean())
    mu, sigma = np.sin(POINTS), 0.5 + 0.25 * np.cos(POINTS)
    for statistic, expected in [
        (s.Variance(), sigma**2),
        (s.CentralMoment(3), 0 * sigma),
        (s.CentralMoment(4), 3 * sigma**4),
        (s.Greater(), 0.5),
        (s.GiniMeanDifference(), 2 * sigma / np.sqrt(np.pi)),
        (s.Maximum(3), mu + 1.5 * sigma / np.sqrt(np.pi)),
        (s.Custom(lambda a, b: (a - b) ** 4, 2), 12 * sigma**4),
        (s.Custom(lambda a, b, c: a * b * c**2, 3), mu**2 * (mu**2 + sigma**2)),
        (s.Combined(lambda v, m: v + m, s.Variance(), s.Mean()), sigma**2 + mu),
    ]:
        np.testing.assert_allclose(cu.truth(statistic, model, POINTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "error"), [("gini", 1e-4), ("maximum3", 1e-4), ("greater", 5e-3), ("tau-a", 5e-3)]
)
def test_quadrature_of_kinks_and_jumps(name, error):
    """The errors are those that the docs state."""
    statistic = STATISTICS[name]
    model, _ = regression(statistic)
    at = cu.grid(*[POINTS] * statistic.order)
    custom = cu.truth(s.Custom(statistic.h, statistic.order), model, at)
    np.testing.assert_allclose(custom, cu.truth(statistic, model, at), atol=error)


def test_quadrature_in_many_dimensions():
    model = Regression(Normal(), lambda x: jnp.full(10, x))
    squared_distance = s.Custom(lambda a, b: ((a - b) ** 2).sum(), 2)
    assert cu.truth(squared_distance, model, cu.tuples(0, 1)) == pytest.approx(30, rel=5e-3)


def test_without_noise_the_truth_is_h():
    model, at = Regression(Normal(), jnp.sin, 0), cu.tuples([0.5, 0.5, 1], [0.5, 1, 0.5])
    np.testing.assert_allclose(cu.truth(s.Greater(), model, at), [0.5, 0, 1])
    np.testing.assert_allclose(cu.truth(s.Maximum(2), model, at), np.sin([0.5, 1, 1]), rtol=1e-6)


@pytest.mark.parametrize(("name",), tiered(LATENT, LATENT[::3]))
def test_a_linear_latent_model_is_a_regression(name):
    statistic = STATISTICS[name]
    state, variance = (Normal(2), 1) if statistic.width == 2 else (AR1(0.8), 1 / (1 - 0.8**2))
    gain = variance / (variance + 1)
    at = cu.tuples(*(np.outer([x, -2 * x], [1, 0.5][: state.d]) for x in POINTS[: statistic.order]))
    expected = cu.truth(statistic, Regression(Normal(state.d), lambda x: gain * x, np.sqrt(gain)), at)
    got = cu.truth(statistic, Latent(state, lambda y: y), at)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4 if state.d == 1 else 5e-3)


def test_a_nonlinear_link_on_a_uniform_state():
    def moment(power, x):
        return integrate.quad(lambda y: y**power * stats.norm.pdf(x, np.sin(6 * y), 0.2), 0, 1, limit=200)[0]

    expected = [moment(2, x) / moment(0, x) - (moment(1, x) / moment(0, x)) ** 2 for x in POINTS]
    model = Latent(Uniform(), lambda y: jnp.sin(6 * y), 0.2)
    np.testing.assert_allclose(cu.truth(s.Variance(), model, POINTS), expected, rtol=1e-4)


def test_an_unresolved_posterior_is_refused_until_there_are_more_nodes():
    model = Latent(Normal(), lambda y: y, 1e-3)
    with pytest.raises(ValueError, match="larger `nodes`"):
        cu.truth(s.Mean(), model, 1.0)
    assert cu.truth(s.Mean(), model, 1.0, nodes=20_000) == pytest.approx(1, abs=1e-5)


def test_auc_needs_labels():
    with pytest.raises(ValueError, match="labels 0 or 1"):
        cu.truth(s.AUC(), Regression(Normal(), mean), 0)
