"""Each row times a public call beside its peers in one run, and checks that their answers agree."""

import functools
import itertools
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr
from sklearn.neighbors import KNeighborsRegressor, RadiusNeighborsRegressor
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.tsa.vector_ar.util import varsim

import jaxcondu as cu

from . import library_peers, numpy_peers
from .functions import contrast, distance, stretched, total
from .timing import added_memory, measure, product_rate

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
    # What is compared of each answer, where the answers themselves are random.
    summary: Callable[[Any], Any] = lambda answer: answer
    # How closely they must agree.
    tolerance: float = 1e-3
    turns: int = 5


def normal(*shapes: int | tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def ours(statistic: Any, weights: Any, x: np.ndarray, y: np.ndarray, *slots: np.ndarray) -> Callable[[], Any]:
    return lambda: cu.estimate(statistic, weights, x, y, slots[0] if len(slots) == 1 else cu.tuples(*slots))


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
            Peer("KeOps", functools.partial(library_peers.keops_mean, x, y, points), 3),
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
    wdm = functools.partial(library_peers.wdm_tau, x, y, points)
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
        peers = [Peer("NumPy", peer, target)]
        if (k, symmetric) == (2, True):
            table = functools.cache(functools.partial(h, y[:, None], y))
            one = functools.partial(library_peers.u_stats_pairs, table, x, slots[0][:1])
            peers.append(Peer("u-stats, scaled", one, None, count))
        yield Row(
            f"Custom, k = {k}, {'symmetric, diagonal' if symmetric else 'tuples'}",
            ours(cu.statistics.Custom(h, k, symmetric), GAUSSIAN, x, y, *slots),
            peers,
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


def tuning_rows() -> Iterator[Row]:
    x, noise = normal(2000, 2000)
    y = np.sin(x) + noise / 2
    peers = [Peer("statsmodels", lambda: abs(KernelReg(y, x, "c", "lc", bw="cv_ls").bw), 20)]
    if library_peers.R:
        peers.append(Peer("R's np", library_peers.np_bandwidth(x, y), None))
    call = functools.partial(cu.tune, cu.statistics.Mean(), GAUSSIAN, x, y)
    yield Row("tune, Mean", lambda: call().weights.bandwidth[None], peers, tolerance=3e-3, turns=3)
    sample = cu.models.Copula(cu.processes.AR1(0.7), lambda x: jnp.sin(x) / 2).sample(jax.random.key(0), 5000)
    yield Row("tune, KendallTau", lambda: cu.tune(cu.statistics.KendallTau(), GAUSSIAN, *sample), [], turns=3)


def path_rows() -> Iterator[Row]:
    count, n, matrix, rng = 1000, 10_000, np.array([[0.5, 0.3], [-0.2, 0.4]]), np.random.default_rng(0)
    keys, filters = jax.random.split(jax.random.key(0), count), (np.float32([1]), np.float32([1, -0.7]))

    def first_autocovariance(paths: Any) -> np.ndarray:
        series = np.asarray(paths).reshape(count, n, -1)[..., 0]
        return np.mean(series[:, 1:] * series[:, :-1], dtype=float)[None]

    for name, process, peer in [
        (
            "AR1",
            cu.processes.AR1(0.7),
            Peer("lfilter", lambda: lfilter(*filters, rng.standard_normal((count, n), np.float32)), 2),
        ),
        (
            "VARMA",
            cu.processes.VARMA(matrix),
            Peer("statsmodels", lambda: varsim(matrix[None], None, np.eye(2), n, nsimulations=count), 2),
        ),
    ]:
        paths = jax.jit(jax.vmap(functools.partial(process.sample, n=n)))
        yield Row(
            f"paths, {name}", functools.partial(paths, keys), [peer], summary=first_autocovariance, tolerance=0.01
        )


def study_row() -> Row:
    model, mean, n = cu.models.Regression(cu.processes.AR1(0.7), jnp.sin, 0.5), cu.statistics.Mean(), 100
    grid = {"models": {"sine": model}, "statistics": {"Mean": mean}, "weights": {"Kernel": GAUSSIAN}}
    study = cu.Study(**grid, sizes=[n], replicates=10**6)

    def saved() -> np.ndarray:
        with tempfile.TemporaryDirectory() as directory:
            return study.run(directory, progress=False).losses["loss"].to_numpy()

    plain = functools.partial(cu.risk, study.key("sine", n), model, mean, GAUSSIAN, n=n, replicates=10**6)
    return Row("Study, saved to disk", saved, [Peer("plain risk", lambda: plain().losses, 0.91)], turns=2)


def check_agreement(row: Row, result: Any, theirs: Any) -> None:
    name, result, theirs = row.name, row.summary(result), row.summary(theirs)
    if isinstance(result, cu.Risk):  # the two simulations draw different samples
        error = np.hypot(result.standard_error, np.std(theirs) / np.sqrt(len(theirs)))
        np.testing.assert_allclose(result.mean, np.mean(theirs), atol=4 * error, err_msg=name)
    else:
        # Where rows tie at the edge of a neighbourhood, libraries differ on which of them count.
        close = np.isclose(result[: len(theirs)], theirs, rtol=row.tolerance, atol=1e-4, equal_nan=True)
        assert close.mean() > 0.99, f"{name}: only {close.mean():.0%} of the answers agree"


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
    print(
        "| row | time | compile | memory | against | ratio | target |\n| --- | --- | --- | --- | --- | --- | --- |"
    )
    groups = risk_rows(), mean_rows(), [kendall_row()], custom_rows(), [window_row()], tuning_rows(), path_rows()
    for row in itertools.chain(*groups, [study_row()]):
        if words and not any(word in row.name for word in words):
            continue
        (result, seconds, compiling), *others = measure(
            row.call, *(peer.call for peer in row.peers), turns=row.turns
        )
        lines = [] if row.flops is None else [("the product rate", row.flops / rate / seconds, 0.7)]
        for peer, (theirs, their_seconds, _) in zip(row.peers, others):
            check_agreement(row, result, theirs)
            lines.append((peer.name, their_seconds * peer.scale / seconds, peer.target))
        start = f"{row.name} | {seconds * 1e3:.0f} ms | {compiling:.1f} s | {added_memory(row.call) / 1e6:.0f} MB"
        if not lines:
            print(f"| {start} | | | |", flush=True)
        for against, ratio, target in lines:
            verdict = "" if target is None else f"{target}×" + (", missed" if ratio < target else "")
            print(f"| {start} | {against} | {ratio:.{2 if ratio < 1.3 else 1}f}× | {verdict} |", flush=True)
            start = " | | |"
