"""Weightings: how much a row counts at a query point."""

from ._base import ProductWeights, Tunable, Weights
from ._hilbert import Hilbert
from ._joint import Joint
from ._kernel import Kernel
from ._nearest import Nearest
from ._window import Window

__all__ = ["Hilbert", "Joint", "Kernel", "Nearest", "ProductWeights", "Tunable", "Weights", "Window"]
