"""The estimator's target under a model."""

from .target import Target, Truth, trusted, truth, truth_at

__all__ = ["Target", "Truth", "trusted", "truth", "truth_at"]
