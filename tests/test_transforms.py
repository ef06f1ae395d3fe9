"""`jit`, `vmap` and `grad` of `estimate`."""

import subprocess
import sys

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import STATISTICS, WEIGHTS, responses, slow, tiered
from jax.test_util import check_grads

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w

pytestmark = pytest.mark.usefixtures("quick_compiler")

SMOOTH = {
    "gaussian": w.Kernel,
    "narrow": lambda scale: w.Kernel(scale / 20),
    "triweight": lambda scale: w.Kernel(4 * scale, "triweight"),
    "hilbert": w.Hilbert,
    "joint": lambda scale: w.Joint(lambda at, rows: jnp.exp(-(((at - rows) / scale) ** 2).sum())),
}


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("mean", "hilbert"),
        ("variance", "gaussian"),
        ("variance", "narrow"),
        ("correlation", "narrow"),
        slow("gini", "triweight"),
        ("custom2", "joint"),
        ("custom3", "narrow"),
        slow("custom2-symmetric", "hilbert"),
    ],
)
@pytest.mark.every(2)
def test_gradients_match_finite_differences(x64, name, weights, rng):
    statistic = STATISTICS[name]

    @jax.jit
    def curve(scale, x, y, points, sample_weight):
        return cu.estimate(statistic, SMOOTH[weights](scale), x, y, points, sample_weight=sample_weight)

    x, y = rng.normal(size=(12, 2)), rng.normal(size=responses(rng, statistic, 12).shape)
    arguments = 0.7, x, y, rng.normal(size=(4, 2)), rng.uniform(0.5, 2, 12)
    check_grads(curve, arguments, order=1, eps=1e-7, atol=1e-5, rtol=1e-5)


