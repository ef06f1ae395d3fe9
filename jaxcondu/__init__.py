"""Conditional U-statistics for dependent data, on JAX."""

from . import laws, models, processes, statistics, weights
from ._budget import Budget
from ._classification import Classification, classify
from ._error_rate import ErrorRate, error_rate
from ._estimate import estimate
from ._estimators import Estimator
from ._explain import Explanation, explain
from ._queries import grid, tuples
from ._risk import Risk, risk
from ._truth import truth

__all__ = [
    "Budget",
    "Classification",
    "ErrorRate",
    "Estimator",
    "Explanation",
    "Risk",
    "classify",
    "error_rate",
    "estimate",
    "explain",
    "grid",
    "laws",
    "models",
    "processes",
    "risk",
    "statistics",
    "truth",
    "tuples",
    "weights",
]
