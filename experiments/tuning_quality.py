"""The risk of tuned bandwidths beside that of the best fixed one."""

import jax.numpy as jnp
import numpy as np

import jaxcondu as cu
from jaxcondu import processes, statistics
from jaxcondu.weights import Kernel

from .harness import Run, panels

REGRESSION = cu.models.Regression(processes.AR1(0.7), jnp.sin, lambda x: 0.5 + 0.25 * jnp.cos(x))
COPULA = cu.models.Copula(processes.AR1(0.7), lambda x: 0.5 * jnp.sin(x))
TREND = cu.models.Regression(processes.Time(), lambda t: jnp.sin(2 * jnp.pi * t), 0.5, processes.AR1(0.7))

# The model, the statistic, n, the least fixed bandwidth to try, and the most that tuning may cost.
CASES = {
    "Mean": (REGRESSION, statistics.Mean(), 1000, 0.1, 1.5),
    "Variance": (REGRESSION, statistics.Variance(), 1000, 0.1, 1.5),
    "KendallTau": (COPULA, statistics.KendallTau(), 1000, 0.1, 1.5),
    "a trend in serial noise": (TREND, statistics.Mean(), 500, 0.02, 2),
}


def main(run: Run) -> None:
    figure, each = panels(2, 2)
    for axes, (name, (model, statistic, n, least, allowed)) in zip(each, run.some(CASES).items()):
        bandwidths = least * 1.2 ** np.arange(12)
        tuned = {"tuned": cu.Tuned(Kernel(1))} | ({"gap 0": cu.Tuned(Kernel(1), gap=0)} if model is TREND else {})
        risks = cu.Study(
            models={name: model},
            statistics={name: statistic},
            weights={f"{bandwidth:.3f}": Kernel(bandwidth) for bandwidth in bandwidths} | tuned,
            sizes=[40 if run.tiny else n],
            replicates=run.replicates(200),
            measure="diagonal",
        ).run(progress=False).table.set_index("weights")["risk"]  # fmt: skip
        ratios = risks / risks.iloc[:12].min()
        run.claim(f"{name}: {ratios['tuned']:.2f} times the best risk, below {allowed}", ratios["tuned"] < allowed)
        if model is TREND:
            run.claim(f"with no gap it is {ratios['gap 0']:.1f} times", ratios["gap 0"] > allowed)
        axes.plot(bandwidths, ratios.iloc[:12], ".-", label="fixed")
        axes.axhline(ratios["tuned"], color="C1", label="tuned")
        axes.set(xlabel="bandwidth", ylabel="risk over the least", title=name, ylim=(0.9, 3))
    each[0].legend(frameon=False)
    run.save(figure)
