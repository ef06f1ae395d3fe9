"""The shortcuts that a long simulation takes to its truth, against finer quadrature at the same test points."""

import functools

import hidden_pairs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from boxes import box_moments
from catalogue import slow
from scipy import stats

import jaxcondu as cu
from jaxcondu import processes as p
from jaxcondu import statistics as s
from jaxcondu._simulation import as_design, draw_points, truth_for
from jaxcondu._truth import shortcuts, waves
from jaxcondu.models import Autoregression, Copula, Latent, Regression

KEY, BUDGET = jax.random.key(3), cu.Budget()
STATE, PAIR = p.AR1(0.8), p.VARMA([[0.5, 0.3], [-0.2, 0.4]], covariance=[[1, 0.5], [0.5, 1]])
CLOSE = p.VARMA(0.5 * np.eye(2), covariance=[[1, -0.9], [-0.9, 1]])
TRIPLE = p.VARMA(0.4 * np.eye(3) + 0.1)
BOXED, STUDENT = p.Uniform(1, -2, 2), p.StudentT(5)
SQUARE, KINKED = s.Custom(jnp.square, 1), s.Custom(lambda a, b: abs(a.sum() - 2 * b.max()), 2)


def link(y):
    return y + jnp.tanh(y)


def spread(x):
    return 0.1 + 0.3 * abs(x)


PLANE = Latent(PAIR, link)


def truth_at(statistic, model, *at, nodes=None):
    return cu.truth(statistic, model, cu.tuples(*at) if len(at) > 1 else at[0], nodes=nodes)


def kalman_gain(state, scale):
    """Seen directly through normal noise, the state has the mean gain·x and the covariance scale²·gain."""
    prior = np.atleast_2d(np.asarray(state.marginal().moments()[1], float))
    return prior @ np.linalg.inv(prior + scale**2 * np.eye(len(prior)))


def compare(model, statistic, measure, points, nodes=None, replicates=10**6, reference=None, size=None, n=2048):
    """Each test point's error over the allowed mean, and the share of the points that are interpolated."""
    design = as_design(n, statistic.order, measure, points, None, None)
    at = draw_points(KEY, model, design, 0)

    @jax.jit
    def quickly(at):
        truth = truth_for(statistic, model, design, replicates, BUDGET)
        typed = [slot.reshape(-1, *model.covariate_type().shape) for slot in at]
        surrogate = truth.surrogates[0]
        share = shortcuts._read(truth._ladders(typed, BUDGET)[0], surrogate)[1].mean() if surrogate else 0
        return truth.at(at, BUDGET).value, share

    value, share = quickly(at)
    nodes = nodes or (400_000 if isinstance(model, Latent) else None)
    reference = reference or functools.partial(truth_at, statistic, model, nodes=nodes)
    exact = reference(*at)
    errors = abs(np.asarray(value) - exact).reshape(points, -1).max(1)
    # A variance's h spreads by about its mean, even where m is nearly constant.
    size = size or (exact.mean() if isinstance(statistic, s.Variance) else exact.std())
    return errors / (design.accuracy.tolerance * size), share


