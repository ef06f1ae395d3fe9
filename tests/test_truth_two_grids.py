"""A simulation's rank correlations, under links that mix a hidden pair's columns."""

import hidden_pairs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import slow
from scipy import stats

import jaxcondu as cu
from jaxcondu import processes as p
from jaxcondu import statistics as s
from jaxcondu._simulation import as_design, draw_points, truth_for
from jaxcondu.models import Latent

SPREADS, MIXING = np.array([0.7, 1.2]), np.array([[1, 0.6], [-0.4, 1]])
STATE = p.VARMA(0.5 * np.eye(2), covariance=np.outer(SPREADS, SPREADS) * [[1, 0.3], [0.3, 1]])


def simulated(model, statistic, measure, points):
    """The truth, its mean doubt, each slot's points, and the mean error that is allowed."""
    design, budget = as_design(2048, statistic.order, measure, points, None, None), cu.Budget()
    at = draw_points(jax.random.key(0), model, design, 0)
    value, doubt, _ = jax.jit(lambda at: truth_for(statistic, model, design, 1, budget).at(at, budget))(at)
    return value, doubt.mean(), at * (statistic.order // len(at)), design.accuracy.tolerance


@pytest.mark.parametrize(
    ("statistic", "measure", "scale", "points"),
    [
        (s.KendallTau(), "diagonal", 0.15, 8),
        slow(s.KendallTau(), "diagonal", 0.05, 8),
        slow(s.KendallTau("a"), "joint", 0.1, 400),
        slow(s.SpearmanRho(), "joint", 0.3, 400),
        slow(s.SpearmanRho(), "diagonal", 0.1, 100),
    ],
)
@pytest.mark.usefixtures("quick_compiler")
def test_normal_posteriors_match_the_closed_form(statistic, measure, scale, points):
    value, doubt, at, allowed = simulated(Latent(STATE, lambda y: MIXING @ y, scale), statistic, measure, points)
    assert abs(value - cu.truth(statistic, Latent(STATE, MIXING, scale), cu.tuples(*at))).mean() < allowed
    assert doubt <= 1


def folded(y):
    return jnp.stack([y[0] * y[1], y[0] + y[1] ** 2])


@pytest.mark.exhaustive
@pytest.mark.parametrize("measure", ["product", "diagonal"])
@pytest.mark.parametrize(
    ("link", "noise", "density"),
    [
        (folded, p.Normal(), stats.norm.pdf),
        (folded, p.StudentT(3), stats.t(3).pdf),
        (lambda y: MIXING @ y, p.Uniform(1, -2, 2), stats.uniform(-2, 4).pdf),
        (lambda y: MIXING @ y + 0.4 * (y[0] > 0.375), p.Normal(), stats.norm.pdf),
        (lambda y: MIXING @ y + 0.4 * (y[0] / SPREADS[0] > y[1] / SPREADS[1]), p.Normal(), stats.norm.pdf),
    ],
    ids=["modes", "heavy tails", "edges", "a jump along an axis", "a jump along the grids' diagonal"],
)
def test_several_modes_and_jumps_match_a_fine_grid(link, noise, density, measure):
    model = Latent(STATE, link, 0.6, noise)
    value, doubt, at, allowed = simulated(model, s.KendallTau(), measure, 200)
    assert abs(value - hidden_pairs.kendall(model, density, *at)).mean() < allowed
    assert doubt <= 1


@pytest.mark.exhaustive
def test_a_risk_has_the_gradient_that_the_closed_form_gives_it():
    def risk(scale, link):
        model, weights = Latent(STATE, link, scale), cu.weights.Kernel(1)
        return cu.risk(
            jax.random.key(0), model, s.KendallTau(), weights, n=100, replicates=2, points=4, measure="product"
        ).mean

    got, expected = (jax.grad(risk)(0.5, link) for link in (lambda y: MIXING @ y, MIXING))
    np.testing.assert_allclose(got, expected, rtol=1e-2)
