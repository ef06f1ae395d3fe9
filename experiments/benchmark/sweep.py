"""Time what no row of the benchmark covers: `python -m experiments.benchmark.sweep [words]`.

Each statistic has a plain cell, and further cells that differ from it in a respect or two. A cell's excess is its
time for one operation over the plain cell's. Only the cells whose label holds all the words are run, with theirs.
"""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w
from jaxcondu.sklearn import Regressor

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
    "Gini": s.GiniMeanDifference(),
    "AUC": s.AUC(),
    "Maximum(3)": s.Maximum(3),
    "KendallTau": s.KendallTau(),
    "SpearmanRho": s.SpearmanRho(),
    "Custom": s.Custom(stretched, 2),
    "Label of pairs": s.Label(lambda a, b: a > b, 2, 2),
}
WEIGHTS = {
    "Kernel": w.Kernel(0.3),
    "Epanechnikov": w.Kernel(0.6, "epanechnikov"),
    "Window": w.Window(0.3),
    "Nearest": w.Nearest(40),
    "Hilbert": w.Hilbert(),
    "Joint": w.Joint(lambda at, rows: 1 / (1 + ((at - rows) ** 2).sum())),
}
# A value and its reverse pass, in units of the value.
REVERSE = 4


class Cell(NamedTuple):
    statistic: str
    call: str = "estimate"
    weights: str = "Kernel"
    at: str = "diagonal"
    n: int = 3001
    queries: int = 301
    d: int = 1
    data: str = "normal"

    def __str__(self) -> str:
        changed = [
            (name, value) for name, value in self._asdict().items() if value != self._field_defaults.get(name)
        ]
        return ", ".join(value if isinstance(value, str) else f"{name} {value:,}" for name, value in changed)


def changes(name: str) -> Iterator[dict[str, Any]]:
    """Every statistic meets every kind of query and each pass. One for each engine meets everything."""
    order = STATISTICS[name].order
    # A statistic that is constant on the diagonal has no influences there.
    yield {"call": "interval", "at": "tuples" if STATISTICS[name].constant_on_diagonal else "diagonal"}
    yield from [{"call": "grad"}, *[{"at": "tuples"}] * (order > 1)]
    yield from [{"at": "grid"}] * (order == 2) + [{"call": "classify"}] * (name == "Label")
    yield from [{"call": "grad", "at": "tuples"}] * (order > 2)
    if name not in ("Mean", "Variance", "Greater", "KendallTau", "Custom"):
        return
    yield from ({"weights": other} for other in ("Epanechnikov", "Window", "Nearest", "Hilbert"))
    yield from ({"call": call} for call in ("vmap", "float64", "tune", "risk"))
    yield from [{"d": 20}, {"data": "tied"}, {"data": "clustered"}, {"n": 51, "queries": 100_001}]
    yield {"n": 30_001} if name == "Custom" else {"n": 300_001, "queries": 31}
    if name in ("Mean", "Variance", "Greater"):
        yield from [{"n": 1_000_001, "queries": 1}, {"data": "sorted"}, {"weights": "Nearest", "d": 20}]
        yield from [{"weights": "Window", "data": "tied"}, {"weights": "Nearest", "data": "tied"}]
        yield from [{"weights": "Hilbert", "call": "grad"}, {"weights": "Nearest", "call": "interval"}]
        yield {"weights": "Joint", "n": 3001 if order == 1 else 201, "d": 2}
    if name == "Mean":
        yield from [{"call": "Study"}, {"call": "sklearn"}]


def problem(cell: Cell) -> tuple[np.ndarray, np.ndarray, Any]:
    rng, h = np.random.default_rng(0), STATISTICS[cell.statistic]
    x, y = rng.normal(size=(cell.n, cell.d)), rng.normal(size=(cell.n, h.width or 1))
    if cell.statistic == "AUC":
        y[:, 1] = y[:, 1] > 0
    x, y = {
        "normal": (x, y),
        "sorted": (np.sort(x, 0), np.sort(y, 0)),
        "tied": (x.round(), y.round()),
        "clustered": (x / 50 + 9 * np.sign(x), y),
    }[cell.data]
    slots = rng.normal(size=(h.order, cell.queries, cell.d))
    return x, y.squeeze(), {"diagonal": slots[0], "tuples": cu.tuples(*slots), "grid": cu.grid(*slots)}[cell.at]


