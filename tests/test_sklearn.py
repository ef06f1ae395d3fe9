"""The scikit-learn estimators."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

import jaxcondu as cu
from jaxcondu.sklearn import Classifier, Regressor

pytestmark = pytest.mark.usefixtures("quick_compiler")


@pytest.mark.every(2)
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_the_classifier_agrees_with_scikit_learns(rng):
    x, y, at = rng.normal(size=(80, 2)), rng.choice(["a", "b", "c"], 80), rng.normal(size=(33, 2))
    ours = pickle.loads(pickle.dumps(clone(Classifier(cu.weights.Nearest(7, "euclidean"))).fit(x, y)))
    theirs = KNeighborsClassifier(7).fit(x, y)
    np.testing.assert_allclose(ours.predict_proba(at), theirs.predict_proba(at), atol=1e-12)
    np.testing.assert_array_equal(ours.predict(at), theirs.predict(at))


def test_an_empty_window_predicts_the_mean():
    assert Regressor(cu.weights.Window(1)).fit([[0], [5]], [2, 6]).predict([[0], [2.5]]).tolist() == [2, 4]


@pytest.mark.exhaustive
def test_tuning_in_fit(rng):
    x = rng.normal(size=(300, 1))
    fitted = Regressor(cu.Tuned(cu.weights.Kernel(9))).fit(x, np.sin(5 * x[:, 0]) + rng.normal(size=300) / 5)
    assert fitted.score(x, np.sin(5 * x[:, 0])) > 0.95
    assert pickle.loads(pickle.dumps(fitted)).weights_.bandwidth == fitted.weights_.bandwidth
