"""The statistics and weightings that the contract tests run over, and data for them."""

import numpy as np
import pytest

from jaxcondu import statistics as s
from jaxcondu import weights as w


def identity(y):
    return y


def square(y):
    return y * y


STATISTICS = {
    "mean": s.Mean(),
    "product2": s.Product(2),
    "product4": s.Product(4),
    "variance": s.Variance(),
    "covariance": s.Covariance(),
    "correlation": s.Correlation(),
    "moment2": s.CentralMoment(2),
    "moment3": s.CentralMoment(3),
    "separable3": s.Separable([(identity, square, identity), (square, square, square)]),
    "greater": s.Greater(),
    "gini": s.GiniMeanDifference(),
    "maximum1": s.Maximum(1),
    "maximum3": s.Maximum(3),
    "maximum4": s.Maximum(4),
    "auc": s.AUC(),
    "tau-a": s.KendallTau("a"),
    "tau-b": s.KendallTau(),
    "spearman": s.SpearmanRho(),
    "custom1": s.Custom(lambda a: abs(a) + 1, 1),
    "custom2": s.Custom(lambda a, b: a * abs(a - 2 * b), 2),
    "custom2-symmetric": s.Custom(lambda a, b: abs(a + b), 2, symmetric=True),
    "custom3": s.Custom(lambda a, b, c: a * abs(b - 2 * c), 3),
    "custom3-symmetric": s.Custom(lambda a, b, c: abs(a + b + c), 3, symmetric=True),
    "custom4": s.Custom(lambda a, b, c, d: abs(a - 2 * b) * (c - 3 * d), 4),
    "custom4-symmetric": s.Custom(lambda a, b, c, d: abs(a + b + c + d), 4, symmetric=True),
}

WEIGHTS = {
    "gaussian": w.Kernel(0.25),
    "window": w.Window(1.25),
    "hilbert": w.Hilbert(),
    "nearest": w.Nearest(4),
    "epanechnikov": w.Kernel(1.5, "epanechnikov"),
    "joint": w.Joint(lambda at, rows: (abs(at - rows).sum() < 1.5 * at.size) / (1 + abs(at[0] - rows[-1]).sum())),
    "euclidean": w.Nearest(3, "euclidean"),
    "hilbert-steep": w.Hilbert(3.5),
    "hilbert-truncated": w.Hilbert(0.5, radius=1.25),
    "hilbert-constant": w.Hilbert(radius=0.75, outside=0.125),
    "cauchy": w.Kernel(0.5, lambda u: 1 / (1 + u * u)),
    **{shape: w.Kernel(1.5, shape) for shape in ("biweight", "triweight", "tricube", "triangular", "cosine")},
}


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.exhaustive)


def tiered(cases, quick):
    """Nearly all of a test's time is compilation, so only the cases in `quick` run in `make test`."""
    chosen = set(map(repr, quick))
    return [pytest.param(*case) if repr(case) in chosen else slow(*case) for case in cases]


def lattice(rng, shape, step=0.25, reach=1.5):
    """Values that every float type holds exactly, and that often tie."""
    return rng.integers(-reach / step, reach / step + 1, shape) * step


def responses(rng, statistic, n, step=0.5, reach=2):
    y = lattice(rng, (n, 2) if statistic.width == 2 else n, step, reach)
    if isinstance(statistic, s.AUC):
        y[:, 1] = rng.random(n) < 0.5
    return y


def as_masked(statistic):
    """The same statistic with none of its structure declared, so that the masked engine takes it."""

    class Plain(s.Elementary):
        order, symmetric, width = statistic.order, False, statistic.width
        normalised_by_spread = statistic.normalised_by_spread

        def h(self, *y):
            return statistic.h(*y)

        def eligible(self, y):
            return statistic.eligible(y)

        def finish(self, mean):
            return statistic.finish(mean)

    return Plain()


def as_unlocal(weights):
    """The same weights with no reach declared, so that every row is weighed."""

    class Plain(w.ProductWeights):
        inner: w.ProductWeights

        def weigh(self, *args):
            return self.inner.weigh(*args)

        def log_weigh(self, *args):
            return self.inner.log_weigh(*args)

    return Plain(weights)


def float32(array):
    """Rounded to float32, and held in float64 for the references."""
    return np.asarray(array, np.float32).astype(float)
