"""Time combinations that no row of the benchmark covers: `python -m experiments.benchmark.sweep [words]`.

Each line gives nanoseconds for one row and one query, so a cell that is out of line with its neighbours shows.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w

from .functions import stretched
from .timing import measure

STATISTICS = {
    "Mean": s.Mean(),
    "Label": s.Label(lambda y: y > 0, 1, 2),
    "Variance": s.Variance(),
    "Correlation": s.Correlation(),
    "CentralMoment(3)": s.CentralMoment(3),
    "Product(3)": s.Product(3),
    "Greater": s.Greater(),
    "Maximum(3)": s.Maximum(3),
    "KendallTau": s.KendallTau(),
    "SpearmanRho": s.SpearmanRho(),
    "Custom": s.Custom(stretched, 2),
}
WEIGHTS = {"Kernel": w.Kernel(0.3), "Window": w.Window(0.3), "Nearest": w.Nearest(40), "Hilbert": w.Hilbert()}
BASE = {
    "call": "estimate",
    "weights": "Kernel",
    "at": "diagonal",
    "n": 3001,
    "queries": 301,
    "d": 1,
    "data": "normal",
}


def cells() -> Iterator[dict[str, Any]]:
    """Every statistic through every call, and one change at a time for a few."""
    for name, statistic in STATISTICS.items():
        changes = [{}, {"call": "grad"}, {"call": "interval"}] + [{"at": "tuples"}] * (statistic.order > 1)
        if name in ("Mean", "Variance", "Greater"):
            changes += [{"weights": other} for other in list(WEIGHTS)[1:]]
            changes += [{"call": "vmap"}, {"call": "float64"}, {"d": 20}, {"data": "tied"}, {"data": "clustered"}]
            changes += [{"n": 51, "queries": 100_001}, {"n": 1_000_001, "queries": 1}, {"n": 300_001}]
        yield from ({"statistic": name} | change for change in changes)


def prepare(statistic: str, call: str, weights: str, at: str, n: int, queries: int, d: int, data: str) -> Callable:
    rng, h, v = np.random.default_rng(0), STATISTICS[statistic], WEIGHTS[weights]
    x, y, slots = (
        rng.normal(size=(n, d)),
        rng.normal(size=(n, h.width or 1)),
        rng.normal(size=(h.order, queries, d)),
    )
    x, y = {"normal": (x, y), "tied": (x.round(), y.round()), "clustered": (x / 50 + 9 * np.sign(x), y)}[data]
    problem = x, y.squeeze(), slots[0] if at == "diagonal" else cu.tuples(*slots)

    def total(weights: w.Weights, *problem: Any) -> jax.Array:
        return cu.estimate(h, weights, *problem).sum()

    if call == "grad":
        return functools.partial(jax.jit(jax.grad(total)), v, *problem)
    if call == "vmap":
        return functools.partial(
            jax.jit(jax.vmap(total, (None, 0, 0, None))), v, x[None], problem[1][None], problem[2]
        )
    function = cu.interval if call == "interval" else cu.estimate
    return functools.partial(jax.enable_x64(call == "float64")(function), h, v, *problem)


if __name__ == "__main__":
    for cell in cells():
        label = ", ".join(value if isinstance(value, str) else f"{name} {value:,}" for name, value in cell.items())
        if all(word in label for word in sys.argv[1:]):
            cell = BASE | cell
            (_, seconds, compiling), *_ = measure(prepare(**cell), turns=3, spell=0.05)
            each = seconds / cell["n"] / cell["queries"] * 1e9
            print(f"{label:45} {each:8.2f} ns   compiles in {compiling:4.1f} s", flush=True)
            jax.clear_caches()
