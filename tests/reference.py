"""The estimator as a plain loop over permutations, written from its definition."""

import itertools
import math
from typing import NamedTuple

import numpy as np

import jaxcondu as cu

KERNELS = {
    "epanechnikov": lambda u: 1 - u**2,
    "biweight": lambda u: (1 - u**2) ** 2,
    "triweight": lambda u: (1 - u**2) ** 3,
    "tricube": lambda u: (1 - u**3) ** 3,
    "triangular": lambda u: 1 - u,
    "cosine": lambda u: np.cos(np.pi * u / 2),
}


def log_weights(weights, point, x):
    """Each row's log-weight, and the power of 1/ε that multiplies it."""
    gaps = np.abs(np.reshape(x, (len(x), -1)) - np.ravel(point))
    poles = np.zeros(len(x))
    with np.errstate(divide="ignore"):
        if isinstance(weights, cu.weights.Window):
            return np.log((gaps <= weights.radius).all(1).astype(float)), poles
        if isinstance(weights, cu.weights.Nearest):
            distance = gaps.max(1) if weights.norm == "max" else (gaps**2).sum(1)
            edge = np.sort(distance)[min(weights.count, len(x)) - 1]
            share = (weights.count - (distance < edge).sum()) / (distance == edge).sum()
            return np.log((distance < edge) + min(share, 1) * (distance == edge)), poles
        if isinstance(weights, cu.weights.Hilbert):
            distance = np.sqrt((gaps**2).sum(1))
            logs = -weights.exponent * gaps.shape[1] * np.log(np.where(distance > 0, distance, 1))
            if weights.radius is not None:
                logs = np.where(distance <= weights.radius, logs, np.log(weights.outside or 0))
            return logs, distance == 0
        u = gaps / weights.bandwidth
        if weights.name == "gaussian":
            return -(u**2).sum(1) / 2, poles
        factors = weights.function(u) if weights.function else np.where(u < 1, KERNELS[weights.name](u), 0)
        return np.log(factors).sum(1), poles


class Exact(NamedTuple):
    value: np.ndarray
    # What the promised relative error is relative to.
    scale: np.ndarray


def loop(h, weights, x, y, points, sample_weight=None, counts=lambda *y: True):
    """One query's weighted mean of h, over the tuples for which `counts` holds."""
    sample_weight = np.ones(len(x)) if sample_weight is None else np.asarray(sample_weight, float)
    x, y, sample_weight = (np.asarray(a, float)[sample_weight > 0] for a in (x, y, sample_weight))
    joint = isinstance(weights, cu.weights.Joint)
    slots = [(np.zeros(len(x)),) * 2 if joint else log_weights(weights, point, x) for point in points]
    terms = []
    for rows in map(list, itertools.permutations(range(len(x)), len(points))):
        log = sum(logs[row] + math.log(sample_weight[row]) for (logs, _), row in zip(slots, rows))
        if joint:
            weight = weights.fn(np.array(points), x[rows])
            log += math.log(weight) if weight else -math.inf
        if log > -math.inf and counts(*y[rows]):
            terms.append((sum(int(poles[row]) for (_, poles), row in zip(slots, rows)), log, h(*y[rows])))
    if not terms:
        return Exact(np.nan, 0)
    poles, logs, values = map(np.array, zip(*terms))
    logs = np.where(poles == poles.max(), logs, -np.inf)
    share = np.exp(logs - logs.max())
    share /= share.sum()
    return Exact(share @ values, share @ np.abs(values) + np.abs(values).max(0) / 1000)


def exceeds(a, b):
    return (a > b) + (a == b) / 2


def concordance(a, b):
    return np.sign(a[0] - b[0]) * np.sign(a[1] - b[1])


def exact(statistic, weights, x, y, points, sample_weight=None):
    """A built-in statistic, or a `Custom` whose function also takes NumPy values, at one query."""
    s = cu.statistics

    def mean(h, **options):
        return loop(h, weights, x, y, points, sample_weight, **options)

    def correlation(h):
        # Equal responses add nothing to any of the three sums, so leaving them out only avoids underflow.
        top, left, right = np.broadcast_to(mean(h, counts=lambda a, b: any(a != b)).value, 3)
        for column in (0, 1):
            if np.isnan(mean(lambda a, b: 1.0, counts=lambda a, b, c=column: a[c] != b[c]).value):
                return Exact(np.nan, 0)
        return Exact(top / math.sqrt(left) / math.sqrt(right) if left and right else 0, 1)

    match statistic:
        case s.Mean():
            return mean(lambda a: a)
        case s.Product():
            return mean(lambda *y: math.prod(y))
        case s.Variance():
            return mean(lambda a, b: (a - b) ** 2 / 2)
        case s.Covariance():
            return mean(lambda a, b: math.prod(a - b) / 2)
        case s.CentralMoment():
            result = mean(lambda a, *rest: math.prod(a - b for b in rest))
            # Its powers are expanded, so the docs count the largest |h| as the responses' range to that power.
            return result._replace(scale=result.scale + (np.nanmax(y) - np.nanmin(y)) ** statistic.degree / 1000)
        case s.Greater():
            return mean(exceeds)
        case s.GiniMeanDifference():
            return mean(lambda a, b: abs(a - b))
        case s.Maximum():
            return mean(lambda *y: max(y))
        case s.SpearmanRho():
            return mean(lambda a, b, c: 3 * np.sign(a[0] - b[0]) * np.sign(a[1] - c[1]))
        case s.KendallTau(variant="a"):
            return mean(concordance)
        case s.KendallTau():
            return correlation(lambda a, b: np.array([concordance(a, b), *(a != b)]))
        case s.Correlation():
            return correlation(lambda a, b: np.array([math.prod(a - b), *(a - b) ** 2]))
        case s.AUC():
            return mean(lambda a, b: exceeds(a[0], b[0]), counts=lambda a, b: a[1] > b[1])._replace(scale=1)
        case s.Separable():
            functions = [[statistic.functions[f] for f in term] for term in statistic.products]
            return mean(lambda *y: sum(math.prod(f(a) for f, a in zip(term, y)) for term in functions))
    return mean(lambda *y: np.asarray(statistic.fn(*y), float))


def assert_exact(precision, statistic, weights, x, y, slots, sample_weight=None, kind="tuples"):
    """`estimate` is within the promised error of the loop at every query."""
    if kind == "diagonal":
        at, queries = slots[0], [[point] * statistic.order for point in slots[0]]
    else:
        at, queries = (
            getattr(cu, kind)(*slots),
            list(itertools.product(*slots) if kind == "grid" else zip(*slots)),
        )
    got = np.asarray(cu.estimate(statistic, weights, x, y, at, sample_weight=sample_weight))
    assert got.dtype == (np.float32 if precision > 1e-5 else np.float64)
    for value, points in zip(got.reshape(len(queries), -1), queries):
        want = exact(statistic, weights, x, y, points, sample_weight)
        agree = np.isnan(value) if np.isnan(want.value).all() else abs(value - want.value) <= precision * want.scale
        assert agree.all(), f"{value} is not {want} at {points}, with\n{x=}\n{y=}\n{sample_weight=}"
