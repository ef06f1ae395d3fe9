"""Harel and Puri's condition (1.1) is sufficient but not necessary: the risk falls on both sides of it."""

import jax.numpy as jnp

import jaxcondu as cu
from jaxcondu.processes import Sticky

from .harness import Run, falls


def mean(x):
    return jnp.cos(jnp.pi * x)


def main(run: Run) -> None:
    # The noise mixes as slowly as the covariate does.
    models = {f"β(m) ~ m^−{a:g}": cu.models.Regression(Sticky(a), mean, 1.0, Sticky(a)) for a in (6, 3, 1.5, 0.5)}
    results = cu.Study(
        models=models,
        statistics={"Variance": cu.statistics.Variance()},
        weights={"Kernel": lambda n: cu.weights.Kernel(0.15 * n**-0.2)},
        sizes=run.sizes(250, 2000, 16_000),
        replicates=run.replicates(1200),
        measure="joint",
        points=16,
    ).run(progress=False)
    rates = results.rates.set_index("model")
    rates["meets (1.1)"] = [bool(model.meets_mixing_condition(2)) for model in models.values()]
    run.show(rates[["meets (1.1)", "rate", "standard_error"]])
    run.claim("the risk falls where (1.1) holds for r = 2", falls(rates[rates["meets (1.1)"]]))
    run.claim("it also falls where (1.1) fails", falls(rates[~rates["meets (1.1)"]]))
    run.save(results.plot())
