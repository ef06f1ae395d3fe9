"""The estimator's target under a model."""

from .target import target, truth

__all__ = ["target", "truth"]
