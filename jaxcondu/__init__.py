"""Conditional U-statistics for dependent data, on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from . import laws, models, processes, statistics, weights
from ._budget import Budget
from ._classification import Classification, classify
from ._error_rate import ErrorRate, error_rate
from ._estimate import estimate
from ._estimators import Estimator
from ._explain import Explanation, explain
from ._intervals import Interval, band, interval
from ._queries import grid, tuples
from ._risk import Risk, risk
from ._truth import truth
from ._tuning import Tuned, Tuning, cross_validation, rule_of_thumb, tune
from ._version import __version__

if TYPE_CHECKING:
    from ._study import Results, Study, load

__all__ = [
    "Budget",
    "Classification",
    "ErrorRate",
    "Estimator",
    "Explanation",
    "Interval",
    "Results",
    "Risk",
    "Study",
    "Tuned",
    "Tuning",
    "__version__",
    "band",
    "classify",
    "cross_validation",
    "error_rate",
    "estimate",
    "explain",
    "grid",
    "interval",
    "laws",
    "load",
    "models",
    "processes",
    "risk",
    "rule_of_thumb",
    "statistics",
    "truth",
    "tune",
    "tuples",
    "weights",
]


def __getattr__(name: str) -> Any:
    """Studies need pandas and rich, which are loaded only for those who use them."""
    if name in ("Results", "Study", "load"):
        return getattr(importlib.import_module("._study", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
