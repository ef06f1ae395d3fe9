"""Each row times a public call beside its peers in one run, and checks that their answers agree."""

import functools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyvinecopulib
from scipy.special import ndtr
from sklearn.neighbors import KNeighborsRegressor, RadiusNeighborsRegressor
from statsmodels.nonparametric.kernel_regression import KernelReg

import jaxcondu as cu

from . import numpy_peers

GAUSSIAN = cu.weights.Kernel(numpy_peers.BANDWIDTH)


class Peer(NamedTuple):
    name: str
    call: Callable[[], Any]
    target: float | None
    # A slow peer does only the first queries, and its time is multiplied by this.
    scale: float = 1


class Row(NamedTuple):
    name: str
    call: Callable[[], Any]
    peers: Sequence[Peer]
    # The arithmetic that the matrix products cannot do without, where the row is measured against their rate.
    flops: float | None = None


def normal(*shapes: int | tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def ours(statistic: Any, weights: Any, x: np.ndarray, y: np.ndarray, *slots: np.ndarray) -> Callable[[], Any]:
    return lambda: cu.estimate(statistic, weights, x, y, slots[0] if len(slots) == 1 else cu.tuples(*slots))


# These serve both libraries.
def distance(a: Any, b: Any) -> Any:
    return abs(a - b)


def stretched(a: Any, b: Any) -> Any:
    return abs(a - 2 * b)


def total(a: Any, b: Any, c: Any) -> Any:
    return abs(a + b + c)


def contrast(a: Any, b: Any, c: Any) -> Any:
    return abs(a + b - 2 * c)


def risk_rows() -> Iterator[Row]:
    s, model = cu.statistics, cu.models.Regression(cu.processes.Normal(), jnp.sin, 0.5)
    custom, pairs = s.Custom(distance, 2, symmetric=True), numpy_peers.pairs
    greater = lambda a, b: (a > b).astype(np.float32)  # noqa: E731
    mean_distance = lambda gap: gap + 1 / np.sqrt(np.pi)  # noqa: E731
    for name, statistic, weights, estimator, h, truth, slots, target in [
        (
            "Variance",
            s.Variance(),
            GAUSSIAN,
            pairs,
            lambda a, b: (a - b) ** 2 / 2,
            lambda gap: gap**2 / 2 + 0.25,
            2,
            10,
        ),
        ("Greater", s.Greater(), GAUSSIAN, pairs, greater, lambda gap: ndtr(gap * 2**0.5), 2, 8),
        ("Custom, symmetric", custom, GAUSSIAN, pairs, distance, mean_distance, 1, 2),
        (
            "Custom, Nearest(32)",
            custom,
            cu.weights.Nearest(32),
            numpy_peers.nearest_pairs,
            distance,
            mean_distance,
            1,
            3,
        ),
    ]:
        options: Any = {"n": 2048, "replicates": 128, "measure": "product" if slots == 2 else "diagonal"}
        call = functools.partial(cu.risk, jax.random.key(0), model, statistic, weights, **options)
        peer = functools.partial(numpy_peers.risk, estimator, h, truth, slots, 2048, 128)
        yield Row(f"risk, {name}", call, [Peer("NumPy", peer, target)])


def mean_rows() -> Iterator[Row]:
    mean = cu.statistics.Mean()
    for d in (1, 3):
        x, y, points = normal((102_400, d), 102_400, (2048, d))
        smoother = KernelReg(y, x, "c" * d, reg_type="lc", bw=[numpy_peers.BANDWIDTH] * d)
        peers = [
            Peer("NumPy", functools.partial(numpy_peers.mean, x, y, points), 3),
            Peer("statsmodels, scaled", lambda smoother=smoother, at=points[:64]: smoother.fit(at)[0], None, 32),
        ]
        yield Row(f"Mean, d = {d}", ours(mean, GAUSSIAN, x, y, points), peers)
        for name, weights, regressor in [
            (
                "Nearest(100)",
                cu.weights.Nearest(100),
                KNeighborsRegressor(100, metric="chebyshev", n_jobs=-1),
            ),
            (
                "Window(0.1)",
                cu.weights.Window(0.1),
                RadiusNeighborsRegressor(0.1, metric="chebyshev", n_jobs=-1),
            ),
        ]:
            peer = Peer(
                "scikit-learn",
                lambda r=regressor, data=(x, y), at=points: r.fit(*data).predict(at),
                2 if d == 1 else 1,
            )
            yield Row(f"Mean, {name}, d = {d}", ours(mean, weights, x, y, points), [peer])


def kendall_row() -> Row:
    x, y, points = normal(20_480, (20_480, 2), 256)
    y[:, 1] += y[:, 0] * np.sin(x)
    u, v = np.ascontiguousarray(y.T, float)

    def wdm() -> list[float]:
        return [pyvinecopulib.wdm(u, v, "tau", w.astype(float)) for w in numpy_peers.gaussian(points, x[None])]

    return Row("KendallTau", ours(cu.statistics.KendallTau(), GAUSSIAN, x, y, points), [Peer("wdm", wdm, 15)])


def custom_rows() -> Iterator[Row]:
    for h, k, n, count, symmetric, target in [
        (distance, 2, 20_000, 256, True, 2),
        (stretched, 2, 20_000, 256, False, None),
        (total, 3, 400, 128, True, 3),
        (contrast, 3, 400, 128, False, None),
    ]:
        x, y, *slots = normal(n, n, *[count] * (1 if symmetric else k))
        peer = functools.partial(numpy_peers.pairs if k == 2 else numpy_peers.triples, h, x, y, slots)
        yield Row(
            f"Custom, k = {k}, {'symmetric, diagonal' if symmetric else 'tuples'}",
            ours(cu.statistics.Custom(h, k, symmetric), GAUSSIAN, x, y, *slots),
            [Peer("NumPy", peer, target)],
            None if symmetric else 2 * n**k * count,
        )


class AnyWeights(cu.weights.ProductWeights):
    """A window that does not declare its reach, and so goes to the masked engine."""

    wide_ranging = False

    def weigh(self, point: jax.Array, x: jax.Array, present: jax.Array) -> jax.Array:
        return cu.weights.Window(0.1).weigh(point, x, present)


def window_row() -> Row:
    statistic, (x, y, points) = cu.statistics.Custom(stretched, 2), normal(20_000, 20_000, 256)
    peers = [
        Peer("the masked engine", ours(statistic, AnyWeights(), x, y, points), 10),
        Peer("NumPy", functools.partial(numpy_peers.window_pairs, stretched, x, y, points, 0.1), 2),
    ]
    return Row("Custom, k = 2, Window(0.1)", ours(statistic, cu.weights.Window(0.1), x, y, points), peers)


class Timing(NamedTuple):
    result: Any
    # The median of the warm calls.
    seconds: float
    # How much longer the first call took.
    compiling: float


def measure(*calls: Callable[[], Any]) -> list[Timing]:
    """The calls take turns, so that a slow spell of the machine falls on all of them."""
    results, times = [None] * len(calls), [[] for _ in calls]
    for _ in range(5):
        for index, call in enumerate(calls):
            time.sleep(0.2)  # lets the previous library's threads stop spinning
            end = time.perf_counter() + 0.3
            while (start := time.perf_counter()) < end:
                results[index] = jax.block_until_ready(call())
                times[index].append(time.perf_counter() - start)
    warm = [statistics.median(each[1:]) for each in times]
    return [Timing(result, median, each[0] - median) for result, median, each in zip(results, warm, times)]


def check_agreement(name: str, result: Any, theirs: Any) -> None:
    if isinstance(result, cu.Risk):  # the two simulations draw different samples
        error = np.hypot(result.standard_error, np.std(theirs) / np.sqrt(len(theirs)))
        np.testing.assert_allclose(result.mean, np.mean(theirs), atol=4 * error, err_msg=name)
    else:
        # Where rows tie at the edge of a neighbourhood, libraries differ on which of them count.
        close = np.isclose(result[: len(theirs)], theirs, rtol=1e-3, atol=1e-4, equal_nan=True)
        assert close.mean() > 0.99, f"{name}: only {close.mean():.0%} of the answers agree"


def product_rate(side: int) -> float:
    matrix = jnp.ones((side, side))
    return 2 * side**3 / measure(lambda: jnp.matmul(matrix, matrix, precision="highest"))[0].seconds


def main(words: Sequence[str]) -> None:
    warnings.filterwarnings("ignore", "One or more samples have no neighbors")
    warnings.filterwarnings("ignore", category=FutureWarning)
    rate = max(product_rate(side) for side in (1024, 2048, 4096))
    x, y, points = normal(200, 200, 50)
    small = measure(ours(cu.statistics.Variance(), GAUSSIAN, x, y, points))[0].seconds
    print(
        f"jax {jax.__version__} on {jax.default_backend()}. Matrix products: {rate / 1e9:.0f} GFLOP/s.",
        end=" ",
    )
    print(f"A warm call on 200 rows: {small * 1e3:.2f} ms.\n")
    print("| row | time | compile | against | ratio | target |\n| --- | --- | --- | --- | --- | --- |")
    for row in [*risk_rows(), *mean_rows(), kendall_row(), *custom_rows(), window_row()]:
        if words and not any(word in row.name for word in words):
            continue
        (result, seconds, compiling), *others = measure(row.call, *(peer.call for peer in row.peers))
        lines = [] if row.flops is None else [("the product rate", row.flops / rate / seconds, 0.7)]
        for peer, (theirs, their_seconds, _) in zip(row.peers, others):
            check_agreement(row.name, result, theirs)
            lines.append((peer.name, their_seconds * peer.scale / seconds, peer.target))
        start = f"{row.name} | {seconds * 1e3:.0f} ms | {compiling:.1f} s"
        for against, ratio, target in lines:
            verdict = "" if target is None else f"{target}×" + (", missed" if ratio < target else "")
            print(f"| {start} | {against} | {ratio:.{2 if ratio < 1 else 1}f}× | {verdict} |", flush=True)
            start = " | |"
