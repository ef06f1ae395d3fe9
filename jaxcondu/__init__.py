"""Conditional U-statistics for dependent data, on JAX."""

from . import models, processes, statistics, weights
from ._budget import Budget
from ._estimate import estimate
from ._explain import Explanation, explain
from ._queries import grid, tuples
from ._risk import Risk, risk
from ._truth import truth

__all__ = [
    "Budget",
    "Explanation",
    "Risk",
    "estimate",
    "explain",
    "grid",
    "models",
    "processes",
    "risk",
    "statistics",
    "truth",
    "tuples",
    "weights",
]
