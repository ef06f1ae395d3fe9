"""What the experiments share: their size, their figures and their verdicts."""

import dataclasses
from pathlib import Path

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
        print(f"  {'ran' if self.tiny else 'holds' if verdict else 'FAILS':5}  {text}", flush=True)

    def show(self, frame: pd.DataFrame) -> None:
        print("\n".join("         " + line for line in frame.to_string(float_format="{:.3g}".format).split("\n")))

    def save(self, figure: Figure, suffix: str = "") -> None:
        figure.savefig(self.figures / f"{self.name}{suffix}.png", dpi=110)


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
