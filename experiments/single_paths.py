"""Harel and Puri's Corollary 2.1: for a bounded h, the estimate converges along each growing path."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcondu as cu

from .harness import Run, panels

MODEL = cu.models.Regression(cu.processes.AR1(0.7), jnp.sin)
GREATER, AT = cu.statistics.Greater(), cu.tuples(0.5, -0.5)


def main(run: Run) -> None:
    length = run.sizes(200_000)[-1]
    sizes = np.geomspace(max(length / 1000, 30), length, 31).round()

    def path(key):
        x, y = MODEL.sample(key, length)

        def first(n):
            return cu.estimate(GREATER, cu.weights.Window(n**-0.2), x, y, AT, sample_weight=jnp.arange(length) < n)

        return jax.lax.map(first, sizes)

    paths = jax.lax.map(path, jax.random.split(jax.random.key(0), run.replicates(30)))
    errors = np.asarray(paths - cu.truth(GREATER, MODEL, AT))
    early, late = abs(errors[:, :10]).max(1), abs(errors[:, 21:]).max(1)
    run.claim(
        f"on each of {len(errors)} paths the largest error shrinks: at most {early.max():.3f} in the first "
        f"decade of n, and {late.max():.3f} in the last",
        (late < early) & (late < 0.04),
    )

    figure, (axes,) = panels(1)
    axes.plot(sizes, errors[:30].T, color="C0", alpha=0.4, linewidth=0.7)
    axes.set(xscale="log", xlabel="rows used, $n$", ylabel="$m_n - m$", title="Ranking probability on single paths")
    run.save(figure)