@pytest.mark.parametrize(
    ("model", "statistic", "measure"),
    [
        (Latent(STATE, jnp.sinh, 1, p.Laplace()), s.Greater(), "joint"),
        slow(Latent(STATE, jnp.tanh, 1, p.Uniform(1, -1, 1)), s.Variance(), "diagonal"),
        slow(Latent(STATE, jnp.sinh, 0.5), s.CentralMoment(3), "product"),
        slow(Latent(STATE, jnp.sinh), s.Maximum(3), "product"),
        slow(Latent(STATE, link, 0.1), s.Maximum(3), "product"),
        slow(Latent(STATE, lambda y: y**3, 0.5), s.Greater(), "product"),
        slow(Latent(STATE, lambda y: y**3, 0.5), s.Variance(), "diagonal"),
        slow(Latent(STATE, jnp.square, 0.3), s.GiniMeanDifference(), "product"),
        slow(Latent(STATE, lambda y: 1000 - jnp.sinh(y), 0.03), s.Mean(), "diagonal"),
        *(slow(Latent(STATE, lambda y, at=at: 3.0 * (y > at)), s.Mean(), "diagonal") for at in (0.3, 1, 1.25)),
        slow(PLANE, s.Mean(), "diagonal"),
        slow(PLANE, s.KendallTau(), "diagonal"),
        slow(Latent(PAIR, hidden_pairs.disguised(link)), s.KendallTau(), "diagonal"),
        slow(Latent(PAIR, hidden_pairs.disguised(link)), s.Correlation(), "joint"),
        slow(PLANE, s.Correlation(), "joint"),
        slow(Latent(PAIR, link, 1, BOXED), s.KendallTau(), "product"),
        slow(Latent(PAIR, link, 0.3, STUDENT), s.KendallTau(), "product"),
        slow(Latent(PAIR, link, 0.3, p.StudentT(2)), s.KendallTau(), "product"),
        slow(Latent(PAIR, link, 1, p.Laplace()), s.SpearmanRho(), "product"),
        slow(Latent(CLOSE, link), s.KendallTau(), "joint"),
        slow(Latent(PAIR, link, 0.3, STUDENT), s.SpearmanRho(), "product"),
        slow(Latent(TRIPLE, link), s.Mean(), "diagonal"),
        slow(Latent(TRIPLE, hidden_pairs.disguised(link)), s.Mean(), "diagonal"),
        slow(Regression(p.StudentT(4), jnp.arctan, 0.5, STUDENT), s.Greater(), "product"),
        slow(Autoregression(jnp.sin, spread, p.Laplace()), s.CentralMoment(3), "joint"),
    ],
)
def test_a_built_in_statistic_is_interpolated_within_the_allowed_error(model, statistic, measure):
    errors, share = compare(model, statistic, measure, 200)
    assert errors.mean() < 1
    assert np.quantile(errors, 0.98) < 8
    assert share > 0.9


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "statistic", "size"),
    [
        (Latent(STATE, lambda y: y**3, 0.5), s.Greater(), None),
        (Latent(STATE, jnp.round, 0.2), s.Mean(), None),
        (Latent(PAIR, jnp.square, 0.5), s.Covariance(), None),
        # The size of an indicator, and the mean distance of this h from m.
        (Regression(STATE, jnp.sin, 0.02, p.Laplace()), s.Greater(), 1),
        (Regression(STATE, jnp.sin, spread, p.StudentT(3)), s.GiniMeanDifference(), 0.68),
    ],
)
def test_the_fewer_anchors_of_a_small_sample_keep_its_allowed_error(model, statistic, size):
    errors, share = compare(model, statistic, "product", 400, n=200, size=size)
    assert errors.mean() < 1
    assert share > 0.9


@pytest.mark.exhaustive
def test_a_posterior_along_a_thin_ridge_is_interpolated_within_the_allowed_error():
    def by_the_sum(x):
        """X depends on the state through its sum alone, in which the state's mean is linear."""
        noise, cross = np.linspace(-8, 8, 801), np.asarray(PAIR.marginal().moments()[1]).sum(0)
        sums = np.arcsinh(np.asarray(x, float).reshape(-1, 1) - noise)
        weights = np.exp(-(noise**2 + sums**2 / cross.sum()) / 2) / np.cosh(sums)
        return np.outer(np.average(sums, 1, weights), cross / cross.sum())

    model = Latent(PAIR, lambda y: jnp.sinh(y.sum()))
    errors, share = compare(model, s.Mean(), "diagonal", 4000, reference=by_the_sum)
    assert errors.mean() < 1
    assert share > 0.9


@pytest.mark.exhaustive
def test_closely_correlated_states_keep_the_waves_that_they_need():
    """Here m varies little, so the size of h is that of a sign."""
    errors, share = compare(Latent(CLOSE, link, 1, BOXED), s.KendallTau(), "product", 200, size=1)
    assert errors.mean() < 1
    assert share > 0.9


