"""What the experiments share: their size, their figures and their verdicts."""

import dataclasses
import importlib
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

DATA = Path(__file__).parent / "data"


@dataclasses.dataclass
class Run:
    """One experiment's run.

    Args:
        scale: multiplies the numbers of replicates, and from 10 on adds larger samples.
        tiny: whether only to show that the code runs. Claims are then evaluated but not judged.
    """

    name: str
    figures: Path
    scale: float = 1
    tiny: bool = False
    failures: int = 0
    lines: list[str] = dataclasses.field(default_factory=list)

    def replicates(self, count: int) -> int:
        return 3 if self.tiny else max(2, round(count * self.scale))

    def sizes(self, *sizes: int) -> list[int]:
        if self.tiny:
            return [30, 40]
        return [*sizes, *(sizes[-1] * 4**step for step in range(1, 1 + int(np.log10(self.scale))))]

    def some(self, choices: dict) -> dict:
        """All of them, or in a tiny run the first."""
        return dict(list(choices.items())[:1]) if self.tiny else choices

    def claim(self, text: str, holds: object) -> None:
        holds = np.asarray(holds)
        verdict = bool(holds.size and holds.all())
        self.failures += not (verdict or self.tiny)
        self.lines.append(f"  {'ran' if self.tiny else 'holds' if verdict else 'FAILS':5}  {text}")

    def show(self, frame: pd.DataFrame) -> None:
        self.lines += [" " * 9 + line for line in frame.to_string(float_format="{:.3g}".format).splitlines()]

    def save(self, figure: Figure, suffix: str = "") -> None:
        figure.savefig(self.figures / f"{self.name}{suffix}.png", dpi=110)


def perform(run: Run) -> Run:
    jax.config.update("jax_disable_most_optimizations", run.tiny)
    module, started = importlib.import_module(f".{run.name}", __package__), time.perf_counter()
    module.main(run)
    jax.clear_caches()
    run.lines.insert(0, f"{run.name} ({time.perf_counter() - started:.0f} s): {module.__doc__.splitlines()[0]}")
    return run


def panels(columns: int, rows: int = 1, **options: object) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(4 * columns, 3.1 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def mean_and_error(values: object, axis: int = 0) -> tuple[np.ndarray, np.ndarray]:
    values = np.asarray(values, float)
    return values.mean(axis), values.std(axis, ddof=1) / np.sqrt(values.shape[axis])


def falls(rates: pd.DataFrame) -> pd.Series:
    """For each row of a study's `.rates`, whether it is negative by more than three standard errors."""
    return rates["rate"] + 3 * rates["standard_error"] < 0
