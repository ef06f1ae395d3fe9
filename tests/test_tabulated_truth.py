"""The truth that a long simulation interpolates, against quadrature at the same test points."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import slow

import jaxcondu as cu
from jaxcondu import processes as p
from jaxcondu import statistics as s
from jaxcondu._simulation import as_design, draw_points, truth_for
from jaxcondu.models import Latent, Regression

KEY, BUDGET = jax.random.key(3), cu.Budget()
PLANE = Latent(p.VARMA([[0.5, 0.3], [-0.2, 0.4]]), lambda y: y + jnp.tanh(y))
SQUARE = s.Custom(jnp.square, 1)


def compare(model, statistic, measure, points):
    """The error at each test point, and the allowed one."""
    design = as_design(2048, statistic.order, measure, points, None, None)

    @jax.jit
    def both():
        truth, at = truth_for(statistic, model, design, 10**6, BUDGET), draw_points(KEY, model, design, 0)
        # An emptied table leaves every point to the quadrature.
        return jax.lax.map(
            lambda tables: dataclasses.replace(truth, tables=tables).at(at, BUDGET).value, stacked(truth)
        )

    def stacked(truth):
        return jax.tree.map(lambda *pair: jnp.stack(pair), truth.tables, truth.exact().tables)

    quick, exact = np.asarray(both())
    return abs(quick - exact).reshape(points, -1).max(1), design.accuracy.tolerance * exact.std()


@pytest.mark.parametrize(
    ("model", "statistic", "measure"),
    [
        (Latent(p.AR1(0.8), jnp.sinh, 1, p.Laplace()), s.Greater(), "joint"),
        slow(Latent(p.AR1(0.8), jnp.tanh, 1, p.Uniform(1, -1, 1)), s.Variance(), "diagonal"),
        slow(Latent(p.AR1(0.8), jnp.sinh, 0.5), s.CentralMoment(3), "product"),
        slow(Latent(p.AR1(0.8), jnp.sinh), s.Maximum(3), "product"),
        slow(PLANE, s.Mean(), "diagonal"),
        slow(PLANE, s.KendallTau(), "diagonal"),
        slow(PLANE, s.Correlation(), "joint"),
        slow(Regression(p.StudentT(4), jnp.arctan, 0.5, p.StudentT(5)), s.Greater(), "product"),
    ],
)
def test_most_points_are_interpolated_within_the_allowed_error(model, statistic, measure):
    errors, allowed = compare(model, statistic, measure, 1000)
    assert errors.mean() < allowed
    assert errors.max() < 8 * allowed
    # An integrated point would agree to the last bit.
    assert (errors > 0).mean() > 0.6


@pytest.mark.parametrize(
    "mean", [lambda x: x + (abs(x - 0.3004) < 3e-4), slow(jnp.round), slow(lambda x: jnp.sin(1000 * x))]
)
def test_jumps_and_features_between_the_knots_are_not_smoothed_over(mean):
    errors, allowed = compare(Regression(p.Uniform(), mean), SQUARE, None, 20_000)
    assert errors.max() < 8 * allowed


@pytest.mark.parametrize(
    ("model", "statistic"),
    [
        (Regression(p.Normal(), np.zeros(9)), s.Mean()),
        (Latent(p.MarkovChain(np.full((50, 50), 0.02)), jnp.sin), s.CentralMoment(3)),
    ],
)
def test_an_exact_truth_is_never_interpolated(model, statistic):
    design = as_design(100, statistic.order, "product", 256, None, None)
    assert jax.eval_shape(lambda: truth_for(statistic, model, design, 10**6, BUDGET).tables) == {0: None}


@pytest.mark.exhaustive
def test_a_long_simulation_agrees_with_a_short_one_and_with_a_study():
    model, weights = Latent(p.AR1(0.8), jnp.sinh, 1, p.Laplace()), cu.weights.Kernel(1)
    study = cu.Study(
        models={"m": model}, statistics={"s": s.Mean()}, weights={"w": weights}, sizes=[50], replicates=900
    )
    short, long = (
        cu.risk(study.key("m", 50), model, s.Mean(), weights, n=50, replicates=r).losses for r in (9, 900)
    )
    np.testing.assert_allclose(long[:9], short, rtol=5e-3)
    assert (long[:9] != short).any()
    np.testing.assert_allclose(study.run(progress=False).losses["loss"], long, rtol=1e-4)


@pytest.mark.exhaustive
def test_gradients_in_the_model_pass_by_knots_that_it_cannot_give():
    def risk(scale, replicates):
        return jax.vmap(one, (0, None, None))(jax.random.split(KEY), scale, replicates).sum()

    def one(key, scale, replicates):
        model = Latent(p.AR1(0.8), jnp.tanh, scale, p.Uniform(1, -1, 1))
        return cu.risk(key, model, s.Mean(), cu.weights.Kernel(1), n=20, replicates=replicates).losses[:5].sum()

    np.testing.assert_allclose(jax.grad(risk)(1.0, 900), jax.grad(risk)(1.0, 5), rtol=1e-3)
