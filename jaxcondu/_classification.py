"""The discrimination rule."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ._budget import DEFAULT_BUDGET, Budget
from ._checks import Requirements, compiled, require_instance
from ._contraction.pipeline import Contraction
from ._contraction.sample import Sample
from ._estimate import as_problem
from ._queries import Queries
from .statistics import Label
from .statistics._base import Outcome
from .weights import Weights


class Classification(NamedTuple):
    """The result of `classify`. Where no tuple has weight, the probabilities are NaN and the label is −1."""

    probabilities: Float[Array, "*queries classes"]
    labels: Int[Array, "*queries"]


def classify(
    label: Label,
    weights: Weights,
    x: Any,
    y: Any,
    at: Any,
    *,
    sample_weight: Any = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Classification:
    """Predict the class of k responses from their covariates: the most probable one, and the lowest on a tie.

    This is the rule of Harel and Puri (2004, section 3). At order 1 with `Hilbert()` weights it is that of
    Devroye, Györfi and Krzyżak (1998, section 7). The arguments are `estimate`'s.

    Example:
        >>> import jaxcondu as cu
        >>> first_wins = cu.statistics.Label(lambda a, b: a > b, order=2, classes=2)
        >>> x, y = [0, 1, 5, 6], [1, 2, 8, 9]
        >>> cu.classify(first_wins, cu.weights.Window(1), x, y, cu.tuples([0, 5, 20], [5, 0, 0])).labels.tolist()
        [0, 1, -1]
    """
    require_label(label)
    return _classify(label, weights, *as_problem(label, weights, x, y, at, sample_weight, budget), budget)


@compiled
def _classify(
    label: Label, weights: Weights, sample: Sample, queries: Queries, budget: Budget
) -> tuple[Classification, Requirements]:
    outcome, requirements = Contraction(label, weights, sample, queries, budget).run()
    labels, for_labels = decide(outcome)
    probabilities = jnp.where(outcome[1], outcome[0], jnp.nan).reshape(*queries.shape, label.classes)
    return Classification(probabilities, labels.reshape(queries.shape)), requirements | for_labels


def require_label(label: Any) -> None:
    require_instance(label, Label, "label", "jaxcondu.statistics.Label(fn, order, classes)")


def decide(outcome: Outcome) -> tuple[Int[Array, " queries"], Requirements]:
    """Probabilities that differ only by rounding are a tie."""
    probabilities, defined = outcome
    leading = probabilities >= probabilities.max(1, keepdims=True) * (1 - 16 * jnp.finfo(probabilities.dtype).eps)
    message = "Label's `fn` must return a whole number from 0 to `classes` - 1 at every tuple."
    sound = ~defined | ~jnp.isnan(probabilities)
    return jnp.where(defined.all(1), jnp.argmax(leading, 1), -1), {message: sound.all()}
