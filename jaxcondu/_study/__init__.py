"""Grids of simulations: the only part of jaxcondu that touches devices, files and the terminal."""

from .results import Results, load
from .study import Study

__all__ = ["Results", "Study", "load"]
