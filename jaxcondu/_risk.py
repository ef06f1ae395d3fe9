"""The Monte Carlo estimate of E ∫ |m_n − m|^r dμ."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ._budget import DEFAULT_BUDGET, Budget
from ._checks import Requirements, all_of, compiled, is_finite, require_instance, require_key, whole_number
from ._contraction.batching import map_batches, map_tiles
from ._contraction.pipeline import Contraction
from ._contraction.sample import Sample
from ._inputs import Numbers, as_parameter
from ._numerics import only_where
from ._queries import Queries
from ._truth import target
from .models import Model
from .statistics import Statistic
from .weights import Weights

_MEASURES = {
    "joint": "k consecutive covariates",
    "product": "k independent covariates",
    "diagonal": "one covariate in every slot",
}


class Risk(NamedTuple):
    """The result of `risk`."""

    mean: Float[Array, ""]
    # The Monte Carlo standard error of `mean`. With one replicate it is NaN.
    standard_error: Float[Array, ""]
    losses: Float[Array, " replicates"]
    # The share of all estimates that were undefined, and so took the value `fill`.
    undefined: Float[Array, ""]


class _Design(NamedTuple):
    """The sizes of a simulation, which are static."""

    n: int
    replicates: int
    measure: str
    points: int
    nodes: int | None
    batch_size: int | None


def risk(
    key: PRNGKeyArray,
    model: Model,
    statistic: Statistic,
    weights: Weights,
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
    them, in the Euclidean norm if h is a vector. Replicate i depends only on `key` and i.

    Args:
        key: a `jax.random` key.
        model: from `jaxcondu.models`.
        statistic: h, from `jaxcondu.statistics`.
        weights: from `jaxcondu.weights`.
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
    require_key(key)
    require_instance(model, Model, "model", "jaxcondu.models.Regression(...)")
    require_instance(statistic, Statistic, "statistic", "jaxcondu.statistics.Variance()")
    require_instance(weights, Weights, "weights", "jaxcondu.weights.Kernel(0.3)")
    require_instance(budget, Budget, "budget", "jaxcondu.Budget(memory=2e9)")
    if measure not in tuple(_MEASURES) and (measure is not None or statistic.order > 1):
        choices = ", ".join(f"'{name}' ({meaning})" for name, meaning in _MEASURES.items())
        raise ValueError(
            f"`measure` is {measure!r}. For a statistic of order {statistic.order}, name one of {choices}."
        )
    design = _Design(
        whole_number(n, "n", least=statistic.order),
        whole_number(replicates, "replicates"),
        measure if measure and statistic.order > 1 else "diagonal",
        whole_number(points, "points"),
        None if nodes is None else whole_number(nodes, "nodes"),
        None if batch_size is None else whole_number(batch_size, "batch_size"),
    )
    return _risk(key, model, statistic, weights, as_parameter(r, "r"), as_parameter(fill, "fill"), design, budget)


@compiled
def _risk(
    key: PRNGKeyArray,
    model: Model,
    statistic: Statistic,
    weights: Weights,
    r: Numbers,
    fill: Numbers,
    design: _Design,
    budget: Budget,
) -> tuple[Risk, Requirements]:
    n, k, count = design.n, statistic.order, design.points
    # Simulating is light work, which even a CPU does best for many replicates at once.
    simulated = min(
        design.replicates, design.batch_size or budget.capacity(256 * (n + count), 2**17 // (n + count))
    )
    estimated = min(simulated, design.batch_size or budget.capacity(64 * k * n * count, 2**19 // (n * count)))
    share = budget.split(estimated)

    def simulate(index: Array) -> tuple[Array, Array, tuple[Array, ...]]:
        # Models are stationary from their first value, so short paths are draws from μ.
        paths, length = {"joint": (1, k), "product": (k, 1), "diagonal": (1, 1)}[design.measure]
        # The second key is kept for weights that draw random numbers of their own.
        keys = jax.random.split(jax.random.fold_in(key, index), 2 + count * paths)
        points = jax.vmap(lambda key: model.draw(key, length)[0])(keys[2:])
        return *model.draw(keys[0], n), tuple(points.reshape(count, paths * length, -1).swapaxes(0, 1))

    def score(replicate: tuple[Array, Array, tuple[Array, ...]]) -> tuple[Array, Array, Requirements]:
        x, y, points = replicate
        sample, queries = Sample(x, (y,) * len(statistic.parts())), Queries(points, (count,), crossed=False)
        (value, defined), for_estimate = Contraction(statistic, weights, sample, queries, share).run()
        true_value, for_truth = target(statistic, model, points, design.nodes, share)
        errors = (jnp.where(defined, value, fill) - true_value).reshape(count, -1)
        undefined = ~defined.reshape(count, -1).all(1)
        return _power_of_norm(errors, r).mean(), undefined.mean(dtype=float), all_of(for_estimate, for_truth)

    def run(indices: Array) -> tuple[Array, Array, Requirements]:
        return map_tiles(score, jax.vmap(simulate)(indices), estimated)

    losses, undefined, requirements = map_batches(run, jnp.arange(design.replicates), simulated)
    spread = _power_of_norm(losses - losses.mean(), 1)
    standard_error = spread / jnp.sqrt(design.replicates * (design.replicates - 1.0))
    requirements["`r` must be finite and at least 1."] = is_finite(r) & (r >= 1)
    return Risk(losses.mean(), standard_error, losses, undefined.mean()), requirements


def _power_of_norm(vectors: Float[Array, "... size"], r: Numbers | int) -> Float[Array, "..."]:
    """‖v‖^r along the last axis, without overflow in the squares and with a finite gradient at 0."""
    top = jax.lax.stop_gradient(abs(vectors).max(-1))
    top = jnp.where(jnp.isfinite(top) & (top > 0), top, 1)
    squares = ((vectors / top[..., None]) ** 2).sum(-1)
    return only_where(squares != 0, lambda squares: (top * jnp.sqrt(squares)) ** r, squares, 0)
