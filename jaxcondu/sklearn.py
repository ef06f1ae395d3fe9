"""Order-1 estimators with scikit-learn's interface. They need the extra: `pip install "jaxcondu[sklearn]"`."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._checks import require_instance
from ._estimate import estimate
from ._tuning import Tuned, rule_of_thumb, tune
from .statistics import Mean
from .weights import Kernel, Weights

__all__ = ["Classifier", "Regressor"]


class _Smoother(BaseEstimator):
    def __init__(self, weights: Weights | Tuned | None = None):
        self.weights = weights

    @jax.enable_x64(True)
    def _fit(self, x: Any, y: Any) -> Self:
        self.x_, self.y_, chosen = np.array(x, float), np.array(y, float), self.weights
        if chosen is None:
            chosen = Kernel(np.asarray(rule_of_thumb(self.x_)))
        elif isinstance(chosen, Tuned):
            gap = "auto" if chosen.gap is None else chosen.gap
            options: Any = {"gap": gap, "optimizer": chosen.optimizer, "steps": chosen.steps}
            chosen = jax.device_get(tune(Mean(), chosen.weights, self.x_, self.y_, **options).weights)
        require_instance(chosen, Weights, "weights", "jaxcondu.weights.Kernel(0.3)")
        chosen.check(*self.x_.shape)
        self.weights_ = chosen
        return self

    @jax.enable_x64(True)
    def _smooth(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        at: Any = validate_data(self, X, reset=False, dtype=float)
        # Each new shape compiles, so the queries are padded to one of a few lengths.
        step = max(32, 2 ** (len(at).bit_length() - 3))
        padded = np.pad(at, ((0, -len(at) % step), (0, 0)), "edge")
        values = np.asarray(estimate(Mean(), self.weights_, self.x_, self.y_, padded))[: len(at)]
        return np.where(np.isnan(values), self.y_.mean(0), values)


class Regressor(MultiOutputMixin, RegressorMixin, _Smoother):
    """The weighted mean of the responses, in float64. Where no row has weight, it is their plain mean.

    Args:
        weights: from `jaxcondu.weights`, or `jaxcondu.Tuned(weights)` to tune them in `fit`. The default is a
            Gaussian kernel with `rule_of_thumb`'s bandwidths. `weights_` holds those that are used.
    """

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit(*validate_data(self, X, y, multi_output=True, y_numeric=True))

    def predict(self, X: Any) -> np.ndarray:
        return self._smooth(X)


class Classifier(ClassifierMixin, _Smoother):
    """The class with the most weight. Where no row has any, the probabilities are the classes' overall shares.

    Args:
        weights: as for `Regressor`. Tuning minimises the Brier score.
    """

    def fit(self, X: Any, y: Any) -> Self:
        x, y = validate_data(self, X, y)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return self._fit(x, y[:, None] == self.classes_)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._smooth(X)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
