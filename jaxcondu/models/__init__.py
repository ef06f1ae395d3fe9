"""Stationary pairs (X, Y) whose conditional law is known."""

from ._base import Model
from ._latent import Latent
from ._regression import Regression

__all__ = ["Latent", "Model", "Regression"]
