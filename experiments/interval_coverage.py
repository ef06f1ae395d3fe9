"""How often default 95% intervals and bands cover a constant truth, at n = 2,000."""

import functools

import jax
import jax.numpy as jnp
import pandas as pd

import jaxcondu as cu
from jaxcondu import processes, statistics

from .harness import Run

# The statistic, its truth, and its queries around a point.
STATISTICS = {
    "Mean": (statistics.Mean(), 0, lambda point: point),
    "Variance": (statistics.Variance(), 1, lambda point: point),
    "KendallTau": (statistics.KendallTau(), 0.3, lambda point: point),
    "Greater": (statistics.Greater(), 0.5, lambda point: cu.tuples(point - 0.5, point + 0.5)),
}
# The noise's coefficient, whether X is time on [−1, 1] or an AR1(0.7), and the bandwidth.
ORDINARY = {"independent noise": (0.0, False, 0.25), "noise 0.7": (0.7, False, 0.25)}
HARD = {
    "noise 0.9": (0.9, False, 0.25),
    "noise 0.7, X = time": (0.7, True, 0.05),
    "noise 0.7, effective size 70": (0.7, False, 0.035),
    "noise 0.7, X = time, effective size 70": (0.7, True, 0.02),
}


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def coverage(name, n, simultaneous, keys, coefficient, is_time, bandwidth):
    statistic, truth, around = STATISTICS[name]
    covariate, noise = processes.AR1(0.7), processes.AR1(coefficient, jnp.sqrt(1 - coefficient**2))
    model = cu.models.Regression(covariate, 0, 1, noise)
    model = cu.models.Copula(covariate, truth, noise) if name == "KendallTau" else model

    def covers(key):
        x, y = model.sample(key, n)
        problem = statistic, cu.weights.Kernel(bandwidth), jnp.where(is_time, jnp.linspace(-1, 1, n), x), y
        if simultaneous:
            result = cu.band(jax.random.fold_in(key, 9), *problem, around(jnp.linspace(-1.5, 1.5, 10)), draws=300)
        else:
            result = cu.interval(*problem, around(0.0))
        return ((result.lower <= truth) & (truth <= result.upper)).all()

    return jax.lax.map(covers, keys).mean()


def main(run: Run) -> None:
    n, keys = 40 if run.tiny else 2000, jax.random.split(jax.random.key(0), run.replicates(2000))

    def table(settings, simultaneous, keys):
        return pd.DataFrame(
            {
                name: {
                    label: float(coverage(name, n, simultaneous, keys, *each)) for label, each in settings.items()
                }
                for name in run.some(STATISTICS)
            }
        )

    intervals, bands = table(ORDINARY | HARD, False, keys), table(ORDINARY, True, keys[::4])
    run.show(pd.concat({"intervals": intervals, "bands": bands}))
    run.claim("intervals cover 92% to 98% in the first two settings", abs(intervals[:2] - 0.95) <= 0.03)
    run.claim("and at least 88% in the hard ones", intervals[2:] >= 0.88)
    run.claim("bands over ten points cover at least 90%", bands >= 0.9)
