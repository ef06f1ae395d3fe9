"""Check and time jaxcondu on the default device within eight minutes, writing a report as it goes.

It needs jaxcondu's dependencies and nothing else. The peer is PyTorch, whose rows are left out if it is absent.
"""

import argparse
import functools
import importlib.util
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxcondu as cu
from jaxcondu import _numerics, statistics, weights
from tests.reference import assert_exact

from .functions import contrast, distance, stretched
from .timing import measure, product_rate

GAUSSIAN, MODEL = weights.Kernel(0.25), cu.models.Regression(cu.processes.Normal(), jnp.sin, 0.5)
PRESETS = jax.lax.DotAlgorithmPreset
SECONDS = 470

# Each statistic with its h for the peer, and the speed-up that is aimed at.
RISKS = {
    "Variance": (statistics.Variance(), lambda a, b: (a - b) ** 2 / 2, 10),
    "Greater": (statistics.Greater(), lambda a, b: (a > b).float(), 10),
    "Custom": (statistics.Custom(distance, 2), distance, 2),
}


class Check:
    """Each public method is a section of the report, and yields its lines."""

    def __init__(self, tiny: bool):
        self.tiny, self.rate, self.rng = tiny, float("nan"), np.random.default_rng(0)
        self.timing: Any = {"turns": 2, "spell": 0.001 if tiny else 0.15}
        self.risk_size = 40 if tiny else 10_000

    def floors(self) -> Iterator[str]:
        self.rate = product_rate(64 if self.tiny else 8192, **self.timing)
        yield f"float32 products at full precision: {self.rate / 1e12:.3g} TFLOP/s"
        values = jnp.linspace(0, 1, 64 if self.tiny else 2**16)
        total = jax.jit(lambda values: jnp.exp(values[:, None] - values * values[:, None]).sum())
        yield f"exp and sum: {len(values) ** 2 / self._seconds(lambda: total(values)) / 1e9:.3g} billion a second"

    def accuracy(self) -> Iterator[str]:
        """Against the loop over permutations, with ties, a row that dominates and a query far away."""
        cases = [
            (statistics.Custom(stretched, 2), weights.Kernel(0.05)),
            (statistics.Variance(), weights.Hilbert()),
            (statistics.KendallTau(), GAUSSIAN),
            (statistics.Greater(), weights.Nearest(5)),
            (statistics.Custom(contrast, 3), weights.Window(1.25)),
        ]
        for statistic, weighting in cases[: 1 if self.tiny else None]:
            x, y = self.rng.integers(-6, 7, 13) / 4, self.rng.integers(-4, 5, (13, 2)) / 2
            slots = [np.array([0.25 * slot, -0.875, 40]) for slot in range(statistic.order)]
            for double, precision in [(False, 1e-4), (True, 1e-10)]:
                with jax.enable_x64(double):
                    assert_exact(precision, statistic, weighting, x, y if statistic.width == 2 else y[:, 0], slots)
            yield f"{type(statistic).__name__}, {type(weighting).__name__}: exact in float32 and in float64"
        error = self._product_error()
        assert error < 1e-4, error
        yield f"long matrix products: float32 is within {error:.1e} of float64"

    def products(self) -> Iterator[str]:
        for k in (2, 3):
            call, flops = self._masked(k)
            yield f"Custom, k = {k}: {flops / self._seconds(call) / self.rate:.0%} of the product rate (target 70%)"

    def risks(self) -> Iterator[str]:
        for name, (statistic, h, target) in RISKS.items():
            replicates = 4 if self.tiny else 500 if name == "Custom" else 10_000
            call = self._risk(statistic, replicates)
            ours = self._seconds(call) / replicates
            line = f"risk, {name}, {replicates:,} replicates: {ours * 1e6:.3g} µs each"
            if importlib.util.find_spec("torch"):
                peer, risk = functools.partial(torch_losses, h, statistic, self.risk_size, 8), call()
                timing = measure(lambda peer=peer: [peer(seed) for seed in range(4)], **self.timing)[0]
                theirs = np.concatenate([losses for losses, _ in timing.result])
                error = np.hypot(risk.standard_error, theirs.std() / np.sqrt(len(theirs)))
                assert abs(risk.mean - theirs.mean()) < 5 * error, (risk.mean, theirs.mean())
                seconds = min(seconds for _, seconds in timing.result) / 8
                line += f", {seconds / ours:.1f}× PyTorch's estimates alone (target {target}×)"
            yield line

    def tiles(self) -> Iterator[str]:
        for power in (20,) if self.tiny else (29, 31, 35):
            call, flops = self._masked(2, cu.Budget(memory=2**power))
            share = flops / self._seconds(call) / self.rate
            yield f"Custom, k = 2, memory 2^{power}: {share:.0%} of the product rate"

    def batches(self) -> Iterator[str]:
        for size in (2,) if self.tiny else (8, 64, 256):
            call = self._risk(
                RISKS["Variance"][0], 4 * size, batch_size=size, budget=cu.Budget(memory=2**27 * size)
            )
            yield f"risk, Variance, batches of {size}: {self._seconds(call) / (4 * size) * 1e6:.3g} µs each"

    def precisions(self) -> Iterator[str]:
        default = _numerics.PRECISION
        for preset in [PRESETS.BF16_BF16_F32_X6] + [PRESETS.TF32_TF32_F32_X3] * (jax.default_backend() == "gpu"):
            exact = self._long_product(double=True)
            try:
                _numerics.PRECISION = preset
                jax.clear_caches()
                call, flops = self._masked(2)
                share, error = flops / self._seconds(call) / self.rate, abs(self._long_product() / exact - 1).max()
            finally:
                _numerics.PRECISION = default
                jax.clear_caches()
            yield f"Custom, k = 2, {preset.name}: {share:.0%} of the product rate, relative error {error:.1e}"

    def _seconds(self, call: Callable[[], Any]) -> float:
        return measure(call, **self.timing)[0].seconds

    def _masked(self, k: int, budget: cu.Budget | None = None) -> tuple[Callable[[], Any], float]:
        n, queries = (40, 4) if self.tiny else (100_000 if k == 2 else 2000, 1024)
        x, y, *slots = (jnp.asarray(self.rng.standard_normal(size, np.float32)) for size in [n, n] + [queries] * k)
        problem = statistics.Custom(stretched if k == 2 else contrast, k), GAUSSIAN, x, y, cu.tuples(*slots)
        return functools.partial(cu.estimate, *problem, budget=budget or cu.Budget()), 2 * n**k * queries

    def _risk(self, statistic: Any, replicates: int, **options: Any) -> Callable[[], cu.Risk]:
        options |= {"n": self.risk_size, "replicates": replicates, "measure": "product"}
        return functools.partial(cu.risk, jax.random.key(0), MODEL, statistic, GAUSSIAN, **options)

    def _long_product(self, double: bool = False) -> np.ndarray:
        x, y = np.random.default_rng(1).standard_normal((2, 40 if self.tiny else 20_001), np.float32)
        with jax.enable_x64(double):
            return np.asarray(
                cu.estimate(statistics.Custom(stretched, 2), GAUSSIAN, x, y, cu.tuples(x[:64], y[:64]))
            )

    def _product_error(self) -> float:
        return abs(self._long_product() / self._long_product(double=True) - 1).max()


