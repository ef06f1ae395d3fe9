"""The Monte Carlo estimate of a discrimination rule's probability of error."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ._budget import DEFAULT_BUDGET, Budget
from ._checks import Requirements, all_of, compiled, whole_number
from ._classification import decide, require_label
from ._contraction.batching import map_tiles
from ._estimators import Method, fit, require_like, require_method
from ._numerics import largest
from ._risk import undefined_share
from ._simulation import (
    Design,
    Replicate,
    as_design,
    draw_points,
    over_replicates,
    require_setting,
    standard_error,
    truth_for,
)
from ._truth import Truth, trusted
from .models import Model
from .statistics import Label
from .statistics._base import Outcome

REFERENCE_POINTS = 2**16


class ErrorRate(NamedTuple):
    """The result of `error_rate`."""

    # L_n, averaged over samples.
    mean: Float[Array, ""]
    standard_error: Float[Array, ""]
    # L*, the least error of any rule.
    bayes: Float[Array, ""]
    # The error of the rule built on m, to which L_n tends. It is L* unless the measure is "joint".
    limit: Float[Array, ""]
    # The larger Monte Carlo standard error of `bayes` and `limit`.
    reference_error: Float[Array, ""]
    losses: Float[Array, " replicates"]
    # The share of labels that were undefined. They count as errors.
    undefined: Float[Array, ""]


def error_rate(
    key: PRNGKeyArray,
    model: Model,
    label: Label,
    weights: Method,
    *,
    n: int,
    replicates: int,
    measure: str | None = None,
    points: int = 256,
    reference_points: int = REFERENCE_POINTS,
    nodes: int | None = None,
    batch_size: int | None = None,
    budget: Budget = DEFAULT_BUDGET,
) -> ErrorRate:
    """Estimate L_n, the probability that `classify` is wrong on a fresh tuple (Harel and Puri, 2004, section 3).

    A replicate's loss is the mean, over its test points, of the probability of an error there. Under "joint" the
    fresh tuple is k consecutive pairs (X, Y). `reference_points` further test points give `.bayes` and `.limit`.
    The other arguments are `risk`'s.

    Example:
        >>> import jax, jaxcondu as cu
        >>> urns = cu.models.HiddenMarkov([[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]])
        >>> urn = cu.statistics.Label(lambda y: y, order=1, classes=2)
        >>> rate = cu.error_rate(jax.random.key(0), urns, urn, cu.weights.Window(0.5), n=500, replicates=10)
        >>> print(f"{rate.mean:.3f} {rate.bayes:.3f}")
        0.200 0.200
    """
    require_setting(key, model, budget)
    require_label(label)
    require_method(weights)
    design = as_design(n, label.order, measure, points, nodes, batch_size)
    counts = whole_number(replicates, "replicates"), whole_number(reference_points, "reference_points")
    return _error_rate(key, model, label, weights, design, *counts, budget)


@compiled
def _error_rate(
    key: PRNGKeyArray,
    model: Model,
    label: Label,
    weights: Method,
    design: Design,
    replicates: int,
    reference_points: int,
    budget: Budget,
) -> tuple[ErrorRate, Requirements]:
    def score(replicate: Replicate, budget: Budget) -> tuple[tuple[Array, Array], Requirements]:
        x, y, points, chances, key = replicate
        outcome, requirements = fit(label, weights, x, y, points, design.measure, key, budget)
        error, for_labels = rule_error(outcome, chances.value)
        return (error, undefined_share(outcome)), requirements | for_labels

    chances = truth_for(label, model, design, replicates, budget, reference_points)
    (losses, undefined), requirements = over_replicates(score, key, chances, design, replicates, budget)
    floors, for_floors = references(key, chances, design, reference_points, budget)
    rate = ErrorRate(losses.mean(), standard_error(losses), *floors, losses, undefined.mean())
    return rate, all_of(requirements, for_floors)


def rule_error(outcome: Outcome, chances: Float[Array, "points classes"]) -> tuple[Float[Array, ""], Requirements]:
    """The mean probability of an error, for the rule built on these estimates."""
    require_like(outcome[0], chances)
    labels, requirements = decide(outcome)
    return _errors(labels, chances).mean(), requirements


def references(
    key: PRNGKeyArray, chances: Truth, design: Design, count: int, budget: Budget
) -> tuple[tuple[Array, Array, Array], Requirements]:
    """L*, the limit of L_n, and the larger of their standard errors."""
    # No replicate has the last number.
    key, design = jax.random.fold_in(key, jnp.uint32(2**32 - 1)), design._replace(points=min(count, 2048))
    groups = -(-count // design.points)
    independent = chances.consecutive and truth_for(chances.statistic, chances.model, design, groups, budget)

    def group(index: Array) -> tuple[Array, Array, Array, Requirements]:
        points = draw_points(key, chances.model, design, index)
        own = chances.at(points, budget).averaged()
        m = independent.at(points, budget).averaged() if independent else own
        limit = _errors(decide((m.value, jnp.ones_like(m.value, bool)))[0], own.value)
        return 1 - own.value.max(1), limit, largest(jnp.stack([own.doubt, m.doubt])), own.requirements

    bayes, limit, doubts, requirements = map_tiles(group, jnp.arange(groups), 1)
    error = jnp.maximum(standard_error(bayes.ravel()), standard_error(limit.ravel()))
    return (bayes.mean(), limit.mean(), error), requirements | trusted(doubts.mean())


def _errors(labels: Int[Array, " points"], chances: Float[Array, "points classes"]) -> Float[Array, " points"]:
    return 1 - chances.sum(1, where=labels[:, None] == jnp.arange(chances.shape[1]))
