"""Evidence, not proof: Hilbert weights at orders 2 and 3 under dependence, which neither paper covers."""

import jax.numpy as jnp

import jaxcondu as cu
from jaxcondu import processes, statistics

from .harness import Run, falls


def main(run: Run) -> None:
    results = cu.Study(
        models={
            "AR(1) covariate and noise": cu.models.Regression(processes.AR1(0.7), jnp.sin, 0.5, processes.AR1(0.5))
        },
        statistics=run.some(
            {
                "Variance": statistics.Variance(),
                "Greater": statistics.Greater(),
                "Product(3)": statistics.Product(3),
            }
        ),
        weights={"a = 1": cu.weights.Hilbert(), "a = 2": cu.weights.Hilbert(2)},
        sizes=run.sizes(500, 10_000),
        replicates=run.replicates(200),
        measure="joint",
        points=64,
    ).run(progress=False)
    run.show(results.rates.set_index(["statistic", "weights"])[["rate", "standard_error"]])
    run.claim("with a = 1 the risk falls, slowly", falls(results.rates.query("weights == 'a = 1'")))
    run.claim("with a = 2 it does not", ~falls(results.rates.query("weights == 'a = 2'")))
    run.save(results.plot())
