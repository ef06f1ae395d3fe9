"""Stationary sequences, to drive models."""

from ._base import Process
from ._chain import MarkovChain
from ._derived import Mixture, Sphere, Transformed, UniformMargins
from ._independent import Discrete, Laplace, Normal, StudentT, Uniform
from ._linear import AR1, VARMA
from ._markov import GARCH, Markov, Sticky
from ._time import Time

__all__ = [
    "AR1",
    "GARCH",
    "VARMA",
    "Discrete",
    "Laplace",
    "Markov",
    "MarkovChain",
    "Mixture",
    "Normal",
    "Process",
    "Sphere",
    "Sticky",
    "StudentT",
    "Time",
    "Transformed",
    "Uniform",
    "UniformMargins",
]
