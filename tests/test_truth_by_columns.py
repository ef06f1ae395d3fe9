"""The truth of a hidden vector whose columns are observed separately."""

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
from jaxcondu.models import Custom, Latent
from jaxcondu.models._dependence import is_columnwise

KEY = jax.random.key(0)


def state(correlation, dimension=2):
    spreads = np.linspace(0.7, 1.3, dimension)
    covariance = (correlation + (1 - correlation) * np.eye(dimension)) * np.outer(spreads, spreads)
    return p.VARMA(0.5 * np.eye(dimension), covariance=covariance)


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        (lambda y: jnp.where(y > 0, jnp.round(y), jax.nn.softplus(y)) * np.array([1, 2]), True),
        (lambda y: jnp.array([jax.scipy.special.i0(y[0]), y[1] ** 3]), True),
        (lambda y: jnp.stack([jnp.sin(each) for each in y]), True),
        (lambda y: jnp.array([y[1], y[0]]), False),
        (lambda y: y[::-1], False),
        (lambda y: y + 1e-9 * y[0], False),
        (lambda y: np.eye(2) @ y, False),
        (lambda y: jnp.where(y[0] > 9, 0, y), False),
        (lambda y: y.at[0].set(y[1]), False),
        (jnp.cumsum, False),
        (jax.nn.softmax, False),
        (lambda y: y[:1], False),
    ],
)
def test_a_link_is_columnwise_only_if_no_step_can_mix_its_columns(link, expected):
    assert is_columnwise(link, (2,)) == expected


@pytest.mark.parametrize(
    ("statistic", "correlation"),
    [
        (s.KendallTau(), 0.8),
        *(slow(s.KendallTau("b"), -0.95), slow(s.SpearmanRho(), 0.9), slow(s.SpearmanRho(), -0.4)),
        *(slow(s.Correlation(), 0.5), slow(s.Covariance(), -0.9)),
    ],
)
@pytest.mark.usefixtures("quick_compiler")
def test_wide_and_narrow_posteriors_match_the_closed_form(statistic, correlation):
    """A link that is a function hides the closed form. The points are near enough for their laws to overlap."""
    for scale in [1, 0.1, 0.03] if isinstance(statistic, s.Correlation | s.Covariance) else [1, 0.1, 0.01]:
        model = Latent(state(correlation), jnp.positive, scale)
        x, nudges = model.sample(KEY, 8)[0], np.random.default_rng(0).normal(size=(statistic.order, 8, 2))
        at = cu.tuples(*(x + scale * nudges))
        expected = cu.truth(statistic, Latent(model.state, 1, scale), at)
        np.testing.assert_allclose(cu.truth(statistic, model, at), expected, atol=1e-4 * abs(expected).max())


@pytest.mark.exhaustive
def test_a_narrow_posterior_in_three_dimensions_matches_the_closed_form(precision):
    model = Latent(state(0.3, 3), jnp.positive, 0.01)
    x = model.sample(KEY, 8)[0]
    expected = cu.truth(s.Mean(), Latent(model.state, 1, 0.01), x)
    np.testing.assert_allclose(cu.truth(s.Mean(), model, x), expected, atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("link", "scale"), [(jnp.round, 0.3), (jnp.square, 0.5)])
def test_jumps_and_several_modes_match_a_fine_grid(link, scale):
    model = Latent(state(0.5), link, scale)
    x = model.sample(KEY, 12)[0]
    tau = hidden_pairs.kendall(model, stats.norm.pdf, x[:6], x[6:])
    np.testing.assert_allclose(cu.truth(s.KendallTau(), model, cu.tuples(x[:6], x[6:])), tau, atol=1e-4)
    np.testing.assert_allclose(
        cu.truth(s.Mean(), model, x), hidden_pairs.means(model, stats.norm.pdf, x), atol=1e-4
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("statistic", "correlation"), [(s.Covariance(), 0.5), (s.KendallTau(), 0.5), (s.Mean(), 1)]
)
def test_gradients_match_those_of_the_closed_form(statistic, correlation):
    def truth(link, coefficient, scale, x):
        hidden = p.VARMA(coefficient * jnp.eye(2), covariance=correlation + (1 - correlation) * np.eye(2))
        return cu.truth(statistic, Latent(hidden, link, scale), cu.tuples(*x[: statistic.order, None])).sum()

    arguments = 0.5, 0.6, jnp.array([[0.3, -0.2], [0.8, 0.4]])
    got, expected = (jax.grad(truth, (1, 2, 3))(link, *arguments) for link in (jnp.positive, 1))
    for each in zip(got, expected):
        np.testing.assert_allclose(*each, atol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("statistic", [s.KendallTau(), s.Covariance()])
@pytest.mark.parametrize("shift", [None, 1])
def test_a_users_model_may_transform_the_posterior(statistic, shift):
    """One column is reversed, and the values may move with the point."""

    def model(link, transform):
        hidden = Latent(state(0.5), link)
        return Custom(hidden.draw, lambda x: transform(hidden.conditional(x), shift * x if shift else 0))

    signs, at = np.array([1, -1]), cu.tuples([[0.3, -0.2]], [[0.8, 0.4]])
    mapped = model(jnp.positive, lambda law, location: law.image(lambda y: location + signs * y))
    normal = model(1, lambda law, location: law.affine(location, signs))
    if shift and isinstance(statistic, s.KendallTau):
        with pytest.raises(ValueError, match="neither Gaussian"):
            cu.truth(statistic, mapped, at)
    else:
        np.testing.assert_allclose(cu.truth(statistic, mapped, at), cu.truth(statistic, normal, at), atol=1e-4)