def test_second_derivatives(x64, rng):
    x, y = rng.normal(size=(2, 20))
    curve = jax.jit(lambda bandwidth: cu.estimate(STATISTICS["custom2"], w.Kernel(bandwidth), x, y, 0.1))
    check_grads(curve, (0.4,), order=2, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize(
    ("statistic", "weights"),
    [
        (s.Mean(), w.Hilbert()),
        (s.Variance(), w.Hilbert(radius=1.5)),
        (s.Variance(), w.Kernel(1e-25)),
        (s.Variance(), w.Kernel(1, "cosine")),
        (s.Correlation(), w.Kernel(1.5, "epanechnikov")),
        (s.KendallTau(), w.Kernel(0.01)),
        (s.Combined(lambda v, m: jnp.sqrt(v) / m, s.Variance(), s.Mean()), w.Window(1)),
        (s.Custom(lambda a, b: jnp.sqrt(jnp.sum((a - b) ** 2)), 2), w.Kernel(1, "triangular")),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.every(2)
def test_gradients_are_finite_at_data_points_and_beside_empty_windows(statistic, weights):
    x, sample_weight = jnp.array([0, 0, 0.5, 1, jnp.nan, 5]), jnp.array([1, 1, 2, 1, 0, 1.0])
    y = jnp.array([[1, 2], [3, 2], [2, 2], [7, 4], [jnp.nan, jnp.nan], [4, 1]])
    y = y if getattr(statistic, "width", 1) == 2 else y[:, 0]

    def total(weights, x, y, points, sample_weight):
        return jnp.nansum(cu.estimate(statistic, weights, x, y, points, sample_weight=sample_weight))

    gradient = jax.grad(total, range(5))(weights, x, y, jnp.array([0, 0.5, 2, 5, 100]), sample_weight)
    chex.assert_tree_all_finite(gradient)
    assert jnp.any(gradient[2] != 0) or isinstance(statistic, s.KendallTau)


def test_gradients_reach_the_parameters_of_h(x64, rng):
    x, y = rng.normal(size=9), rng.normal(size=(9, 2))
    network = eqx.nn.MLP(2, 3, 4, 1, jnp.tanh, key=jax.random.key(0))

    class Distance(eqx.Module):
        embed: eqx.nn.MLP

        def __call__(self, a, b):
            return jnp.linalg.norm(self.embed(a) - self.embed(b))

    def through_pytree(bias):
        h = Distance(eqx.tree_at(lambda net: net.layers[0].bias, network, bias))
        return cu.estimate(s.Custom(h, 2), w.Kernel(1), x, y, 0)

    def through_closure(stretch):
        return cu.estimate(s.Custom(lambda a, b: jnp.linalg.norm(stretch * (a - b)), 2), w.Kernel(1), x, y, 0)

    check_grads(jax.jit(through_pytree), (jnp.ones(4),), order=1)
    check_grads(jax.jit(through_closure), (jnp.ones(2),), order=1)


def test_vmap_over_samples_and_bandwidths(rng):
    x, y, points = rng.normal(size=(3, 40)), rng.normal(size=(3, 40)), rng.normal(size=5)
    bandwidths = np.array([0.5, 1e-3, 2])

    def curve(bandwidth, x, y):
        return cu.estimate(s.Greater(), w.Kernel(bandwidth), x, y, cu.tuples(points, 0))

    separately = [curve(*arguments) for arguments in zip(bandwidths, x, y)]
    np.testing.assert_allclose(jax.vmap(curve)(bandwidths, x, y), separately, atol=1e-5)


def test_new_numbers_do_not_retrace(rng):
    traces = []

    def h(a, b):
        traces.append(a)
        return a * b

    def run(bandwidth, fill):
        x, y, points = rng.normal(size=(3, 10))
        return cu.estimate(s.Custom(h, 2), w.Kernel(bandwidth), x, y, points, fill=fill)

    run(0.5, np.nan)
    count = len(traces)
    for bandwidth in (1, 0.3, np.float32(0.2), jnp.array(0.1)):
        run(bandwidth, 0)
    assert len(traces) == count > 0


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("risk", "custom2"),
        slow("risk", "spearman"),
        ("estimate", "tau-b"),
        ("tune", "custom2"),
        ("band", "variance"),
    ],
)
def test_a_gpu_is_asked_for_full_precision_and_never_calls_the_host(call, name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # for a GPU's tiles and batches
    statistic, key, points = STATISTICS[name], jax.random.key(0), jnp.linspace(-1, 1, 9)
    model = cu.models.Regression(cu.processes.AR1(0.5), mean=jnp.zeros(2) if statistic.width == 2 else 0)

    def run(bandwidth):
        weights, sample = w.Kernel(bandwidth), model.sample(key, 301)
        return {
            "risk": lambda: cu.risk(key, model, statistic, weights, n=301, replicates=2, measure="joint").mean,
            "estimate": lambda: cu.estimate(statistic, weights, *sample, points).sum(),
            "tune": lambda: cu.tune(statistic, weights, *sample).loss,
            "band": lambda: cu.band(key, statistic, weights, *sample, points).upper.sum(),
        }[call]()

    function = run if call == "band" else jax.value_and_grad(run)
    text = jax.jit(function).trace(0.3).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text


def test_importing_and_constructing_leave_jax_alone():
    script = """
import sys, jax
settings = dict(jax.config.values)
import jaxcondu as cu
cu.weights.Kernel(0.3), cu.weights.Hilbert(), cu.tuples([0.0], [1.0])
cu.models.Regression(cu.processes.AR1(0.7), mean=jax.numpy.sin, scale=0.5)
assert settings.items() <= dict(jax.config.values).items()
assert not {"matplotlib", "pandas", "rich"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # fails once a backend has started
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "weights", "axis"),
    tiered(
        [
            (name, weights, axis)
            for name, weights in [
                ("mean", "joint"),
                ("variance", "gaussian"),
                ("auc", "nearest"),
                ("tau-b", "hilbert"),
            ]
            for axis in range(4)
        ]
        + [("mean", "gaussian", 1)],
        [("mean", "gaussian", 1)],
    ),
)
def test_the_gradient_of_a_batch_over_one_argument(name, weights, axis, rng):
    statistic, n = STATISTICS[name], 12
    data = [rng.normal(size=n), responses(rng, statistic, n), rng.normal(size=3), 1 + rng.random(n)]

    def total(factor, own):
        x, y, first, sample_weight = (own if place == axis else each for place, each in enumerate(data))
        at = cu.tuples(first, *[-data[2]] * (statistic.order - 1))
        return cu.estimate(statistic, WEIGHTS[weights], x, y, at, fill=0, sample_weight=sample_weight**factor).sum()

    batch = jnp.stack([data[axis], data[axis][::-1]])
    together = jax.grad(lambda factor: jax.vmap(total, (None, 0))(factor, batch).sum())(1.5)
    np.testing.assert_allclose(
        together, jax.lax.map(lambda own: jax.grad(total)(1.5, own), batch).sum(), 1e-3, 1e-6
    )
