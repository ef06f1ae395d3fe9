"""A study's figures."""

import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from scipy.special import ndtri

# Okabe and Ito's colours, which stay apart for colour-blind readers. The markers do so in grey.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_MARKERS = "os^DvP"
# The most panels of a QQ plot.
_MOST_PANELS = 24


def risks(table: pd.DataFrame, rates: pd.DataFrame) -> Figure:
    figure, styles = Figure(dpi=150, layout="constrained"), _styles(table)
    for axes, (model, statistic, r), panel in _panels(figure, table, ["model", "statistic", "r"]):
        same = (rates["model"] == model) & (rates["statistic"] == statistic)
        slopes = dict(rates.loc[same & ((rates["r"] == r) | rates["r"].isna()), ["weights", "rate"]].to_numpy())
        for name, cells in panel.groupby("weights", sort=False):
            n, risk, error = cells[["n", "risk", "standard_error"]].to_numpy(float).T
            slope = slopes.get(name, math.nan) if not math.isnan(r) else math.nan
            axes.plot(n, risk, **styles[name], label=None if math.isnan(slope) else f"${slope:.2f}$")
            lower = np.maximum(risk - 2 * error, risk / 10)
            axes.fill_between(n, lower, risk + 2 * error, color=styles[name]["color"], alpha=0.2, linewidth=0)
        if math.isnan(r):
            for column, name, dashes in [("limit", "limit", "--"), ("bayes", "$L^*$", ":")]:
                axes.axhline(panel[column].mean(), color="0.3", linestyle=dashes, linewidth=1, label=name)
        if axes.get_legend_handles_labels()[0]:
            place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(slopes) > 4 else {}
            title = None if math.isnan(r) else "slope"
            axes.legend(title=title, fontsize=7, title_fontsize=7, frameon=False, handlelength=1.5, **place)
        power = "" if r == 1 else f"^{{{r:g}}}"
        axes.set_ylabel("error rate $L_n$" if math.isnan(r) else rf"$E\int |m_n - m|{power}\,d\mu$")
        broken = f" ({panel['nan'].sum()} NaN losses)" if panel["nan"].any() else ""
        axes.set_title(f"{statistic}, {model}{broken}", fontsize=10, parse_math=False, wrap=False)
        _log_scales(axes, np.unique(panel["n"]), positive=bool((panel["risk"] > 0).any()))
    return _with_legend(figure, styles)


def quantiles(estimates: pd.DataFrame) -> Figure:
    """An estimator that gives no standard errors is scaled by the spread of its estimates."""
    figure, styles = Figure(dpi=150, layout="constrained"), _styles(estimates)
    n, fields = estimates["n"].max(), ["model", "statistic", "at", "component"]
    largest = estimates.loc[estimates["n"] == n]
    largest = largest.loc[largest.groupby(fields, sort=False).ngroup() < _MOST_PANELS]
    for axes, (model, statistic, at, component), panel in _panels(figure, largest, fields):
        for name, rows in panel.groupby("weights", sort=False):
            scale = rows["standard_error"] if rows["standard_error"].notna().any() else rows["estimate"].std()
            errors = ((rows["estimate"] - rows["truth"]) / scale).to_numpy(float)
            errors = np.sort(errors[np.isfinite(errors)])
            normal, step = ndtri((np.arange(len(errors)) + 0.5) / len(errors)), len(errors) // 2000 + 1
            axes.plot(normal[::step], errors[::step], **styles[name] | {"markersize": 2, "linestyle": ""})
        axes.axline((0, 0), slope=1, color="0.3", linewidth=0.8)
        axes.set(xlabel="normal quantile", ylabel=f"studentised error, $n$ = {n:,}")
        index = f"[{component}]" if largest["component"].any() else ""
        axes.set_title(f"{statistic}{index}, {model}, at {at}", fontsize=10, parse_math=False)
    return _with_legend(figure, styles)


def saved(figure: Figure, path: str | os.PathLike | None) -> Figure:
    if path is not None:
        figure.savefig(path)
    return figure


def _styles(frame: pd.DataFrame) -> dict[Any, dict[str, Any]]:
    looks = zip(frame["weights"].unique(), itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    return {name: {"color": c, "marker": m, "markersize": 4, "linewidth": 1.2} for name, c, m in looks}


def _panels(figure: Figure, frame: pd.DataFrame, fields: list[str]) -> Iterator[tuple[Axes, Any, Any]]:
    groups = list(frame.groupby(fields, sort=False, dropna=False))
    columns = 2 if len(groups) == 4 else min(len(groups), 3)
    rows, scale = math.ceil(len(groups) / columns), 1.4 if len(groups) == 1 else 1
    figure.set_size_inches(3.7 * columns * scale, 2.8 * rows * scale + 0.4)
    for index, (key, panel) in enumerate(groups, 1):
        axes = figure.add_subplot(rows, columns, index)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(which="both", labelsize=8)
        axes.grid(alpha=0.25, linewidth=0.5)
        yield axes, key, panel


def _log_scales(axes: Axes, sizes: np.ndarray, positive: bool) -> None:
    shown = sizes[:: math.ceil(len(sizes) / 6)]
    axes.set(xscale="log", xlabel="sample size $n$")
    axes.set_xticks(shown, [f"{n:,}" for n in shown])
    axes.set_xticks([], minor=True)
    if positive:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        if high < 100 * low:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 6 * low else "all"))
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())


def _with_legend(figure: Figure, styles: dict[Any, dict[str, Any]]) -> Figure:
    handles = [Line2D([], [], **style) for style in styles.values()]
    columns = max(1, int(figure.get_figwidth() / (0.65 + 0.075 * max(map(len, styles)))))
    legend = figure.legend(handles, ["."] * len(handles), loc="outside lower center", ncols=columns, frameon=False)
    # Given to `legend`, a name would be read as mathematics, or dropped for a leading underscore.
    for text, name in zip(legend.get_texts(), styles):
        text.set(text=name, parse_math=False, fontsize=9)
    return figure
