"""Run a small consistency study, or report on a saved one."""

import argparse
from pathlib import Path

import jax.numpy as jnp
from matplotlib.backend_bases import FigureCanvasBase
from rich.console import Console

from . import models, processes, statistics, weights
from ._study import Results, Study, load
from ._study.export import terminal

SIZES = (250, 1000, 4000)

# Each neighbourhood shrinks at the rate that is best for one covariate.
WEIGHTS = {
    "Window": lambda n: weights.Window(1.2 * n**-0.2),
    "Nearest": lambda n: weights.Nearest(round(0.25 * n**0.8)),
    "Kernel": lambda n: weights.Kernel(0.7 * n**-0.2),
    "Hilbert": weights.Hilbert(),
}


def consistency(replicates: int) -> Study:
    model = models.Regression(processes.AR1(0.7), mean=jnp.sin, scale=lambda x: 0.5 + 0.25 * jnp.cos(x))
    return Study(
        models={"AR(1) covariate": model},
        statistics={"Variance": statistics.Variance()},
        weights=WEIGHTS,
        sizes=SIZES,
        replicates=replicates,
        measure="diagonal",
    )


def report(results: Results, plot: Path) -> None:
    console = Console(markup=False, highlight=False)
    for title, frame in [("Risks", results.table), ("Rates", results.rates), ("At points", results.pointwise)]:
        if len(frame):
            table = terminal(frame, title)
            # A table that is too wide runs on, since folded numbers cannot be read.
            console.width = max(console.width, console.measure(table, options=console.options.update_width(999))[1])
            console.print(table)
    results.plot(plot)
    console.print(f"The plot is in {plot}")


def _plot_file(text: str) -> Path:
    path = Path(text)
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError("must be a file such as plot.png or plot.pdf, in a folder that exists")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxcondu", description=__doc__)
    parser.add_argument("--replicates", type=int, default=200, help="samples for each risk (default: %(default)s)")
    parser.add_argument("--directory", type=Path, help="where to save the study, or resume it from")
    parser.add_argument("--plot", type=_plot_file, help="file to write (default: consistency.png)")
    reporter = parser.add_subparsers(dest="command").add_parser("report", help="print and plot a saved study")
    reporter.add_argument("directory", type=Path, help="of a finished or running study")
    reporter.add_argument("--plot", type=_plot_file, help="file to write (default: DIRECTORY/risks.png)")
    options = parser.parse_args()
    try:
        if options.command == "report":
            report(load(options.directory), options.plot or options.directory / "risks.png")
        else:
            report(consistency(options.replicates).run(options.directory), options.plot or Path("consistency.png"))
    except (ValueError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        parser.exit(130)
