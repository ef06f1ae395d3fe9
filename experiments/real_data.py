"""Sunspots and US macroeconomic series, with tuned bandwidths and simultaneous 95% bands."""

import jax
import numpy as np
import pandas as pd

import jaxcondu as cu
from jaxcondu import statistics

from .harness import DATA, Run, panels


def main(run: Run) -> None:
    spots = pd.read_csv(DATA / "sunspots.csv")["SUNACTIVITY"].to_numpy()
    macro = pd.read_csv(DATA / "macrodata.csv")
    changes = pd.concat([np.log(macro["realgdp"]), macro["unemp"]], axis=1).diff()[1:].to_numpy()
    cases = {
        "mean activity": (statistics.Mean(), spots[:-1], spots[1:], "last year's activity"),
        "variance of activity": (statistics.Variance(), spots[:-1], spots[1:], "last year's activity"),
        "τ of GDP growth and the\nchange in unemployment": (
            statistics.KendallTau(),
            macro["unemp"][:-1].to_numpy(),
            changes,
            "last quarter's unemployment, %",
        ),
    }
    figure, each = panels(3)
    bands = []
    for axes, (name, (statistic, x, y, label)) in zip(each, run.some(cases).items()):
        tuning, points = (
            cu.tune(statistic, cu.weights.Kernel(1), x, y),
            np.linspace(*np.quantile(x, [0.03, 0.9]), 60),
        )
        bands.append(band := cu.band(jax.random.key(0), statistic, tuning.weights, x, y, points))
        axes.plot(points, band.value)
        axes.fill_between(points, band.lower, band.upper, alpha=0.25, linewidth=0)
        axes.set(xlabel=label, ylabel=name, title=f"bandwidth {tuning.weights.bandwidth:.3g}, gap {tuning.gap}")
    run.save(figure)

    for name, band in zip(("mean", "variance"), bands):
        rises = np.nanargmax(band.lower) > np.nanargmin(band.upper) and np.nanmax(band.lower) > np.nanmin(
            band.upper
        )
        run.claim(f"the {name} of sunspot activity rises with last year's: no constant fits in the band", rises)
    run.claim("growth and the change in unemployment disagree at every level of unemployment", bands[-1].upper < 0)