@pytest.mark.parametrize(
    ("state", "scale", "statistic", "measure", "n"),
    [
        (CLOSE, 0.5, s.SpearmanRho(), "product", 300),
        slow(PAIR, 0.1, s.KendallTau(), "product", 2048),
        slow(PAIR, 0.5, s.KendallTau(), "product", 10**5),
        slow(p.VARMA(-0.9 * np.eye(2)), 1, s.KendallTau(), "joint", 2048),
    ],
)
def test_the_waves_give_the_rank_correlations_of_normal_posteriors(state, scale, statistic, measure, n):
    """A link that is a function hides the closed form."""
    exact = functools.partial(truth_at, statistic, Latent(state, 1, scale))
    errors, share = compare(Latent(state, lambda y: y, scale), statistic, measure, 4000, reference=exact, n=n)
    assert errors.mean() < 1
    assert share > 0.99


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "density", "n"),
    [
        (Latent(PAIR, hidden_pairs.disguised(jnp.square), 0.5), stats.norm.pdf, 3000),
        (Latent(PAIR, jnp.abs, 0.3), stats.norm.pdf, 3000),
        (Latent(PAIR, jnp.round, 0.5), stats.norm.pdf, 3000),
        (Latent(PAIR, link, 0.5, p.StudentT(1)), stats.cauchy.pdf, 20_000),
    ],
)
def test_posteriors_with_several_modes_or_jumps_have_their_kendalls_tau_interpolated(model, density, n):
    exact = functools.partial(hidden_pairs.kendall, model, density)
    errors, share = compare(model, s.KendallTau(), "product", 2000, reference=exact, size=1, n=n)
    assert errors.mean() < 1
    assert share > 0.98


@pytest.mark.exhaustive
def test_further_patches_take_the_points_where_a_mean_climbs_in_steps():
    model = Latent(PAIR, jnp.round, 0.3)
    exact = functools.partial(hidden_pairs.means, model, stats.norm.pdf)
    errors, share = compare(model, s.Mean(), "diagonal", 2000, reference=exact)
    assert errors.mean() < 1
    assert share > 0.99


@pytest.mark.exhaustive
@pytest.mark.parametrize("link", [jnp.square, jnp.round])
def test_posteriors_that_are_too_rough_for_the_waves_keep_the_allowed_error(link):
    model = Latent(PAIR, link, 0.3)
    exact = functools.partial(hidden_pairs.kendall, model, stats.norm.pdf)
    errors, _ = compare(model, s.KendallTau(), "product", 400, replicates=1000, reference=exact, size=1)
    assert errors.mean() < 1
    assert errors.max() < 32


@pytest.mark.exhaustive
@pytest.mark.parametrize(("dimension", "scale"), [(3, 0.03), (4, 0.15)])
def test_narrow_noise_in_more_dimensions_keeps_the_allowed_error(dimension, scale):
    state = p.VARMA(0.4 * np.eye(dimension) + 0.1)
    exact = functools.partial(truth_at, s.Mean(), Latent(state, 1, scale))
    errors, _ = compare(Latent(state, lambda y: y, scale), s.Mean(), "diagonal", 400, replicates=1, reference=exact)
    assert errors.mean() < 1


@pytest.mark.exhaustive
def test_narrow_noise_in_four_dimensions_is_refused_under_a_link_that_mixes_them():
    model = Latent(p.VARMA(0.4 * np.eye(4) + 0.1), hidden_pairs.disguised(jnp.positive), 0.05)
    with pytest.raises(ValueError, match="stated accuracy"):
        cu.risk(KEY, model, s.Mean(), cu.weights.Kernel(1), n=2048, replicates=1, points=32)


@pytest.mark.exhaustive
@pytest.mark.parametrize("statistic", [s.KendallTau(), s.SpearmanRho()])
@pytest.mark.parametrize(("state", "scale"), [(PAIR, 0.5), (PAIR, 0.03), (CLOSE, 0.3)])
def test_a_short_simulation_has_the_rank_correlations_of_normal_posteriors(state, scale, statistic):
    """Consecutive states are near enough for their laws to overlap. Between them, these reach each size of cell."""
    exact = functools.partial(truth_at, statistic, Latent(state, 1, scale))
    errors, share = compare(Latent(state, jnp.positive, scale), statistic, "joint", 1000, None, 1, exact, size=1)
    assert errors.mean() < 1
    assert share == 0


@pytest.mark.exhaustive
@hidden_pairs.EITHER_GUISE
def test_the_points_that_are_not_interpolated_keep_the_allowed_error(monkeypatch, guise):
    def no_patch(patches, places, _):
        return jnp.full(len(places), len(patches.reach))

    monkeypatch.setattr(shortcuts, "_first_to_vouch", no_patch)
    errors, share = compare(Latent(PAIR, guise(link), 0.5, p.StudentT(1)), s.KendallTau(), "product", 200, n=20_000)
    assert errors.mean() < 1
    assert share == 0


