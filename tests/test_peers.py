"""Agreement with other libraries, where they compute the same thing."""

import numpy as np
import pytest
from catalogue import float32
from scipy.stats import kendalltau, spearmanr
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsRegressor, RadiusNeighborsRegressor
from statsmodels.nonparametric.kernel_regression import KernelReg

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w


@pytest.mark.parametrize("levels", [2, 7, 10**6])
def test_kendall_in_windows(levels, rng):
    x, noise = float32(rng.normal(size=30_000)), rng.random((30_000, 2))
    y = np.floor(levels * np.stack([noise[:, 0], noise.mean(1)], 1))
    expected = [kendalltau(*y[abs(x - point) <= 1].T).statistic for point in (-1, 0, 2)]
    np.testing.assert_allclose(cu.estimate(s.KendallTau(), w.Window(1), x, y, [-1, 0, 2]), expected, atol=1e-5)


def test_spearman_by_hoeffdings_identity(rng):
    """The rank correlation is ((n − 2)·rho + 3·tau) / (n + 1), for the U-statistics rho and tau."""
    n = 2000
    y = rng.normal(size=(n, 2)) @ [[1, 0.5], [0, 1]]
    rho, tau = (cu.estimate(h, w.Window(1), np.zeros(n), y, 0) for h in (s.SpearmanRho(), s.KendallTau("a")))
    assert ((n - 2) * rho + 3 * tau) / (n + 1) == pytest.approx(spearmanr(y).statistic, abs=1e-5)


def test_weighted_auc(rng):
    x, labels = rng.normal(size=5000), rng.random(5000) < 0.3
    scores = np.round(labels * x + rng.normal(size=5000), 1)
    expected = [roc_auc_score(labels, scores, sample_weight=np.exp(-2 * (x - point) ** 2)) for point in (-1, 1)]
    got = cu.estimate(s.AUC(), w.Kernel(0.5), x, np.stack([scores, labels], 1), [-1, 1])
    np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("weights", "peer"),
    [
        (w.Nearest(15), KNeighborsRegressor(15, metric="chebyshev")),
        (w.Nearest(15, "euclidean"), KNeighborsRegressor(15)),
        (w.Window(0.125), RadiusNeighborsRegressor(0.125, metric="chebyshev")),
    ],
    ids=["max", "euclidean", "window"],
)
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.every(4)
def test_neighbours(x64, weights, peer, d, rng):
    x, y, points = rng.normal(size=(30_000, d)), rng.normal(size=30_000), rng.uniform(-0.7, 0.7, (500, d))
    np.testing.assert_allclose(
        cu.estimate(s.Mean(), weights, x, y, points), peer.fit(x, y).predict(points), atol=1e-12
    )


def test_nadaraya_watson(rng):
    x, y, points = rng.normal(size=(400, 2)), rng.normal(size=400), rng.normal(size=(20, 2))
    expected, _ = KernelReg(y, x, "cc", reg_type="lc", bw=[0.3, 0.7]).fit(points)
    np.testing.assert_allclose(cu.estimate(s.Mean(), w.Kernel([0.3, 0.7]), x, y, points), expected, atol=1e-5)
