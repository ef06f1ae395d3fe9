"""What a simulation can compare: fixed weights, weights tuned on each sample, and a researcher's own function."""

import abc
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ._budget import Budget
from ._checks import Checked, Requirements, require_instance
from ._contraction.pipeline import Contraction
from ._contraction.sample import Sample
from ._inputs import as_function
from ._measures import Measure
from ._queries import Queries, Slots
from .statistics import Statistic
from .statistics._base import Outcome
from .weights import Weights


class Selector(Checked):
    """Chooses weights from the sample."""

    @abc.abstractmethod
    def select(
        self, statistic: Statistic, sample: Sample, measure: Measure, key: PRNGKeyArray, budget: Budget
    ) -> tuple[Weights, Requirements]: ...


class Estimator(Checked):
    """Your own estimator, to be scored on the same samples as jaxcondu's.

    Args:
        fn: `fn(statistic, x, y, at)`, written in JAX and returning what `estimate` would, with NaN where it is
            undefined. `at` is an array of points at order 1 and on the diagonal. Otherwise it is `tuples(...)`,
            whose `.points` holds an array for each slot.
    """

    fn: Callable

    def __init__(self, fn: Callable):
        self.fn = as_function(fn, "fn")


Method = Weights | Selector | Estimator


def require_method(method: Any) -> None:
    if not isinstance(method, Method):
        require_instance(method, Weights, "weights", "jaxcondu.weights.Kernel(0.3)")


def fit(
    statistic: Statistic,
    method: Method,
    x: Array,
    y: Array,
    points: tuple[Array, ...],
    measure: Measure,
    key: PRNGKeyArray,
    budget: Budget,
) -> tuple[Outcome, Requirements]:
    """The estimates at one replicate's test points."""
    if isinstance(method, Estimator):
        slots = tuple(slot.reshape(-1, *x.shape[1:]) for slot in points)
        value = jnp.asarray(method.fn(statistic, x, y, Slots(slots, False) if slots[1:] else slots[0]), float)
        return (value, ~jnp.isnan(value)), {}
    sample, requirements = Sample(x, (y,) * len(statistic.parts())), {}
    if isinstance(method, Selector):
        method, requirements = method.select(statistic, sample, measure, key, budget)
    queries = Queries(points, (len(points[0]),), crossed=False)
    outcome, for_estimate = Contraction(statistic, method, sample, queries, budget).run()
    return outcome, for_estimate | requirements


def require_like(value: Array, true_value: Array) -> None:
    if value.shape != true_value.shape:
        raise ValueError(
            f"The estimates at the test points have shape {value.shape}, but the truth has {true_value.shape}. "
            "An Estimator's `fn` and a Custom model's `truth` must give what `estimate` does."
        )
