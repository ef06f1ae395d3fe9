"""Processes against their theory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.statespace.varmax import VARMAX
from statsmodels.tsa.vector_ar.var_model import var_acf

from jaxcondu import processes as p

pytestmark = pytest.mark.usefixtures("quick_compiler")

KEY = jax.random.key(0)
AR = np.array([[[0.5, 0.3], [-0.2, 0.4]], [[0.1, 0], [0.25, -0.3]]])
MA = np.array([[[0.4, -0.6], [0, 0.2]], [[0, 0.3], [0.5, 0]]])
COVARIANCE = np.array([[1, 0.6], [0.6, 2]])
TRANSITION = np.array([[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0.5, 0, 0.5]])
STATIONARY = np.array([20, 15, 9]) / 44


def paths(process, n, count=20_000):
    return np.asarray(jax.vmap(lambda key: process.sample(key, n))(jax.random.split(KEY, count)))


def assert_means(values, expected):
    """Of independent draws along the first axis."""
    assert (abs(values.mean(0) - expected) <= 4.5 * values.std(0) / np.sqrt(len(values)) + 1e-6).all()


def contract(key, x):
    return 0.8 * x + 0.6 * jax.random.normal(key)


MARGINS = {
    "uniform": (p.Uniform(1, -1, 3), stats.uniform(-1, 4)),
    "normal": (p.Normal(3), stats.norm()),
    "laplace": (p.Laplace(), stats.laplace()),
    "student": (p.StudentT(2.5, d=2), stats.t(2.5)),
    "ar1": (p.AR1(-0.95, 2), stats.norm(0, 2 / np.sqrt(1 - 0.95**2))),
    "arma": (p.VARMA([1.2, -0.4], [0.5]), stats.norm(0, np.sqrt(arma_acovf([1, -1.2, 0.4], [1, 0.5])[0]))),
    "markov": (p.Markov(contract, 30, burn_in=100), stats.norm()),
    "sticky": (p.Sticky(1.5), stats.uniform()),
    "margins": (p.UniformMargins(p.VARMA(AR, MA, COVARIANCE)), stats.uniform()),
    "transformed": (p.Transformed(p.AR1(0.6, 0.8), jnp.exp), stats.lognorm(1)),
    "sphere": (p.Sphere(3), stats.uniform(-1, 2)),
}


@pytest.mark.parametrize("name", MARGINS)
def test_the_first_and_last_values_have_the_stationary_law(name):
    process, law = MARGINS[name]
    values = paths(process, 70, 10_000)
    assert values.shape == (10_000, 70, *process.shape)
    for time in (0, -1):
        assert stats.kstest(values[:, time].reshape(10_000, -1)[:, -1], law.cdf).pvalue > 1e-4


@pytest.mark.parametrize("n", [1, 65, 5000])
def test_autoregression_follows_its_recursion(n):
    shocks = np.array(p.AR1(0).sample(KEY, n), float)
    for coefficient in (0.7, -0.999):
        path = np.array(p.AR1(coefficient, 3).sample(KEY, n), float)
        expected = signal.lfilter([1], [1, -np.float32(coefficient)], np.append(path[0], 3 * shocks[1:]))
        np.testing.assert_allclose(path, expected, atol=1e-4 * abs(expected).max())


def test_varma_follows_its_recursion():
    # A process of the same orders with no coefficients is its own innovations.
    e = np.array(p.VARMA(0 * AR, 0 * MA, COVARIANCE).sample(KEY, 3001), float)
    y = np.array(p.VARMA(AR, MA, COVARIANCE).sample(KEY, 3001), float)
    expected = e[2:] + y[1:-1] @ AR[0].T + y[:-2] @ AR[1].T + e[1:-1] @ MA[0].T + e[:-2] @ MA[1].T
    np.testing.assert_allclose(y[2:], expected, atol=2e-5)


def statsmodels_autocovariances(covariance, lags):
    model = VARMAX(
        np.zeros((20, 2)), order=(2, 2), trend="n", enforce_stationarity=False, enforce_invertibility=False
    )
    model.update(np.concatenate([np.hstack(AR).ravel(), np.hstack(MA).ravel(), [1, 0, 1]]))
    innovations = model["selection"] @ covariance @ model["selection"].T
    return var_acf(model["transition"][None], innovations, lags)[:, :2, :2]


@pytest.mark.filterwarnings("ignore:Estimation of VARMA")
@pytest.mark.parametrize(
    ("covariance", "innovations"), [(COVARIANCE, None), (np.ones((2, 2)), None), (COVARIANCE, p.Uniform())]
)
def test_varma_has_statsmodels_autocovariances_from_its_first_value(covariance, innovations):
    process, expected = p.VARMA(AR, MA, covariance, innovations), statsmodels_autocovariances(covariance, 3)
    np.testing.assert_allclose(process.autocovariance(3), expected, atol=2e-5)
    y = paths(process, 4)
    assert_means(y[:, :, :, None] * y[:, :1, None], expected)


def test_a_singular_covariance_can_give_a_singular_process():
    y = np.asarray(p.VARMA(0.9 * np.eye(2), [], [[1, 2], [2, 4]]).sample(KEY, 200))
    np.testing.assert_allclose(y[:, 1], 2 * y[:, 0], atol=1e-5)


def test_other_innovations_shape_the_first_value():
    # Uniform innovations have fourth cumulant −6/5, and cumulants add.
    values = paths(p.AR1(0.5, innovations=p.Uniform()), 1, 40_000)[:, 0]
    assert_means(values[:, None] ** [1, 2, 4], [0, 4 / 3, 3 * (4 / 3) ** 2 - 1.2 / (1 - 0.5**4)])


def test_garch_moments_from_the_first_value():
    omega, a, b = 0.3, 0.1, 0.6
    x = paths(p.GARCH(omega, a, b, burn_in=100), 2, 100_000)
    fourth = 3 * (1 - (a + b) ** 2) / (1 - (a + b) ** 2 - 2 * a * a)
    correlation = a * (1 - a * b - b * b) / (1 - 2 * a * b - b * b)
    products = np.column_stack([x[:, 0] ** 2, x[:, 0] ** 4, x.prod(1), x.prod(1) ** 2])
    assert_means(products, [1, fourth, 0, 1 + correlation * (fourth - 1)])


def test_a_chain_has_its_stationary_law_and_its_transitions():
    states = paths(p.MarkovChain(TRANSITION), 30)
    assert states.dtype.kind == "i"
    for time in (0, 28):
        pairs = np.eye(9)[3 * states[:, time] + states[:, time + 1]]
        assert_means(pairs, (STATIONARY[:, None] * TRANSITION).ravel())
    np.testing.assert_array_equal(paths(p.MarkovChain(TRANSITION, [5, 6, 8]), 30), np.array([5, 6, 8])[states])


@pytest.mark.parametrize(
    ("transition", "stationary", "mixes"),
    [
        ([[0, 1], [1, 0]], [0.5, 0.5], False),
        ([[0.5, 0.5], [0, 1]], [0, 1], True),
        ([[1 - 1e-6, 1e-6], [3e-6, 1 - 3e-6]], [0.75, 0.25], True),
    ],
)
def test_periodic_transient_and_slow_chains(transition, stationary, mixes):
    chain = p.MarkovChain(transition)
    np.testing.assert_allclose(chain.stationary(), stationary, atol=1e-5)
    assert chain.meets_mixing_condition(2) == mixes


def test_atoms():
    x = paths(p.Mixture([p.Normal(), p.Discrete([0.25, 0, 0.75], [7, 8, 9])], [0.6, 0.4]), 1)
    assert_means(np.column_stack([x == 7, x == 8, x == 9, x < 0]), [0.1, 0, 0.3, 0.3])


def test_a_sticky_chain_stays_put_with_a_polynomial_tail():
    # P(no jump in m steps) = ∫ (1 − u^(1/a))^m du, which for a = 2 is 2 / ((m + 1)(m + 2)).
    x, m = paths(p.Sticky(2), 31, 100_000), np.array([1, 5, 30])
    assert_means(x[:, m] == x[:, :1], 2 / ((m + 1) * (m + 2)))


def test_mixing_coefficients_of_a_chain():
    lags = [1, 2, 7, 15]
    expected = [STATIONARY @ abs(np.linalg.matrix_power(TRANSITION, m) - STATIONARY).sum(1) / 2 for m in lags]
    np.testing.assert_allclose(p.MarkovChain(TRANSITION).mixing(lags), expected, rtol=1e-4)


@pytest.mark.parametrize("coefficient", [0.7, -0.99])
def test_mixing_coefficients_of_an_autoregression(coefficient):
    def variation(rho):
        """On a grid, in the coordinates in which both laws have independent coordinates."""
        t = np.linspace(-9, 9, 3001)
        joint = np.outer(stats.norm.pdf(t, 0, np.sqrt(1 + rho)), stats.norm.pdf(t, 0, np.sqrt(1 - rho)))
        return abs(joint - np.outer(stats.norm.pdf(t), stats.norm.pdf(t))).sum() * (t[1] - t[0]) ** 2 / 2

    lags = [1, 3, 40]
    expected = [variation(coefficient**m) for m in lags]
    np.testing.assert_allclose(p.AR1(coefficient).mixing(lags), expected, rtol=1e-4)
    assert p.AR1(0).mixing(1) == 0


def test_the_mixing_condition():
    verdicts = [p.Sticky(rate).meets_mixing_condition(r) for rate, r in [(4, 2), (4.1, 2), (2, 1e6), (9, 1)]]
    assert verdicts == [False, True, False, False]
    assert p.UniformMargins(p.AR1(0.99)).meets_mixing_condition(2)
    assert not p.Normal().meets_mixing_condition(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda a: p.VARMA(a * AR, MA, COVARIANCE),
        lambda a: p.MarkovChain(jnp.array([[a, 1 - a], [0.5, 0.5]])),
        lambda a: p.GARCH(1, 0.1, a, p.StudentT(4 + a), burn_in=10),
    ],
)
def test_vmap_over_parameters(make):
    batched = jax.vmap(lambda a: make(a).sample(KEY, 40))(jnp.array([0.2, 0.8, 3]))
    np.testing.assert_allclose(batched[:2], [make(a).sample(KEY, 40) for a in (0.2, 0.8)], atol=1e-4)
    assert (np.isnan(batched[2]) | (batched[2] == -1)).all()


BAD = {
    "AR1 is not stationary": lambda: p.AR1(1),
    "explosive": lambda: p.VARMA([[0.5, 1], [1, 0.5]]),
    "unit root": lambda: p.VARMA([0.5, 0.5]),
    "companion": lambda: jax.tree.map(lambda leaf: 3 * leaf, p.VARMA(AR)).sample(KEY, 5),
    "positive semi-definite": lambda: p.VARMA([], [], [[1e-8, 2e-4], [2e-4, 1]]),
    "`covariance` must be positive": lambda: p.VARMA([0.5], [], -1),
    "symmetric": lambda: p.VARMA([], [], [[1, 0.5], [0, 1]]),
    "must be finite": lambda: p.VARMA([np.nan]),
    "`ma` must be a list of matrices": lambda: p.VARMA(AR, [0.5]),
    "Each row of `transition` must sum to 1": lambda: p.MarkovChain([[0.5, 0.6], [0.5, 0.5]]),
    "must hold probabilities": lambda: p.MarkovChain([[1.5, -0.5], [0.5, 0.5]]),
    "no unique stationary law": lambda: p.MarkovChain([[1, 0, 0], [0.3, 0.3, 0.4], [0, 0, 1]]),
    "must be square": lambda: p.MarkovChain([[0.5, 0.5]]),
    "`values` must have shape": lambda: p.MarkovChain(TRANSITION, [1, 2]),
    "alpha \\+ beta < 1": lambda: p.GARCH(1, 0.5, 0.5),
    "`df` above 2": lambda: p.AR1(0.5, innovations=p.StudentT(2)),
    "`step` returns shape": lambda: p.Markov(lambda key, x: jnp.ones(2)).sample(KEY, 3),
    "values of one shape": lambda: p.Mixture([p.Normal(), p.Normal(2)], [0.5, 0.5]).sample(KEY, 3),
    "`m` must hold whole numbers": lambda: p.AR1(0.5).mixing(1.5),
    "β\\(m\\) is not known": lambda: p.GARCH(1, 0.1, 0.1).mixing(1),
    "mixing rate of this Markov is not known": lambda: p.Markov(contract).meets_mixing_condition(2),
    "`d` must be a whole number": lambda: p.Uniform(0),
    "`n` must be a whole number": lambda: p.Normal().sample(KEY, 0),
    "`key` must be one key": lambda: p.Normal().sample(0, 5),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
