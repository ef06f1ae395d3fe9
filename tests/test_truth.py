"""`truth` against formulas, against fine grids in float64, and against simulation from the conditional law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from boxes import box_moments
from catalogue import STATISTICS, tiered
from hidden_pairs import EITHER_GUISE, disguised
from scipy import integrate, stats

import jaxcondu as cu
from jaxcondu import laws
from jaxcondu import processes as p
from jaxcondu import statistics as s
from jaxcondu.models import Autoregression, Copula, Custom, HiddenMarkov, Latent, Regression

pytestmark = pytest.mark.usefixtures("quick_compiler")

POINTS = np.array([0.3, -0.8, 1.2, 0.1])
NAMES = [name for name in STATISTICS if name != "auc"]


def mean(x):
    return jnp.array([jnp.sin(x), x / 2])


def scale(x):
    return jnp.array([0.5 + 0.25 * jnp.cos(x), 0.75])


def regression(statistic, noise=None):
    column = slice(None) if statistic.width == 2 else 0
    return Regression(p.Normal(), lambda x: mean(x)[column], lambda x: scale(x)[column], noise), column


def together(*statistics):
    """Several statistics in one compilation."""
    return s.Combined(lambda *values: jnp.stack(values), *statistics)


SCALAR = together(s.Mean(), s.Variance(), s.CentralMoment(2), s.Greater(), s.GiniMeanDifference(), s.Maximum(3))
PAIRED = together(s.Covariance(), s.KendallTau(), s.SpearmanRho())


def scalar_reference(t, masses):
    """SCALAR, for three laws given by their mass in fine cells around t."""
    a, b, c = masses = [mass / mass.sum() for mass in masses]
    below = [np.cumsum(mass) - mass / 2 for mass in masses]
    centre = t - a @ t
    return [
        a @ t,
        (a @ centre**2 + b @ centre**2) / 2,
        a @ centre**2 + (b @ centre) * (c @ centre),
        a @ below[1],
        t @ (a * (2 * below[1] - 1) + b * (2 * below[0] - 1)),
        t @ np.diff(np.prod([np.cumsum(mass) for mass in masses], 0), prepend=0),
    ]


def paired_reference(u, v, masses):
    """PAIRED, likewise."""

    def signed(mass, axis):
        return 2 * np.cumsum(mass, axis) - mass - mass.sum(axis, keepdims=True)

    a, b, c = (mass / mass.sum() for mass in masses)
    du, dv = u - a.sum(1) @ u, v - a.sum(0) @ v
    rho = 3 * signed(b.sum(1), 0) @ a @ signed(c.sum(0), 0)
    return [du @ (a + b) @ dv / 2, (a * signed(signed(b, 0), 1)).sum(), rho]


SIMULATED = [(name, draw) for draw in ("normal", "uniform") for name in NAMES]


@pytest.mark.parametrize(("name", "draw"), tiered(SIMULATED, SIMULATED[: len(NAMES) : 2] + SIMULATED[26::6]))
@pytest.mark.every(2)
def test_regression_against_simulation(name, draw, rng):
    statistic, count = STATISTICS[name], 500_000
    model, column = regression(statistic, p.AR1(0.6, 0.8) if draw == "normal" else p.Uniform())
    points = POINTS[: statistic.order]
    y = [(mean(x) + scale(x) * getattr(rng, draw)(size=(count, 2)))[:, column] for x in points]
    values = np.asarray(jax.vmap(statistic.h)(*y), float)
    expected, _ = statistic.finish((jnp.asarray(values.mean(0)), jnp.array(True)))
    error = values.std(0).max() / np.sqrt(count) / (values.mean(0)[1:].min() if values.ndim > 1 else 1)
    assert cu.truth(statistic, model, cu.tuples(*points)) == pytest.approx(float(expected), abs=4 * error + 1e-6)


@pytest.mark.exhaustive
def test_formulas_on_the_diagonal():
    mu, sigma = np.sin(POINTS), 0.5 + 0.25 * np.cos(POINTS)
    statistics, expected = zip(
        (s.Variance(), sigma**2),
        (s.CentralMoment(3), 0 * sigma),
        (s.CentralMoment(4), 3 * sigma**4),
        (s.Greater(), 0 * sigma + 0.5),
        (s.GiniMeanDifference(), 2 * sigma / np.sqrt(np.pi)),
        (s.Maximum(2), mu + sigma / np.sqrt(np.pi)),
        (s.Maximum(3), mu + 1.5 * sigma / np.sqrt(np.pi)),
        (s.Custom(lambda a, b: (a - b) ** 4, 2), 12 * sigma**4),
        (s.Custom(lambda a, b, c: a * b * c**2, 3), mu**2 * (mu**2 + sigma**2)),
    )
    np.testing.assert_allclose(
        cu.truth(together(*statistics), regression(s.Mean())[0], POINTS).T, expected, atol=1e-5
    )


NOISES = {
    "normal": (p.Normal(), stats.norm()),
    "student": (p.StudentT(4), stats.t(4)),
    "laplace": (p.Laplace(), stats.laplace()),
    "uniform": (p.Uniform(1, -1, 1), stats.uniform(-1, 2)),
    "lognormal": (p.Transformed(p.AR1(0.6, 0.4), jnp.exp), stats.lognorm(0.5)),
}
TRIPLES = np.array([[0.3, -0.8, 1.2], [-2.5, 0.1, 0.1], [0.5, 0.5, 0.5], [1, -3, 0]])


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.exhaustive
def test_regression_with_any_noise_and_scales_far_apart(name):
    noise, law = NOISES[name]
    edges = np.sinh(np.linspace(-11, 11, 400_001))
    masses = [[np.diff(law.cdf((edges - np.sin(x)) / np.exp(x))) for x in points] for points in TRIPLES]
    expected = [scalar_reference((edges[1:] + edges[:-1]) / 2, each) for each in masses]
    got = cu.truth(SCALAR, Regression(p.Normal(), jnp.sin, jnp.exp, noise), cu.tuples(*TRIPLES.T))
    np.testing.assert_allclose(got, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("name", list(NOISES)[:4])
@pytest.mark.exhaustive
def test_a_scalar_state_behind_a_link_that_folds(name):
    noise, law = NOISES[name]
    t = np.linspace(-14, 14, 2_000_001)
    prior, signal = stats.norm.pdf(t, 0, 1 / 0.6), t / 2 + np.sin(2 * t)
    expected = [scalar_reference(t, [prior * law.pdf((x - signal) / 0.4) for x in points]) for points in TRIPLES]
    model = Latent(p.AR1(0.8), folded, 0.4, noise)
    np.testing.assert_allclose(cu.truth(SCALAR, model, cu.tuples(*TRIPLES.T)), expected, atol=1e-4)


def test_uniform_noise_whose_edge_falls_where_the_response_is_zero():
    x, model = np.linspace(-8, 8, 4001), Latent(p.AR1(0.8), lambda y: 1.3 * y, 1, p.Uniform(1, -2, 2))
    expected = stats.truncnorm.mean((x - 2) * 0.6 / 1.3, (x + 2) * 0.6 / 1.3, scale=1 / 0.6)
    np.testing.assert_allclose(cu.truth(s.Mean(), model, x), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["uniform", "normal"])
@pytest.mark.exhaustive
def test_a_link_that_rounds_the_state(name):
    (noise, law), x, levels = NOISES[name], np.arange(-12, 13) / 3, np.arange(-9, 10)
    cells = np.append(levels - 0.5, 9.5) * 0.6
    likelihoods = law.pdf((x[:, None] - levels) / 0.75)
    expected = likelihoods @ -np.diff(stats.norm.pdf(cells)) / (likelihoods @ np.diff(stats.norm.cdf(cells))) / 0.6
    np.testing.assert_allclose(
        cu.truth(s.Mean(), Latent(p.AR1(0.8), jnp.round, 0.75, noise), x), expected, atol=1e-4
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(("dimension", "half"), [(2, 2), (2, 0.5), (3, 2)])
@EITHER_GUISE
def test_a_vector_state_under_uniform_noise(dimension, half, guise):
    link = guise(lambda y: 2 * jnp.sinh(y / 2))
    model = Latent(p.VARMA(0.4 * np.eye(dimension) + 0.1), link, half, p.Uniform(1, -1, 1))
    x = model.sample(jax.random.key(0), 8)[0]
    means, covariances = box_moments(model, x, lambda x: 2 * np.arcsinh(x / 2))
    np.testing.assert_allclose(cu.truth(s.Mean(), model, x), means, atol=1e-4)
    if dimension == 2:
        np.testing.assert_allclose(cu.truth(s.Covariance(), model, x), covariances[:, 0, 1], atol=1e-5)


def folded(y):
    return y / 2 + jnp.sin(2 * y)


def tilted(y):
    return y + jnp.tanh(y)


def with_independent_columns(dimension, link, name, scale, points, guise=disguised):
    """The model, some of its covariates, and the posterior means, each of which is an integral over a line."""
    (noise, law), t = NOISES[name], np.linspace(-10, 10, 400_001)
    model = Latent(p.VARMA(0.6 * np.eye(dimension)), guise(link), scale, noise)
    x, prior, signal = model.sample(jax.random.key(0), points)[0], stats.norm.pdf(t, 0, 1.25), np.asarray(link(t))
    means = [np.average(t, weights=prior * law.pdf((each - signal) / scale)) for each in np.ravel(x)]
    return model, x, np.reshape(means, x.shape)


NARROW = [(2, "laplace", 0.05), (2, "uniform", 0.1), (3, "normal", 0.3), (4, "laplace", 0.3), (5, "normal", 1)]


@pytest.mark.parametrize(("dimension", "name", "scale"), NARROW)
@pytest.mark.exhaustive
@EITHER_GUISE
def test_a_posterior_that_fills_little_of_its_priors_space(dimension, name, scale, guise):
    model, x, means = with_independent_columns(dimension, tilted, name, scale, 4, guise)
    np.testing.assert_allclose(cu.truth(s.Mean(), model, x), means, atol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["normal", "uniform"])
def test_a_users_function_of_two_narrow_posteriors(name):
    model, x, means = with_independent_columns(2, tilted, name, 0.15, 24)
    got = cu.truth(s.Custom(lambda a, b: a[0] * b[1], 2), model, x)
    np.testing.assert_allclose(got, means.prod(1), atol=1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("dimension", "link", "name", "scale"),
    [
        (2, lambda y: (y - 1.5) ** 2, "uniform", 0.03),
        (3, lambda y: (y - 1.5) ** 2, "normal", 0.1),
        (4, folded, "uniform", 1),
        (4, folded, "normal", 0.3),
    ],
)
@EITHER_GUISE
def test_a_posterior_with_many_narrow_modes_is_right_or_refused(dimension, link, name, scale, guise):
    model, x, means = with_independent_columns(dimension, link, name, scale, 12, guise)
    for point, expected in zip(x, means):
        try:
            np.testing.assert_allclose(cu.truth(s.Mean(), model, point[None])[0], expected, atol=1e-4)
        except ValueError as error:
            assert "stated accuracy" in str(error)


STATE = p.VARMA([[0.5, 0.3], [-0.2, 0.4]], [[0.3, 0], [0, 0]], [[1, 0.7], [0.7, 1]])


@pytest.mark.exhaustive
def test_a_vector_state_behind_a_nonlinear_link():
    t, points = np.linspace(-9, 9, 1501), np.array([[0.3, -0.2], [1, 0.5], [-0.4, 1.1]])
    y = np.stack(np.meshgrid(t, t, indexing="ij"), -1)
    prior = stats.multivariate_normal(cov=np.asarray(STATE.autocovariance(0)[0], float)).pdf(y)
    signal = np.stack([np.tanh(y[..., 0]), y[..., 1] + np.sin(y[..., 0])], -1)
    expected = paired_reference(t, t, [prior * stats.norm.pdf(x, signal, 0.4).prod(-1) for x in points])
    model = Latent(STATE, lambda y: jnp.array([jnp.tanh(y[0]), y[1] + jnp.sin(y[0])]), 0.4)
    np.testing.assert_allclose(cu.truth(PAIRED, model, cu.tuples(*points)), expected, atol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NAMES)
def test_the_closed_form_of_a_linear_link_matches_quadrature(name):
    statistic = STATISTICS[name]
    state, link = (STATE, np.array([[1, 0.5], [0, 1]])) if statistic.width == 2 else (p.AR1(0.8), np.eye(1))
    at = cu.tuples(*(np.outer([x, -2 * x], [1, 0.5][: len(link)]) for x in POINTS[: statistic.order]))
    expected = cu.truth(statistic, Latent(state, link), at)
    got = cu.truth(statistic, Latent(state, lambda y: link @ y.reshape(-1)), at)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-2 if "custom4" in name else 1e-4)


def test_a_linear_link_has_kalmans_posterior():
    gain = 4 / (4 + 0.25)
    got = cu.truth(together(s.Mean(), s.Variance()), Latent(p.AR1(0.6, 0.8), 2, 0.5), POINTS)
    np.testing.assert_allclose(got.T, [gain * POINTS / 2, np.full(4, 1 - gain)], atol=1e-6)


@pytest.mark.parametrize("noise", ["normal", "laplace"])
def test_pairs_in_a_regression(noise):
    """Normal noise is mixed by a matrix, and the other has independent columns."""
    t, mixing = np.linspace(-14, 14, 2801), np.array([[1, 0], [0.8, 0.5]])
    if noise == "normal":
        model, y = Regression(p.Normal(), mean, mixing), np.stack(np.meshgrid(t, t, indexing="ij"), -1)
        masses = [stats.multivariate_normal(mean(x), mixing @ mixing.T).pdf(y) for x in POINTS[:3]]
    else:
        model = Regression(p.Normal(), mean, scale, p.Laplace())
        masses = [np.outer(*stats.laplace.pdf(t[:, None], mean(x), scale(x)).T) for x in POINTS[:3]]
    got = cu.truth(PAIRED, model, cu.tuples(*POINTS[:3]))
    np.testing.assert_allclose(got, paired_reference(t, t, masses), atol=1e-4)


def test_a_copula_has_the_tau_that_it_is_given():
    tau = np.array([-1, -0.9, 0, 0.3, 0.99, 1])
    statistic = together(s.KendallTau(), s.SpearmanRho(), s.Correlation())
    rho = np.sin(np.pi * tau / 2)
    got = cu.truth(statistic, Copula(p.Uniform(), lambda x: x, p.AR1(0.7)), tau)
    np.testing.assert_allclose(got.T, [tau, 6 / np.pi * np.arcsin(rho / 2), rho], atol=1e-4)


def test_finite_states_are_summed_exactly():
    transition, emission = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]], np.array([[0.9, 0.1], [0.5, 0.5], [0, 1]])
    got = cu.truth(SCALAR, HiddenMarkov(transition, emission), cu.tuples(0, 1, 1))
    np.testing.assert_allclose(got, scalar_reference(np.arange(3.0), emission.T[[0, 1, 1]]), atol=1e-6)
    values = np.array([-1, 0.5, 2])
    got = cu.truth(SCALAR, Latent(p.MarkovChain(transition, values), jnp.square), cu.tuples(*POINTS[:3]))
    expected = scalar_reference(values, [stats.norm.pdf(x, values**2) for x in POINTS[:3]])
    np.testing.assert_allclose(got, expected, atol=1e-6)


def test_own_laws_and_own_truths():
    def law(x):
        """Scores 0, 1 and 2. The middle one has label 1 with probability x."""
        return laws.Finite([[0, 0], [1, 0], [1, 1], [2, 1]], jnp.array([1, 1 - x, x, 1]))

    def sample(key, n):
        return jnp.zeros(n), jnp.zeros((n, 2))

    assert cu.truth(s.AUC(), Custom(sample, law), 0.5) == pytest.approx(1 - 0.5 / 9)
    own = Custom(sample, truth=lambda statistic, a, b: statistic.order * a - b)
    np.testing.assert_array_equal(cu.truth(s.Covariance(), own, cu.grid([1, 2], [0, 5])), [[2, -3], [4, -1]])


@pytest.mark.parametrize(
    ("name", "error"), [("gini", 1e-4), ("maximum3", 1e-4), ("greater", 5e-3), ("tau-a", 5e-3)]
)
def test_quadrature_of_kinks_and_jumps(name, error):
    """The errors are those that the docs state."""
    statistic = STATISTICS[name]
    model, _ = regression(statistic)
    both = cu.truth(
        together(s.Custom(statistic.h, statistic.order), statistic), model, cu.grid(*[POINTS] * statistic.order)
    )
    np.testing.assert_allclose(both[..., 0], both[..., 1], atol=error)


@pytest.mark.exhaustive
def test_quadrature_in_many_dimensions():
    model = Regression(p.Normal(), lambda x: jnp.full(10, x))
    squared_distance = s.Custom(lambda a, b: ((a - b) ** 2).sum(), 2)
    assert cu.truth(squared_distance, model, cu.tuples(0, 1)) == pytest.approx(30, rel=5e-3)


@pytest.mark.parametrize("noise", [p.Normal(), p.Laplace()])
def test_without_noise_the_truth_is_h(noise):
    model, at = Regression(p.Normal(), jnp.sin, 0, noise), cu.tuples([0.5, 0.5, 1], [0.5, 1, 0.5], 0)
    got = cu.truth(together(s.Greater(), s.Maximum(3)), model, at)
    np.testing.assert_allclose(got.T, [[0.5, 0, 1], np.sin([0.5, 1, 1])], atol=1e-6)


def test_a_large_mean_costs_no_digits():
    model = Autoregression(lambda x: 1e5 + x, 0.01, p.Laplace())
    got = cu.truth(together(s.CentralMoment(4), s.GiniMeanDifference()), model, 3.0)
    np.testing.assert_allclose(got, [24e-8, 0.015], rtol=1e-4)


def test_heavy_tails_and_known_moments():
    assert cu.truth(s.CentralMoment(4), Regression(p.Normal(), 0, 1, p.StudentT(5)), 0) == pytest.approx(
        25, rel=1e-4
    )
    assert cu.truth(s.Variance(), Regression(p.Normal(), 0, 2, p.GARCH(1, 0.25, 0.25)), 0) == pytest.approx(8)


def test_a_nonlinear_link_on_a_uniform_state():
    def moment(power, x):
        return integrate.quad(lambda y: y**power * stats.norm.pdf(x, np.sin(6 * y), 0.2), 0, 1, limit=200)[0]

    expected = [moment(2, x) / moment(0, x) - (moment(1, x) / moment(0, x)) ** 2 for x in POINTS]
    model = Latent(p.Uniform(), lambda y: jnp.sin(6 * y), 0.2)
    np.testing.assert_allclose(cu.truth(s.Variance(), model, POINTS), expected, rtol=1e-4)


def test_a_narrow_posterior_is_refined_and_then_refused():
    assert cu.truth(s.Variance(), Latent(p.Normal(), lambda y: y, 2e-3), 1.0) == pytest.approx(4e-6, rel=1e-3)
    model = Latent(p.Normal(), lambda y: y, 1e-5)
    with pytest.raises(ValueError, match="larger `nodes`"):
        cu.truth(s.Mean(), model, 1.0)
    assert cu.truth(s.Mean(), model, 1.0, nodes=4_000_000) == pytest.approx(1, abs=1e-5)


def noisy(noise):
    return Regression(p.Normal(), jnp.sin, 1, noise)


URNS = HiddenMarkov([[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]])
REFUSED = [
    ("labels 0 or 1", s.AUC(), Regression(p.Normal(), mean), 0),
    ("only the mean and covariance", s.Greater(), noisy(p.GARCH(1, 0.1, 0.1)), 0),
    ("only the mean and covariance", s.Mean(), Latent(p.AR1(0.5, 1, p.Laplace()), jnp.sin), 0),
    ("stationary law of a Markov is not known", s.Mean(), noisy(p.Markov(lambda key, x: x)), 0),
    ("no mean", s.Variance(), noisy(p.StudentT(2)), 0),
    ("tails", s.CentralMoment(4), noisy(p.StudentT(4)), 0),
    ("tails", s.GiniMeanDifference(), noisy(p.StudentT(1)), 0),
    ("not strictly monotone", s.Greater(), noisy(p.Transformed(p.Normal(), jnp.square)), 0),
    ("nodes=65521", s.KendallTau(), Regression(p.Normal(), mean, [[1, 0], [1, 1]], p.Laplace()), 0),
    ("cannot give that covariate", s.Mean(), URNS, 2),
    ("whole numbers", s.Mean(), URNS, 0.5),
    ("lies far out", s.Mean(), Latent(p.Normal(), lambda y: y), 40),
    ("give this Custom model", s.Mean(), Custom(lambda key, n: (jnp.zeros(n),) * 2), 0),
]


@pytest.mark.parametrize(("message", "statistic", "model", "at"), REFUSED, ids=[case[0] for case in REFUSED])
def test_a_truth_that_cannot_be_had_is_an_error(message, statistic, model, at):
    with pytest.raises(ValueError, match=message):
        cu.truth(statistic, model, at)


def test_the_outermost_nodes_of_a_lattice_are_finite():
    model = Regression(p.Normal(), mean, 1, p.Laplace())
    value = cu.truth(s.Custom(lambda a, b: abs(a[0] - b[1]), 2), model, at=0)
    np.testing.assert_allclose(value, 1.5, rtol=1e-3)


@pytest.mark.parametrize(("statistic", "at"), [(s.Custom(lambda y: y, 1), 1.0), (s.Mean(), 0.8)])
def test_the_gradient_of_a_truth_sees_the_edges_of_uniform_noise(statistic, at):
    def truth(scale):
        return cu.truth(statistic, Latent(p.AR1(0.6), 1.0, scale, p.Uniform(1, -1, 1)), at=at)

    def exact(scale, deviation=1.25):
        return stats.truncnorm.mean((at - scale) / deviation, (at + scale) / deviation, scale=deviation)

    slope = jax.grad(truth)(0.8)
    np.testing.assert_allclose(slope, (exact(0.8001) - exact(0.7999)) / 2e-4, rtol=1e-3)
