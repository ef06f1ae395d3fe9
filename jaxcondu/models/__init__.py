"""Stationary pairs (X, Y) whose conditional law is known."""

from ._autoregression import Autoregression
from ._base import Model
from ._custom import Custom
from ._hidden_markov import HiddenMarkov
from ._latent import Latent
from ._regression import Copula, Regression

__all__ = ["Autoregression", "Copula", "Custom", "HiddenMarkov", "Latent", "Model", "Regression"]