def prepare(cell: Cell) -> tuple[Callable[[], Any], Callable[[Any], float]]:
    """The call, and from its result, how many plain estimates it amounts to."""
    h, v, (x, y, at) = STATISTICS[cell.statistic], WEIGHTS[cell.weights], problem(cell)
    model = cu.models.Regression(cu.processes.Normal(), np.zeros(y.shape[1:]))
    sizes: Any = {"replicates": 16, "points": cell.queries, "measure": "diagonal"}

    def total(weights: w.Weights, *problem: Any) -> jax.Array:
        return cu.estimate(h, weights, *problem).sum()

    def evaluations(tuning: cu.Tuning) -> float:
        scanned, tuples = 24, max(min(cell.n, 2048), cell.n // h.order)
        return (scanned + REVERSE * jnp.isfinite(tuning.path.losses[scanned:]).sum()) * tuples / cell.queries

    match cell.call:
        case "grad":
            return functools.partial(jax.jit(jax.grad(total)), v, x, y, at), lambda _: REVERSE
        case "vmap":
            batched = jax.jit(jax.vmap(total, (None, 0, 0, None)))
            return functools.partial(batched, v, np.stack([x] * 3), np.stack([y] * 3), at), lambda _: 3
        case "float64":
            return functools.partial(jax.enable_x64(True)(cu.estimate), h, v, x, y, at), lambda _: 2
        case "sklearn":
            return lambda: Regressor(v).fit(x, y).predict(at), lambda _: 2
        case "tune":
            return functools.partial(cu.tune, h, v, x, y, gap=0, measure="diagonal"), evaluations
        case "risk":
            return functools.partial(cu.risk, jax.random.key(0), model, h, v, n=cell.n, **sizes), lambda _: 16
        case "Study":
            grid = {"models": {"": model}, "statistics": {"": h}, "weights": {"": v}, "sizes": [cell.n]}
            return lambda: cu.Study(**grid, **sizes | {"replicates": 1000}).run(progress=False), lambda _: 1000
    passes = REVERSE if cell.call == "interval" or cell.at == "grid" else 1
    return functools.partial(getattr(cu, cell.call), h, v, x, y, at), lambda _: passes


def operations(cell: Cell) -> float:
    """Of one estimate if no row is skipped. A multiply-add in a matrix product counts for a tenth."""
    h, (x, y, at) = STATISTICS[cell.statistic], problem(cell)
    slots, pairs = 1 if cell.at == "diagonal" else h.order, cell.n * cell.queries
    plan = cu.explain(h, WEIGHTS["Joint" if cell.weights == "Joint" else "Kernel"], x, y, at)
    by_products = any(word in plan.engine for word in ("masked", "two orders", "grid"))
    # Choosing neighbours compares and counts about 25 times.
    weighing = slots * pairs * (3 * cell.d + 12 + 50 * (cell.weights == "Nearest"))
    # The data are converted, checked and copied.
    reading = 20 * (x.size + y.size)
    sorting = 20 * cell.n * math.log2(cell.n) * ("order" in plan.engine)
    # Three series, each with its products at 64 lags, for each component.
    lagged = 3 * 64 * getattr(h, "classes", 1) / 10 / REVERSE * pairs * (cell.call == "interval")
    return plan.operations / (10 if by_products else 1) + weighing + reading + sorting + lagged


def time_cell(cell: Cell, plain: float | None) -> float:
    """Print the cell's line, and return its seconds for one operation."""
    call, passes = prepare(cell)
    (result, seconds, compiling), *_ = measure(call, turns=3, spell=0.05)
    each = seconds / passes(result) / operations(cell)
    print(f"| {cell} | {seconds * 1e3:.1f} ms | {compiling:.1f} s | {each / (plain or each):.1f} |", flush=True)
    jax.clear_caches()
    return each


if __name__ == "__main__":
    print("| cell | time | compile | excess |\n| --- | --- | --- | --- |")
    for name in STATISTICS:
        cells = [Cell(name, **change) for change in changes(name)]
        if chosen := [cell for cell in cells if all(word in str(cell) for word in sys.argv[1:])]:
            plain = time_cell(Cell(name), None)
            for cell in chosen:
                time_cell(cell, plain)
