"""Conditional U-statistics for dependent data, on JAX."""

from . import models, processes, statistics, weights
from ._budget import Budget
from ._estimate import estimate
from ._queries import grid, tuples
from ._risk import Risk, risk
from ._truth import truth

__all__ = [
    "Budget",
    "Risk",
    "estimate",
    "grid",
    "models",
    "processes",
    "risk",
    "statistics",
    "truth",
    "tuples",
    "weights",
]
