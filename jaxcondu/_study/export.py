"""Tables as text, in which users' names stay text."""

import csv as csv_module
import math
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\n": " ", "\r": " "}
    # At the start of a row, these would be read as part of the line break before it.
    | {"[": "{[}", "*": "{*}"}
)


def csv(frame: pd.DataFrame) -> str:
    def inert(text: str) -> str:
        return "'" + text if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text

    names = {
        name: frame[name].map(inert) for name in ("model", "statistic", "weights", "baseline") if name in frame
    }
    return frame.assign(**names).to_csv(index=False, lineterminator="\n", quoting=csv_module.QUOTE_NONNUMERIC)


def latex(frame: pd.DataFrame) -> str:
    def entry(value: Any) -> str:
        if isinstance(value, str):
            return value.translate(_LATEX)
        digits, _, exponent = (
            _number(value).replace("inf", r"\infty").replace("NaN", r"\mathrm{NaN}").partition("e")
        )
        return rf"${digits} \times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"

    def row(values: Any) -> str:
        return " & ".join(map(entry, values)) + r" \\"

    alignment = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in frame.dtypes)
    head = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", row(c.replace("_", " ") for c in frame.columns)]
    body = map(row, frame.itertuples(index=False))
    return "\n".join([*head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def terminal(frame: pd.DataFrame, title: str) -> Table:
    """Columns of names that never change are moved to the caption."""
    fixed = [
        name for name in ("model", "statistic", "r", "measure") if name in frame and len(frame[name].unique()) == 1
    ]

    def entry(value: Any) -> str:
        return "".join(c if c.isprintable() else " " for c in value) if isinstance(value, str) else _number(value)

    setting = ", ".join(f"{name} {entry(frame[name].iloc[0])}" for name in fixed)
    frame = frame.drop(columns=fixed)
    table = Table(title=Text(title), caption=Text(setting), box=box.SIMPLE_HEAD)
    for name, kind in frame.dtypes.items():
        side = "right" if pd.api.types.is_numeric_dtype(kind) else "left"
        table.add_column(str(name).replace("_", " "), justify=side, overflow="fold")
    for values in frame.itertuples(index=False):
        table.add_row(*(Text(entry(value)) for value in values))
    return table


def _number(value: Any) -> str:
    return "NaN" if math.isnan(value) else f"{value:.4g}" if value % 1 or abs(value) > 1e12 else str(int(value))
