"""The weights that minimise the cross-validation loss."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._budget import DEFAULT_BUDGET, Budget
from .._checks import Requirements, compiled, is_traced, whole_number
from .._contraction.pipeline import require_rows
from .._contraction.sample import Sample
from .._estimate import as_sample
from .._estimators import Selector
from .._inputs import Numbers, as_steps_or_auto
from .._measures import Measure, as_measure
from ..statistics import Statistic
from ..weights import Tunable, Weights
from .gap import choose_gap
from .loss import Validation, as_key, as_tuples, default_measure
from .minimise import Path, descend, scan
from .scales import log_bounds


class Tuning(NamedTuple):
    """The result of `tune`."""

    weights: Tunable
    loss: Float[Array, ""]
    gap: Int[Array, ""]
    # False if the optimiser ran out of steps.
    converged: Bool[Array, ""]
    # Whether a size is the least or the largest that is tried. The largest all but ignores its coordinate.
    at_bound: Bool[Array, ""]
    path: Path


class Tuned(Selector):
    """In place of weights in `risk`, `error_rate` or a `Study`: these weights, tuned on each replicate.

    The arguments are `tune`'s. The default `measure` is the one under which the error is measured.
    """

    weights: Tunable
    gap: Numbers | None
    measure: Measure | None = eqx.field(static=True)
    optimizer: optax.GradientTransformation | None = eqx.field(static=True)
    steps: int = eqx.field(static=True)

    def __init__(
        self,
        weights: Tunable,
        *,
        gap: Any = "auto",
        measure: str | None = None,
        optimizer: optax.GradientTransformation | None = None,
        steps: int = 100,
    ):
        if not isinstance(weights, Tunable):
            raise ValueError(
                f"`weights` must be a Kernel, a Window or Nearest to be tuned, not {weights!r}. For other weights, "
                "minimise `cross_validation` yourself."
            )
        if not isinstance(optimizer, optax.GradientTransformation | None):
            raise ValueError(f"`optimizer` must be one of optax's, such as `optax.adam(0.01)`, not {optimizer!r}.")
        self.weights, self.optimizer, self.steps = weights, optimizer, whole_number(steps, "steps")
        self.gap = as_steps_or_auto(gap, "gap")
        self.measure = None if measure is None else as_measure(measure, 2)

    def select(
        self, statistic: Statistic, sample: Sample, measure: Measure, key: PRNGKeyArray, budget: Budget
    ) -> tuple[Weights, Requirements]:
        tuning, requirements = _minimum(self, statistic, sample, measure, key, None, budget)
        return tuning.weights, requirements


def tune(
    statistic: Statistic,
    weights: Tunable,
    x: Any,
    y: Any,
    *,
    gap: Any = "auto",
    measure: str | None = None,
    key: PRNGKeyArray | None = None,
    tuples: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 100,
    sample_weight: Any = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Tuning:
    """Find the bandwidth, radius or neighbour count with the least `cross_validation` loss.

    A scan from the spacing of the covariates to several times their range finds the basin, and a bandwidth then
    follows the gradient in log space. The result has no gradient.

    Args:
        weights: a `Kernel`, a `Window` or `Nearest`. Only the shape of its size matters: one number is shared by
            all coordinates, and a vector is tuned coordinate by coordinate.
        gap: as for `cross_validation`. "auto" takes it from the serial dependence of residuals, and is 0 if they
            show none.
        optimizer: from optax. The default is L-BFGS.
        steps: the most steps that it may take.

    The other arguments are `cross_validation`'s.

    Example:
        >>> import jax, jax.numpy as jnp, jaxcondu as cu
        >>> x, y = cu.models.Regression(cu.processes.AR1(0.7), jnp.sin, 0.5).sample(jax.random.key(0), 500)
        >>> tuning = cu.tune(cu.statistics.Mean(), cu.weights.Kernel(1), x, y)
        >>> bool(0.1 < tuning.weights.bandwidth < 0.4), int(tuning.gap), bool(tuning.converged)
        (True, 0, True)
    """
    selector = Tuned(weights, gap=gap, optimizer=optimizer, steps=steps)
    sample, _ = as_sample(statistic, weights, x, y, sample_weight, budget)
    choices = default_measure(measure, statistic), as_key(key), as_tuples(tuples, statistic.order)
    tuning = _tune(selector, statistic, sample, *choices, budget)
    # A known count lets later calls read only the neighbours.
    return tuning if is_traced(tuning) else tuning._replace(weights=weights.resized(tuning.weights.size))


def _minimum(
    selector: Tuned,
    statistic: Statistic,
    sample: Sample,
    measure: Measure,
    key: PRNGKeyArray | None,
    tuples: Numbers | None,
    budget: Budget,
) -> tuple[Tuning, Requirements]:
    arrays, rest = eqx.partition((selector, statistic, sample), eqx.is_array)
    selector, statistic, sample = eqx.combine(jax.lax.stop_gradient(arrays), rest)
    weights, k = selector.weights, statistic.order
    require_rows(len(sample.x), k)
    gap = choose_gap(sample, k, budget) if selector.gap is None else selector.gap
    measure = as_measure(selector.measure or measure, k)
    validation = Validation(statistic, sample, gap, measure, key, tuples, budget)
    if weights.size.ndim:
        weights.check(*validation.rows.x.shape)
    low, high = log_bounds(weights, validation.rows.x, validation.rows.present.sum(), k)

    def at(position: Array) -> Tunable:
        return weights.resized(jnp.exp(position).reshape(weights.size.shape))

    basin, path, requirements = scan(lambda position: validation.loss(at(position)), low, high, weights.smooth)
    best, loss, converged = basin.best, basin.loss, jnp.array(True)
    if weights.smooth:
        best, loss, converged, descent = descend(
            lambda position: validation.loss(at(position))[0], basin, low, high, selector.optimizer, selector.steps
        )
        path = jax.tree.map(lambda *parts: jnp.concatenate(parts), path, descent)
    path = Path(
        jax.vmap(lambda position: jnp.asarray(at(position).size))(path.sizes), path.losses * validation.unit**2
    )
    at_bound = ((best <= low) | (best >= high)).any()
    tuning = Tuning(at(best), loss * validation.unit**2, jnp.asarray(gap, int), converged, at_bound, path)
    return tuning, validation.requirements | requirements


_tune = compiled(_minimum)
