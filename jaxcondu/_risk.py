"""The Monte Carlo estimate of E ∫ |m_n − m|^r dμ."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ._budget import DEFAULT_BUDGET, Budget
from ._checks import Requirements, compiled, is_finite, require_instance, whole_number
from ._estimators import Method, fit, require_like, require_method
from ._inputs import Numbers, as_parameter
from ._numerics import power_of_norm
from ._simulation import Design, Replicate, as_design, over_replicates, require_setting, standard_error, truth_for
from .models import Model
from .statistics import Statistic
from .statistics._base import Outcome


class Risk(NamedTuple):
    """The result of `risk`."""

    mean: Float[Array, ""]
    # The Monte Carlo standard error of `mean`. With one replicate it is NaN.
    standard_error: Float[Array, ""]
    losses: Float[Array, " replicates"]
    # The share of all estimates that were undefined, and so took the value `fill`.
    undefined: Float[Array, ""]


def risk(
    key: PRNGKeyArray,
    model: Model,
    statistic: Statistic,
    weights: Method,
    *,
    n: int,
    replicates: int,
    measure: str | None = None,
    r: Any = 2,
    points: int = 256,
    fill: Any = 0,
    nodes: int | None = None,
    batch_size: int | None = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Risk:
    """Estimate E ∫ |m_n − m|^r dμ by simulation (Harel and Puri, 2004, equation 2.1).

    Each replicate draws a sample and independent test points, and its loss is the mean of |m_n − m|^r over
    them, in the Euclidean norm if h is a vector. Replicate i draws from `key` and i alone.

    Args:
        key: a `jax.random` key.
        model: from `jaxcondu.models`.
        statistic: h, from `jaxcondu.statistics`.
        weights: from `jaxcondu.weights`, or `Tuned(weights)`, or `Estimator(fn)`.
        n: the sample size.
        replicates: the number of samples.
        measure: μ, which must be named from order 2 on. "joint" is the law of k consecutive covariates,
            "product" that of k independent ones, and "diagonal" puts one covariate in every slot.
        r: the power, at least 1. No r-th root is taken.
        points: the number of test points in each replicate.
        fill: the estimate where no tuple has weight.
        nodes: as for `truth`.
        batch_size: how many replicates run at once. The default is as many as suit the device.
        budget: limits on memory and work.

    Example:
        >>> import jax, jaxcondu as cu
        >>> model = cu.models.Regression(cu.processes.Uniform(), mean=0, scale=1)
        >>> mean, nearest = cu.statistics.Mean(), cu.weights.Nearest(10)
        >>> risk = cu.risk(jax.random.key(0), model, mean, nearest, n=200, replicates=1000)
        >>> bool(abs(risk.mean - 1 / 10) < 4 * risk.standard_error)
        True
    """
    require_setting(key, model, budget)
    require_instance(statistic, Statistic, "statistic", "jaxcondu.statistics.Variance()")
    require_method(weights)
    design = as_design(n, statistic.order, measure, points, nodes, batch_size)
    numbers = as_parameter(r, "r"), as_parameter(fill, "fill")
    return _risk(key, model, statistic, weights, *numbers, design, whole_number(replicates, "replicates"), budget)


@compiled
def _risk(
    key: PRNGKeyArray,
    model: Model,
    statistic: Statistic,
    weights: Method,
    r: Numbers,
    fill: Numbers,
    design: Design,
    replicates: int,
    budget: Budget,
) -> tuple[Risk, Requirements]:
    def score(replicate: Replicate, budget: Budget) -> tuple[tuple[Array, Array], Requirements]:
        x, y, points, truth, key = replicate
        outcome, requirements = fit(statistic, weights, x, y, points, design.measure, key, budget)
        return (loss(outcome, truth.value, r, fill), undefined_share(outcome)), requirements

    truth = truth_for(statistic, model, design, replicates, budget)
    (losses, undefined), requirements = over_replicates(score, key, truth, design, replicates, budget)
    requirements |= {"`r` must be finite and at least 1.": is_finite(r) & (r >= 1)}
    return Risk(losses.mean(), standard_error(losses), losses, undefined.mean()), requirements


def loss(outcome: Outcome, true_value: Array, r: Numbers, fill: Numbers) -> Float[Array, ""]:
    """One replicate's mean of |m_n − m|^r."""
    value, defined = outcome
    require_like(value, true_value)
    return power_of_norm((jnp.where(defined, value, fill) - true_value).reshape(len(value), -1), r).mean()


def undefined_share(outcome: Outcome) -> Float[Array, ""]:
    _, defined = outcome
    return (~defined.reshape(len(defined), -1).all(1)).mean(dtype=float)
