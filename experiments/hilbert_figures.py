"""Devroye, Györfi and Krzyżak's Figures 1 to 4, on data of our own; interpolation (§6); discrimination (§7)."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcondu as cu

from .harness import Run, falls, panels

MEAN = cu.statistics.Mean()


def wave(x):
    return jnp.sin(2 * jnp.pi * x)


def main(run: Run) -> None:
    x, y = cu.models.Regression(cu.processes.Uniform(), wave, 0.3).sample(jax.random.key(0), 60)
    points = np.sort(np.append(np.linspace(0, 1, 2000), x))
    figure, each = panels(2, 2, sharex=True, sharey=True)
    for axes, a in zip(each, (4, 1, 1 / 2, 1 / 4)):
        weights = cu.weights.Hilbert(a)
        run.claim(f"§6, a = {a:g}: m_n(X_i) = Y_i", abs(cu.estimate(MEAN, weights, x, y, x) - y) < 1e-5)
        axes.plot(points, cu.estimate(MEAN, weights, x, y, points), linewidth=0.8)
        axes.plot(points, wave(points), "C1--", x, y, "k.", markersize=3)
        axes.set_title(f"$a = {a:g}$")
    run.save(figure)

    results = cu.Study(
        models={"a sign seen through noise": cu.models.Latent(cu.processes.Discrete([0.5, 0.5], [-1, 1]), 1.0)},
        statistics={"Label": cu.statistics.Label(lambda y: y > 0, order=1, classes=2)},
        weights={"Hilbert": cu.weights.Hilbert()},
        sizes=run.sizes(30, 500, 8000),
        replicates=run.replicates(500),
    ).run(progress=False)
    errors, bayes = results.table["risk"].to_numpy().round(3), results.table["bayes"].mean()
    run.claim(f"§7: L_n falls towards L* = {bayes:.3f}: {errors}", falls(results.rates))
    run.save(results.plot(), "-rule")
