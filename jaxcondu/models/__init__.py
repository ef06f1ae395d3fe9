"""Stationary pairs (X, Y) whose conditional law is known."""

from ._base import LocationScale, Model, Posterior
from ._latent import Latent
from ._regression import Regression

__all__ = ["Latent", "LocationScale", "Model", "Posterior", "Regression"]
