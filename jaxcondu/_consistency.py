"""A consistency study: the risk of the conditional variance as n grows, under each of the four weightings."""

import argparse
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track
from rich.table import Table

from . import models, processes, statistics, weights
from ._risk import Risk, risk

SIZES = (250, 1000, 4000)

# Each neighbourhood shrinks at the rate that is best for one covariate.
WEIGHTS: dict[str, Callable[[int], weights.Weights]] = {
    "Window": lambda n: weights.Window(1.2 * n**-0.2),
    "Nearest": lambda n: weights.Nearest(round(0.25 * n**0.8)),
    "Kernel": lambda n: weights.Kernel(0.7 * n**-0.2),
    "Hilbert": lambda n: weights.Hilbert(),
}

TITLE = "Risk of the conditional variance on an AR(1) covariate"

Risks = dict[tuple[str, int], Risk]


def simulate(replicates: int, console: Console) -> Risks:
    model = models.Regression(processes.AR1(0.7), mean=jnp.sin, scale=lambda x: 0.5 + 0.25 * jnp.cos(x))

    def run(cell: tuple[str, int]) -> Risk:
        name, n = cell
        # The weightings share each size's samples, which makes their comparison a paired one.
        key = jax.random.fold_in(jax.random.key(0), n)
        return risk(
            key,
            model,
            statistics.Variance(),
            WEIGHTS[name](n),
            n=n,
            replicates=replicates,
            measure="diagonal",
        )

    cells = list(itertools.product(WEIGHTS, SIZES))
    # Most of the time goes on compiling. With two threads, one cell is traced while another compiles.
    with ThreadPoolExecutor(2) as pool:
        results = list(track(pool.map(run, cells), "Simulating", total=len(cells), console=console))
    return dict(zip(cells, results))


def tabulate(risks: Risks) -> Table:
    table = Table("weights", title=TITLE)
    for heading in ("n", "risk", "standard error", "undefined"):
        table.add_column(heading, justify="right")
    for (name, n), cell in risks.items():
        figures = f"{n:,}", f"{cell.mean:.5f}", f"{cell.standard_error:.5f}", f"{cell.undefined:.2%}"
        table.add_row(name, *figures, end_section=n == SIZES[-1])
    return table


def plot(risks: Risks) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), dpi=150, layout="constrained")
    axes = figure.add_subplot(
        xscale="log", yscale="log", xlabel="sample size $n$", ylabel=r"$E\int (m_n - m)^2\,d\mu$"
    )
    for name, marker in zip(WEIGHTS, "os^D"):
        means, errors = np.array([risks[name, n][:2] for n in SIZES]).T
        slope = np.polyfit(np.log(SIZES), np.log(means), 1)[0]
        axes.errorbar(SIZES, means, 2 * errors, marker=marker, capsize=3, label=f"{name}, slope ${slope:.2f}$")
    axes.set_xticks(SIZES, [f"{n:,}" for n in SIZES])
    axes.set_xticks([], minor=True)
    axes.set_title(TITLE, fontsize=11)
    axes.grid(which="both", alpha=0.25)
    figure.legend(title="bars: ± 2 standard errors", frameon=False, loc="outside right center")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxcondu", description=__doc__)
    parser.add_argument("--replicates", type=int, default=200, help="samples for each risk (default: %(default)s)")
    parser.add_argument("--plot", type=Path, default="consistency.png", help="file to write (default: %(default)s)")
    options = parser.parse_args()
    if options.replicates < 2:
        parser.error("--replicates must be at least 2")
    if (
        options.plot.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes()
        or not options.plot.parent.is_dir()
    ):
        parser.error("--plot must be a file such as plot.png or plot.pdf, in a folder that exists")

    console = Console(markup=False, highlight=False)
    console.print(f"{options.replicates:,} replicates of each risk, on {jax.devices()[0].device_kind}")
    risks = simulate(options.replicates, console)
    console.print(tabulate(risks))
    plot(risks).savefig(options.plot)
    console.print(f"The plot is in {options.plot}")
