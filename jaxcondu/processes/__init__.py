"""Stationary sequences, to drive models."""

from ._autoregressive import AR1
from ._base import Process
from ._independent import Normal, Uniform

__all__ = ["AR1", "Normal", "Process", "Uniform"]
