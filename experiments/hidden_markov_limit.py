"""In Harel and Puri's example (3.6)-(3.7), the estimator does not converge to their (1.2).

Nearly all tuples are far apart in time, while (1.2) conditions on consecutive covariates.
"""

import numpy as np

import jaxcondu as cu

from .harness import Run, mean_and_error, panels


def consecutive_product(b: float) -> float:
    """E[Y_1·Y_2 | X_1 = X_2 = 1], for a = 1 and standard normal noises."""
    prior = np.array([[1, b], [b, 1]]) / (1 - b**2)
    gain = prior @ np.linalg.inv(prior + np.eye(2))
    return gain.sum(1).prod() + (prior - gain @ prior)[0, 1]


def main(run: Run) -> None:
    estimates = cu.Study(
        models={"(3.6)-(3.7)": cu.models.Latent(cu.processes.AR1(0.8), 1.0)},
        statistics={"product": cu.statistics.Product(2)},
        weights={"Kernel": lambda n: cu.weights.Kernel(n**-0.25)},
        sizes=run.sizes(500, 32_000),
        replicates=run.replicates(200),
        measure="joint",
        at=1.0,
        points=1,
    ).run(progress=False).estimates  # fmt: skip
    by_size = estimates.pivot(index="replicate", columns="n", values="estimate")
    (means, errors), limit, printed = mean_and_error(by_size), estimates["truth"][0], consecutive_product(0.8)
    run.claim(
        f"at x = (1, 1) the estimate is {means[-1]:.4f} ± {errors[-1]:.4f}, beside `truth` = {limit:.4f}",
        abs(means[-1] - limit) < 3 * errors[-1] + 0.003,  # the smoothing bias is about −0.002
    )
    run.claim(f"(1.2) is {printed:.4f}, far from it", printed - means[-1] > 20 * errors[-1])

    figure, (axes,) = panels(1)
    axes.errorbar(by_size.columns, means, by_size.std(), marker="o", label="$m_n$, ± its deviation")
    axes.axhline(limit, color="C1", linestyle="--", label="truth")
    axes.axhline(printed, color="k", linestyle=":", label="(1.2)")
    axes.set(xscale="log", xlabel="$n$", title="$h = y_1 y_2$ at $x = (1, 1)$")
    axes.legend(frameon=False, loc="center right")
    run.save(figure)
