"""Tuning against the truth: descending the gradient of `risk` finds the bandwidth that theory gives."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcondu as cu

from .harness import Run, panels

MODEL = cu.models.Regression(cu.processes.UniformMargins(cu.processes.AR1(0.5)), lambda x: jnp.cos(jnp.pi * x), 0.5)


def main(run: Run) -> None:
    n = run.sizes(2000)[-1]

    @jax.jit
    @jax.value_and_grad
    def log_risk(log_bandwidth, key):
        weights = cu.weights.Kernel(jnp.exp(log_bandwidth))
        return jnp.log(cu.risk(key, MODEL, cu.statistics.Mean(), weights, n=n, replicates=run.replicates(40)).mean)

    optimizer, position, path = optax.sgd(optax.linear_schedule(0.3, 0.02, 30)), jnp.log(0.3), []
    state = optimizer.init(position)
    for key in jax.random.split(jax.random.key(0), 30):
        value, slope = log_risk(position, key)
        path.append(np.exp([position, value]))
        update, state = optimizer.update(slope, state)
        position = optax.apply_updates(position, update)

    # It minimises σ²·∫K² / (n·h) + h⁴·∫m″² / 4.
    theory = (0.25 / (2 * np.sqrt(np.pi) * n * np.pi**4 / 2)) ** 0.2
    found = float(jnp.exp(position))
    run.claim(
        f"from 0.3 it reaches {found:.4f}; the asymptotic optimum is {theory:.4f}", abs(found / theory - 1) < 0.1
    )

    figure, (axes,) = panels(1)
    axes.plot(*np.transpose(path), ".-", label="steps")
    axes.axvline(theory, color="k", linestyle=":", label="theory")
    axes.set(xlabel="bandwidth", ylabel="risk", yscale="log")
    axes.legend(frameon=False)
    run.save(figure)
