"""Large jobs, each in a new process: the time of a first call, compilation included, and the peak memory."""

import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

import jaxcondu as cu

from .timing import peak_bytes

s, GAUSSIAN = cu.statistics, cu.weights.Kernel(0.25)

# The statistic, the weights, n, the number of queries, and whether to take the gradient in the bandwidth.
JOBS = {
    "Custom, k = 2": (s.Custom(lambda a, b: abs(a - 2 * b), 2), GAUSSIAN, 50_000, 256, False),
    "Custom, k = 2, gradient": (s.Custom(lambda a, b: abs(a - 2 * b), 2), GAUSSIAN, 50_000, 256, True),
    "Custom, k = 3": (s.Custom(lambda a, b, c: abs(a + b - 2 * c), 3), GAUSSIAN, 1000, 64, False),
    "Custom, k = 3, gradient": (s.Custom(lambda a, b, c: abs(a + b - 2 * c), 3), GAUSSIAN, 1000, 64, True),
    "Custom, k = 4, Nearest(20)": (
        s.Custom(lambda a, b, c, d: abs(a * b - c + d), 4),
        cu.weights.Nearest(20),
        100_000,
        256,
        False,
    ),
    "KendallTau": (s.KendallTau(), GAUSSIAN, 200_000, 256, False),
    "SpearmanRho": (s.SpearmanRho(), GAUSSIAN, 100_000, 256, False),
    "Variance": (s.Variance(), GAUSSIAN, 1_000_000, 256, False),
    "Greater": (s.Greater(), GAUSSIAN, 1_000_000, 256, False),
}


def run(name: str) -> tuple[float, float]:
    statistic, weights, n, count, gradient = JOBS[name]
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=n), rng.normal(size=(n, 2) if statistic.width == 2 else n)
    at = cu.tuples(*rng.normal(size=(statistic.order, count)))

    def total(weights: cu.weights.Weights) -> jax.Array:
        return cu.estimate(statistic, weights, x, y, at).sum()

    start = time.perf_counter()
    assert np.isfinite(jax.tree.leaves((jax.grad(total) if gradient else total)(weights))).all()
    return time.perf_counter() - start, peak_bytes()


def main(words: Sequence[str]) -> None:
    print("\n| large job | n | queries | first call | peak memory |\n| --- | --- | --- | --- | --- |")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, (_, _, n, count, _) in JOBS.items():
            if not words or "large" in words:
                seconds, peak = pool.submit(run, name).result()
                print(f"| {name} | {n:,} | {count} | {seconds:.1f} s | {peak / 1e9:.2f} GB |", flush=True)