def every_wave():
    ranking = np.argsort(-abs(waves.coefficients(16)))[: 16 * waves.ROWS].reshape(-1, 16)
    return waves.Series(*map(jnp.asarray, ([0.0, 0], [1.0, 1], [0.5, 0.5], ranking, waves.ROWS, 1.0, True)))


def test_the_waves_refuse_laws_that_they_would_mistake_for_tied():
    def tau(spread):
        law = cu.laws.Gaussian(jnp.zeros(2), spread * jnp.array([[1, 0], [0.3, 1]]))
        return series.combine(s.KendallTau(), *[series.features(law, 4096)[0]] * 2)[0]

    series = every_wave()
    wide, narrow = jax.jit(jax.vmap(tau))(jnp.array([0.08, 0.002]))
    np.testing.assert_allclose(wide, 2 / np.pi * np.arctan(0.3), atol=1e-3)
    assert np.isnan(narrow)


def test_the_waves_refuse_laws_that_would_overlap_once_moved_closer():
    def tau(deviation):
        laws = (cu.laws.Gaussian(jnp.array([at, 0.3 * at]), deviation * jnp.eye(2)) for at in (0.0, 2.0))
        return series.combine(s.KendallTau(), *(series.features(law, 4096)[0] for law in laws))[0]

    series = every_wave()
    narrow, wide = jax.jit(jax.vmap(tau))(jnp.array([0.08, 0.2]))
    np.testing.assert_allclose(narrow, 1, atol=5e-3)
    assert np.isnan(wide)


@pytest.mark.exhaustive
def test_a_state_that_barely_moves_has_its_kendalls_tau():
    """Consecutive laws nearly tie, and the far ones are much narrower than the likely ones."""
    model = Latent(p.VARMA(0.999 * np.eye(2), covariance=0.003 * np.array([[1, 0.8], [0.8, 1]])), jnp.sinh, 0.7)
    exact = functools.partial(hidden_pairs.kendall, model, stats.norm.pdf)
    errors, _ = compare(model, s.KendallTau(), "joint", 2000, reference=exact, size=1)
    assert errors.mean() < 1