def torch_losses(h: Callable, statistic: Any, n: int, batch: int, seed: int) -> tuple[np.ndarray, float]:
    """A batch of losses by `bmm` on the masked matrix of h, and the seconds that it took without the truth."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    started = time.perf_counter()
    (x, noise), points = torch.randn(2, batch, n, device=device), torch.randn(2, batch, 256, 1, device=device)
    y = x.sin() + noise / 2
    a, b = torch.softmax(-8 * (points - x[:, None]) ** 2, -1)
    matrix = h(y[:, :, None], y[:, None])
    matrix.diagonal(dim1=1, dim2=2).zero_()
    others = b.sum(-1, keepdim=True, dtype=torch.float64) - b
    estimates = ((torch.bmm(a, matrix) * b).sum(-1) / (a * others).sum(-1)).cpu().numpy()
    seconds = time.perf_counter() - started
    truth = cu.truth(statistic, MODEL, cu.tuples(*points.cpu().numpy().reshape(2, -1)))
    return np.nanmean((estimates - np.reshape(truth, (batch, 256))) ** 2, 1), seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that the code runs")
    parser.add_argument("--report", type=Path, default=Path("build/gpu-check.md"), help="default: %(default)s")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text("")

    def write(line: str) -> None:
        print(line, flush=True)
        with options.report.open("a", encoding="utf-8") as report:
            print(line, file=report)

    def give_up() -> None:
        write("\nOut of time.")
        os._exit(1)

    # A signal handler could not interrupt a compilation.
    timer = threading.Timer(SECONDS, give_up)
    timer.daemon = True
    timer.start()
    write(f"# jaxcondu on {jax.devices()[0].device_kind}, JAX {jax.__version__}" + ", tiny sizes" * options.tiny)
    check, failed = Check(options.tiny), []
    for section in ("floors", "accuracy", "products", "risks", "precisions", "tiles", "batches"):
        write(f"\n## {section.capitalize()}\n")
        try:
            for line in getattr(check, section)():
                write(f"- {line}")
        except Exception:  # time on a GPU is scarce, so the other sections still run
            write(f"- FAILED\n\n```\n{traceback.format_exc(limit=-4)}```")
            failed.append(section)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
