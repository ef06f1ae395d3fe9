"""Harel and Puri's Theorems 2.1 to 2.4: the L_r risk falls, at the rate n^(−2r/(4+d)) whatever the order.

The margins are uniform and m is flat at the boundary, since tails and boundary bias would slow the rate.
"""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxcondu as cu
from jaxcondu import processes, statistics, weights

from .harness import Run, falls


def mean(x):
    return jnp.cos(jnp.pi * x).mean()


def model(d, coefficient):
    return cu.models.Regression(processes.UniformMargins(processes.VARMA(coefficient * np.eye(d))), mean, 0.5)


def ball(points, rows, bandwidth):
    """General weights: a radial kernel on the whole tuple, which is not a product over its slots."""
    return jnp.maximum(1 - ((points - rows) ** 2).sum() / bandwidth**2, 0)


def main(run: Run) -> None:
    orders = {"k = 1": statistics.Mean(), "k = 2": statistics.Greater(), "k = 3": statistics.Product(3)}
    for d in [1] if run.tiny else [1, 2]:

        def width(n, d=d):
            return 0.45 * n ** (-1 / (4 + d))

        named = {
            "Window": lambda n: weights.Window(width(n)),
            "Nearest": lambda n, d=d: weights.Nearest(round(n * (1.6 * width(n)) ** d)),
            "Kernel": lambda n: weights.Kernel(0.55 * width(n)),
        }
        models = run.some({"weak dependence": model(d, 0.3), "strong dependence": model(d, 0.9)})
        grid = {"measure": "joint", "r": [1, 2, 4], "points": 32}
        results = cu.Study(
            models=models,
            statistics=run.some(orders),
            weights=run.some(named),
            sizes=run.sizes(400, 3200),
            replicates=run.replicates(120),
            **grid,
        ).run(progress=False)
        general = cu.Study(
            models={"strong dependence": model(d, 0.9)},
            statistics=run.some(dict(list(orders.items())[:2])),
            weights={"Joint": lambda n: weights.Joint(Partial(ball, bandwidth=1.4 * width(n)))},
            sizes=run.sizes(40, 240),
            replicates=run.replicates(50),
            **grid,
        ).run(progress=False)

        for name, rates in [("window, neighbour and kernel", results.rates), ("general", general.rates)]:
            run.claim(f"d = {d}: the risk falls in all {len(rates)} cases with {name} weights", falls(rates))
        rates = results.rates.assign(theory=-2 * results.rates["r"] / (4 + d))
        run.claim(
            f"d = {d}: each rate is at least 80% of the usual one, within three standard errors",
            rates["rate"] - 3 * rates["standard_error"] < 0.8 * rates["theory"],
        )
        run.show(rates.groupby(["r", "theory"])["rate"].agg(["min", "median", "max"]))
        run.save(results.plot(r=2), f"-d{d}")
