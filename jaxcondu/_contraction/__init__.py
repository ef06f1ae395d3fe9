"""Weighted sums over tuples of distinct rows."""

from .block import Block
from .engines import Plan, average, plan, ratio
from .pipeline import Sample, contract, map_tiles

__all__ = ["Block", "Plan", "Sample", "average", "contract", "map_tiles", "plan", "ratio"]