@pytest.mark.exhaustive
def test_a_narrow_posterior_has_its_rank_correlation_on_the_diagonal_or_is_doubted():
    """Far out the link is steep, and the posterior is nearly the normal one of its tangent."""
    mixing = np.array([[1, 0.5], [0.5, 1]])
    model, at = Latent(PAIR, lambda y: jnp.sinh(mixing @ y), 0.7), np.array([[15, 12], [23, 16], [-63, -20]], float)
    design = as_design(2048, 2, "diagonal", 256, None, None)
    value, doubt, _ = jax.jit(lambda at: truth_for(s.KendallTau(), model, design, 1000, BUDGET).at([at], BUDGET))(
        at
    )
    first, second = (np.linalg.inv(mixing) / np.hypot(1, at)[:, None]).swapaxes(0, 1)
    cosines = (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    assert ((abs(value - 2 / np.pi * np.arcsin(cosines)) < 0.05) | (doubt > 1)).all()
    assert doubt[0] <= 1


@pytest.mark.exhaustive
@hidden_pairs.EITHER_GUISE
def test_four_variables_are_interpolated_within_the_error_allowed_a_large_sample(guise):
    """The columns are independent, so each has the truth of a scalar state."""

    def exact(x):
        return cu.truth(s.Mean(), Latent(p.Normal(), link), x.ravel()).reshape(-1, 4)

    model = Latent(p.VARMA(np.zeros((4, 4))), guise(link))
    errors, share = compare(model, s.Mean(), "diagonal", 2000, reference=exact, n=20_000)
    assert errors.mean() < 1
    assert share > 0.99


@pytest.mark.exhaustive
@pytest.mark.parametrize("replicates", [1, 10**6])
@hidden_pairs.EITHER_GUISE
def test_uniform_noise_in_three_dimensions_keeps_the_allowed_error(replicates, guise):
    model = Latent(TRIPLE, guise(lambda y: 2 * jnp.sinh(y / 2)), 1.5, p.Uniform(1, -1, 1))

    def exact(x):
        return box_moments(model, x, lambda x: 2 * np.arcsinh(x / 2))[0]

    errors, share = compare(model, s.Mean(), "diagonal", 400, replicates=replicates, reference=exact)
    assert errors.mean() < 1
    assert (share > 0.99) == (replicates > 1)


@pytest.mark.parametrize(
    ("model", "statistic"),
    [
        slow(
            Regression(STATE, jnp.sin, spread, p.Laplace()),
            s.Separable([(jnp.cos, jnp.abs), (jnp.sin, jnp.square)]),
        ),
        slow(Regression(STATE, jnp.sin, spread, STUDENT), KINKED),
        slow(Copula(STATE, jnp.tanh), KINKED),
        slow(Latent(STATE, link, 0.2), KINKED),
        slow(PLANE, KINKED),
        slow(Latent(PAIR, link, 1, BOXED), KINKED),
        slow(PLANE, s.Label(lambda a, b: (a.sum() > b.sum()).astype(int), order=2, classes=2)),
    ],
)
def test_a_users_function_is_interpolated_within_three_times_that_error(model, statistic):
    scalar_state = isinstance(model, Latent) and model.state is STATE
    errors, share = compare(model, statistic, "product", 200, nodes=2048 if scalar_state else 2**20 - 3)
    assert errors.mean() < 3
    assert share > 0.9


@pytest.mark.exhaustive
@pytest.mark.parametrize("scale", [1, 0.5])
def test_a_users_function_keeps_the_terms_that_it_needs(scale):
    """Narrower noise leaves m with more of h's own rank, which is high."""

    def exact(x1, x2):
        gain = kalman_gain(PAIR, scale)
        bell = stats.multivariate_normal(cov=2 * scale**2 * gain + np.eye(2) / 2)
        return np.pi * bell.pdf(np.asarray(x1 - x2) @ gain.T)

    closeness = s.Custom(lambda a, b: jnp.exp(-((a - b) ** 2).sum()), 2)
    errors, share = compare(Latent(PAIR, lambda y: y, scale), closeness, "product", 2000, reference=exact, n=20_000)
    assert errors.mean() < 3
    assert share > 0.95


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("state", "scale", "measure"), [(STATE, 0.3, "product"), (PAIR, 1, "product"), (PAIR, 0.6, "joint")]
)
def test_a_users_label_of_three_hidden_states_is_interpolated(state, scale, measure):
    """The posteriors are normal, and so are the three scores, of which the label names the highest."""
    factors = np.array([1, 2, -1])

    def exact(*points):
        gain = kalman_gain(state, scale)
        means = np.stack([np.reshape(x, (len(x), -1)) @ gain.sum(0) for x in points], 1) * factors
        laws = stats.norm(means, scale * gain.sum() ** 0.5 * abs(factors))
        scores, step = np.linspace(-25, 25, 1001, retstep=True)
        below, density = (each(scores[:, None, None]) for each in (laws.cdf, laws.pdf))
        return step * (density * np.roll(below, 1, 2) * np.roll(below, 2, 2)).sum(0)

    label = s.Label(lambda *ys: jnp.argmax(jnp.stack([y.sum() for y in ys]) * factors), order=3, classes=3)
    errors, share = compare(Latent(state, lambda y: y, scale), label, measure, 1000, reference=exact, n=300)
    assert errors.mean() < 3
    assert share > 0.95


@pytest.mark.exhaustive
@pytest.mark.parametrize("order", [2, 3])
def test_a_users_outputs_may_differ_in_size_level_and_rank(order):
    def h(*ys):
        wave = jnp.cos(sum(y.sum() for y in ys))
        return jnp.stack([1e6 * ys[0][0] * ys[-1][1], 1e-3 * wave, 300 + wave, 0 * wave])

    gain, model = kalman_gain(PAIR, 1), Latent(PAIR, lambda y: y)
    design = as_design(300, order, "product", 1000, None, None)
    at = draw_points(KEY, model, design, 0)
    value = jax.jit(lambda at: truth_for(s.Custom(h, order), model, design, 1000, BUDGET).at(at, BUDGET).value)(at)
    means = np.asarray(at, float) @ gain.T
    wave = np.cos(means.sum((0, 2))) * np.exp(-order * gain.sum() / 2)
    exact = np.stack([1e6 * means[0, :, 0] * means[-1, :, 1], 1e-3 * wave, 300 + wave, 0 * wave], 1)
    sizes = np.array([1e6, 1e-3, 1, 0])
    assert (abs(value - exact).mean(0) <= 3 * design.accuracy.tolerance * sizes).all()


