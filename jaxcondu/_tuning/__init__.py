"""Choosing weights from the data."""

from .loss import cross_validation
from .scales import rule_of_thumb
from .tune import Tuned, Tuning, tune

__all__ = ["Tuned", "Tuning", "cross_validation", "rule_of_thumb", "tune"]
