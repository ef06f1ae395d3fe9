"""The shortcuts that a long simulation takes to its truth, against quadrature at the same test points."""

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
from jaxcondu._truth.ladder import Shortcuts
from jaxcondu.models import Latent, Regression

KEY, BUDGET = jax.random.key(3), cu.Budget()
PLANE = Latent(p.VARMA([[0.5, 0.3], [-0.2, 0.4]], covariance=[[1, 0.5], [0.5, 1]]), lambda y: y + jnp.tanh(y))
SQUARE = s.Custom(jnp.square, 1)


def compare(model, statistic, measure, points):
    """The error at each test point, and the allowed one."""
    design = as_design(2048, statistic.order, measure, points, None, None)

    @jax.jit
    def both():
        truth, at = truth_for(statistic, model, design, 10**6, BUDGET), draw_points(KEY, model, design, 0)
        leniency, table = truth.shortcuts[0]
        # A table that vouches for no point leaves them all to the quadrature.
        tables = jax.tree.map(lambda *pair: jnp.stack(pair), table, table._replace(doubts=table.doubts * jnp.nan))

        def read(table):
            strict = None if leniency is None else jnp.ones(())
            return dataclasses.replace(truth, shortcuts={0: Shortcuts(strict, table)}).at(at, BUDGET).value

        return jax.lax.map(read, tables)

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
    assert jax.eval_shape(lambda: truth_for(statistic, model, design, 10**6, BUDGET).shortcuts) == {}


STATE, BOXED = p.AR1(0.8), p.Uniform(1, -2, 2)


@pytest.mark.parametrize(
    ("model", "statistic", "least"),
    [
        (Latent(STATE, jnp.sinh, 1, p.Laplace()), s.Greater(), 8),
        slow(Latent(STATE, jnp.sinh, 1, BOXED), s.Variance(), 1),
        slow(Latent(STATE, jnp.sinh, 0.03), s.Mean(), 1),
        *(slow(Latent(STATE, lambda y, at=at: 3.0 * (y > at)), s.Mean(), 1) for at in (0.3, 1, 1.25)),
        slow(PLANE, s.KendallTau(), 64),
        slow(Latent(PLANE.state, PLANE.link, 1, p.Laplace()), s.SpearmanRho(), 4),
    ],
)
def test_a_pilot_lets_smaller_rules_serve_within_the_allowed_error(model, statistic, least):
    design = as_design(2048, statistic.order, "product", 48, None, None)
    at = draw_points(KEY, model, design, 0)

    @jax.jit
    def quick():
        truth = truth_for(statistic, model, design, 10**6, BUDGET)
        leniency = truth.shortcuts[0].leniency
        return dataclasses.replace(truth, shortcuts={0: Shortcuts(leniency)}).at(at, BUDGET).value, leniency

    value, leniency = quick()
    exact = cu.truth(statistic, model, cu.tuples(*at), nodes=400_000)
    assert abs(value - exact).mean() < 2 * design.accuracy.tolerance * exact.std()
    assert leniency >= least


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
def test_a_study_that_grows_long_resumes(tmp_path):
    def run(replicates, link=jnp.sinh):
        parts = {"statistics": {"s": s.Greater()}, "weights": {"w": cu.weights.Kernel(1)}, "measure": "product"}
        study = cu.Study(models={"m": Latent(STATE, link, 1, BOXED)}, sizes=[50], replicates=replicates, **parts)
        return study.run(tmp_path, progress=False).losses["loss"].to_numpy()

    short, long = run(5), run(900)
    np.testing.assert_array_equal(long[:5], short)
    with pytest.raises(ValueError, match="has changed"):
        run(900, lambda y: 1.01 * jnp.sinh(y))


@pytest.mark.exhaustive
def test_gradients_in_the_model_pass_by_knots_that_it_cannot_give():
    def risk(scale, replicates):
        return jax.vmap(one, (0, None, None))(jax.random.split(KEY), scale, replicates).sum()

    def one(key, scale, replicates):
        model = Latent(p.AR1(0.8), jnp.tanh, scale, p.Uniform(1, -1, 1))
        return cu.risk(key, model, s.Mean(), cu.weights.Kernel(1), n=20, replicates=replicates).losses[:5].sum()

    np.testing.assert_allclose(jax.grad(risk)(1.0, 900), jax.grad(risk)(1.0, 5), rtol=1e-3)