@pytest.mark.parametrize(
    "mean", [lambda x: x + (abs(x - 0.3004) < 3e-4), slow(jnp.round), slow(lambda x: jnp.sin(1000 * x))]
)
def test_jumps_and_features_between_the_anchors_are_not_smoothed_over(mean):
    errors, share = compare(Regression(p.Uniform(), mean), SQUARE, None, 20_000)
    assert errors.max() < 8
    assert share > 0.9


@pytest.mark.parametrize(
    ("model", "statistic"),
    [
        slow(Regression(STATE, jnp.sin, spread, p.StudentT(3)), s.GiniMeanDifference()),
        slow(Regression(STATE, jnp.sin, spread, BOXED), s.Maximum(3)),
        slow(Latent(STATE, jnp.sinh, 1, BOXED), s.Variance()),
        slow(Latent(PAIR, link, 1, BOXED), s.Covariance()),
        slow(Latent(PAIR, link, 1, p.Laplace()), s.KendallTau()),
        slow(Latent(PAIR, hidden_pairs.disguised(link), 1, BOXED), s.Covariance()),
        slow(Latent(PAIR, hidden_pairs.disguised(link), 1, p.Laplace()), s.KendallTau()),
    ],
)
def test_the_smaller_rules_of_a_short_simulation_keep_the_allowed_error(model, statistic):
    errors, share = compare(model, statistic, "product", 48, replicates=1)
    assert errors.mean() < 1
    assert share == 0


@pytest.mark.parametrize(
    ("model", "statistic"),
    [
        (Regression(p.Normal(), np.zeros(9)), s.Mean()),
        (Latent(p.MarkovChain(np.full((50, 50), 0.02)), jnp.sin), s.CentralMoment(3)),
    ],
)
def test_an_exact_truth_is_never_interpolated(model, statistic):
    design = as_design(100, statistic.order, "product", 256, None, None)
    assert jax.eval_shape(lambda: truth_for(statistic, model, design, 10**6, BUDGET).surrogates) == {}


@pytest.mark.exhaustive
def test_a_long_simulation_agrees_with_a_short_one_and_with_a_study():
    model, weights = Latent(p.AR1(0.8), jnp.sinh, 1, p.Laplace()), cu.weights.Kernel(1)
    study = cu.Study(
        models={"m": model}, statistics={"s": s.Mean()}, weights={"w": weights}, sizes=[50], replicates=1100
    )
    short, long = (
        cu.risk(study.key("m", 50), model, s.Mean(), weights, n=50, replicates=r).losses for r in (9, 1100)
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
def test_gradients_in_the_model_do_without_the_surrogate():
    def risk(scale, replicates):
        return jax.vmap(one, (0, None, None))(jax.random.split(KEY), scale, replicates).sum()

    def one(key, scale, replicates):
        model = Latent(p.AR1(0.8), jnp.tanh, scale, p.Uniform(1, -1, 1))
        return cu.risk(key, model, s.Mean(), cu.weights.Kernel(1), n=20, replicates=replicates).losses[:5].sum()

    np.testing.assert_allclose(jax.grad(risk)(1.0, 900), jax.grad(risk)(1.0, 5), rtol=1e-3)


@pytest.mark.exhaustive
def test_a_long_error_rate_of_consecutive_states_agrees_with_one_rule():
    label = s.Label(lambda a, b: (a > b).astype(int), order=2, classes=2)
    options = {"n": 50, "replicates": 4, "measure": "joint", "reference_points": 8192}
    quick, plain = (
        cu.error_rate(KEY, Latent(STATE, link), label, cu.weights.Kernel(1), nodes=nodes, **options)
        for nodes in (None, 1500)
    )
    np.testing.assert_allclose(
        [quick.bayes, quick.limit, *quick.losses], [plain.bayes, plain.limit, *plain.losses], atol=6e-3
    )
