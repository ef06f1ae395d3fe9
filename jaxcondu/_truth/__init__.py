"""The estimator's target under a model."""

from .target import Target, consecutive_target, target, trusted, truth, truth_at

__all__ = ["Target", "consecutive_target", "target", "trusted", "truth", "truth_at"]
