"""Probability laws, in the forms that `truth` can integrate."""

from ._base import Law
from ._finite import Finite
from ._gaussian import Gaussian
from ._moments import Moments
from ._standard import Laplace, StudentT, Uniform

__all__ = ["Finite", "Gaussian", "Laplace", "Law", "Moments", "StudentT", "Uniform"]
