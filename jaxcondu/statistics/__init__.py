"""Statistics: the functions h(y_1, …, y_k) whose conditional means are estimated."""

from ._base import Elementary, Ranked, Statistic, SumOfProducts
from ._combined import Combined
from ._concordance import KendallTau, SpearmanRho
from ._custom import Custom, Separable
from ._label import Label
from ._moments import CentralMoment, Correlation, Covariance, Mean, Product, Variance
from ._ordered import AUC, GiniMeanDifference, Greater, Maximum

__all__ = [
    "AUC",
    "CentralMoment",
    "Combined",
    "Correlation",
    "Covariance",
    "Custom",
    "Elementary",
    "GiniMeanDifference",
    "Greater",
    "KendallTau",
    "Label",
    "Maximum",
    "Mean",
    "Product",
    "Ranked",
    "Separable",
    "SpearmanRho",
    "Statistic",
    "SumOfProducts",
    "Variance",
]
