"""Each model's sampler follows its conditional law, and the estimator learns it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import tiered

import jaxcondu as cu
from jaxcondu import laws
from jaxcondu import processes as p
from jaxcondu import statistics as s
from jaxcondu import weights as w
from jaxcondu.models import Autoregression, Copula, Custom, HiddenMarkov, Latent, Regression

pytestmark = pytest.mark.usefixtures("quick_compiler")

KEY = jax.random.key(0)
STAY = [[0.9, 0.1], [0.1, 0.9]]


def coin_flips(key, n):
    x, u = jax.random.uniform(key, (2, n))
    return x, u < x


def scale(x):
    return 0.5 + 0.25 * jnp.cos(x)


# Each with a statistic whose truth is not constant.
MODELS = {
    "vector": (Regression(p.AR1(0.7), lambda x: jnp.array([jnp.sin(x), x / 2]), scale), s.Mean()),
    "serial noise": (Regression(p.AR1(0.7), jnp.sin, scale, p.AR1(0.6, 0.8)), s.Variance()),
    "time": (Regression(p.Time(), lambda t: jnp.sin(4 * t), 0.5, p.Laplace()), s.Mean()),
    "latent": (Latent(p.AR1(0.8), lambda y: y + jnp.tanh(y)), s.Mean()),
    "latent VARMA": (Latent(p.VARMA([[0.5, 0.3], [-0.2, 0.4]]), lambda y: y[0] + jnp.tanh(y[1])), s.Mean()),
    "latent chain": (Latent(p.MarkovChain(STAY, [-1, 1]), jnp.sinh), s.Variance()),
    "urns": (HiddenMarkov(STAY, [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]), s.Mean()),
    "autoregression": (Autoregression(lambda y: 0.3 * y + jnp.sin(y), scale, p.StudentT(9)), s.Mean()),
    "copula": (Copula(p.AR1(0.7), lambda x: jnp.sin(x) / 2), s.Covariance()),
    "custom": (Custom(coin_flips, lambda x: laws.Finite([0, 1], jnp.array([1 - x, x]))), s.Mean()),
}


@pytest.mark.parametrize("name", MODELS)
def test_residuals_are_orthogonal_to_the_covariate(name):
    """For the response and its products, over independent paths, the first of whose values count too."""

    def moments(y):
        y = jnp.ravel(y)
        return jnp.append(y, y * y[::-1])

    model, _ = MODELS[name]
    x, y = (leaf[:, [0, -1]] for leaf in jax.vmap(lambda key: model.sample(key, 3))(jax.random.split(KEY, 4000)))
    expected = cu.truth(s.Custom(moments, 1), model, x.ravel(), nodes=1024)
    residuals = (jax.vmap(moments)(jax.lax.collapse(y, 0, 2).astype(float)) - expected).reshape(*x.shape, -1)
    for terms in np.array([residuals, residuals * jnp.tanh(x)[..., None], residuals * jnp.cos(x)[..., None]]):
        assert (abs(terms.mean(0)) <= 4.5 * terms.std(0) / np.sqrt(len(terms))).all()


WEIGHTS = {
    "Window": lambda n: w.Window(n**-0.25),
    "Nearest": lambda n: w.Nearest(round(n**0.65)),
    "Kernel": lambda n: w.Kernel(0.6 * n**-0.25),
}
PAIRS = [(model, weights) for model in MODELS for weights in WEIGHTS]


@pytest.mark.parametrize(("name", "weights"), tiered(PAIRS, PAIRS[3::8]))
@pytest.mark.every(2)
def test_the_risk_falls(name, weights):
    options = {"replicates": 30, "measure": "diagonal", "points": 32, "r": 1}
    small, large = (cu.risk(KEY, *MODELS[name], WEIGHTS[weights](n), n=n, **options) for n in (60, 1500))
    assert large.mean + 3 * large.standard_error < 0.75 * small.mean


def test_time_is_evenly_spaced_and_its_test_points_fill_the_interval():
    model = Regression(p.Time(), lambda t: t, 0)
    np.testing.assert_allclose(model.sample(KEY, 4)[1], [0.25, 0.5, 0.75, 1])
    nothing = cu.Estimator(lambda statistic, x, y, at: jnp.nan * at)
    risk = cu.risk(KEY, model, s.Mean(), nothing, n=50, replicates=100)
    assert abs(risk.mean - 1 / 3) < 4 * risk.standard_error
    assert risk.undefined == 1


@pytest.mark.exhaustive
def test_an_own_estimator_meets_the_same_samples():
    def ours(statistic, x, y, at):
        return cu.estimate(statistic, w.Window(0.1), x, y, at)

    model, statistic = MODELS["serial noise"]
    options = {"n": 30, "replicates": 4, "measure": "joint", "points": 16}
    own, plain = (cu.risk(KEY, model, statistic, each, **options) for each in (cu.Estimator(ours), w.Window(0.1)))
    np.testing.assert_allclose(own.losses, plain.losses, rtol=1e-5)
    assert 0 < own.undefined == plain.undefined
    with pytest.raises(ValueError, match="must give what `estimate` does"):
        cu.risk(KEY, model, statistic, cu.Estimator(lambda *_: jnp.zeros(3)), **options)


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("`covariate` must be an object", lambda: Regression(0.7, jnp.sin)),
        ("`scale` must be finite and at least 0", lambda: Regression(p.Normal(), 0, -1)),
        ("`mean`, `scale` and `noise` have shapes", lambda: Regression(p.Normal(), [0, 1], [1, 1, 1])),
        ("`scale` must be positive", lambda: Latent(p.Normal(), jnp.sin, 0)),
        ("`link` has shape", lambda: Latent(p.Normal(2), np.eye(3))),
        ("`emission` must have a row", lambda: HiddenMarkov(STAY, [[1.0]])),
        ("`emission`.*sum to 1", lambda: HiddenMarkov(STAY, [[0.5, 0.6], [1, 0]])),
        ("`tau` must lie", lambda: Copula(p.Normal(), 1.5)),
        ("must be independent scalars", lambda: Autoregression(jnp.sin, noise=p.AR1(0.5))),
        ("must return `.x, y.`", lambda: Custom(lambda key, n: jnp.zeros(n))),
    ],
)
def test_bad_models(message, build):
    with pytest.raises(ValueError, match=message):
        build().sample(KEY, 5)
