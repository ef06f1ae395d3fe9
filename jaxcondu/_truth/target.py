"""m(x_1, …, x_k): the mean of h when each slot's response is drawn independently from its conditional law."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._budget import DEFAULT_BUDGET, Budget
from .._checks import Requirements, all_of, compiled, require_instance, whole_number
from .._contraction.batching import choose, map_pending, map_tiles, tiled_under_vmap, unless_idle
from .._contraction.engines.base import slot_indices
from .._numerics import largest
from .._queries import Queries, as_queries
from ..laws import Finite, Law
from ..laws._base import Continuous
from ..models import Model
from ..statistics import Custom, Elementary, Statistic
from .methods import Accuracy, Integral, Method, Problem

Points = Sequence[Float[Array, "queries d"]]


class Target(NamedTuple):
    # m at each query, and NaN where it is undefined.
    value: Float[Array, "queries ..."]
    # The estimated error over what is allowed. It is NaN where the law or the mean of h does not exist.
    doubt: Float[Array, " queries"]
    requirements: Requirements

    @property
    def mean_doubt(self) -> Float[Array, ""]:
        """What matters to an average over points, which a rare hard one should not stop."""
        return jnp.where(self.doubt > 1e4, 1e4, self.doubt).mean()


def truth(
    statistic: Statistic, model: Model, at: Any, *, nodes: int | None = None, budget: Budget = DEFAULT_BUDGET
) -> Float[Array, "..."]:
    """The limit of `estimate` on a model's samples: m(x_1, …, x_k) = ∫ h(y_1, …, y_k) Π_j P(dy_j | X = x_j).

    For a built-in statistic the quadrature is refined until its estimated error is below 1e-4, and it is an
    error if that cannot be done.

    Args:
        statistic: h, from `jaxcondu.statistics`.
        model: from `jaxcondu.models`.
        at: queries, as for `estimate`.
        nodes: use one rule with this many nodes where there is no closed form, and accept all but a gross error.
        budget: limits on memory and work.

    Example:
        >>> import jaxcondu as cu
        >>> model = cu.models.Regression(cu.processes.AR1(0.7), mean=0, scale=abs)
        >>> cu.truth(cu.statistics.Variance(), model, at=[1, 2]).tolist()
        [1.0, 4.0]
    """
    require_instance(statistic, Statistic, "statistic", "jaxcondu.statistics.Variance()")
    require_instance(model, Model, "model", "jaxcondu.models.Regression(...)")
    require_instance(budget, Budget, "budget", "jaxcondu.Budget(memory=2e9)")
    queries = as_queries(at, statistic.order, math.prod(model.covariate_type().shape))
    return truth_at(statistic, model, queries, None if nodes is None else whole_number(nodes, "nodes"), budget)


@compiled
def truth_at(
    statistic: Statistic, model: Model, queries: Queries, nodes: int | None, budget: Budget
) -> tuple[Array, Requirements]:
    value, doubt, requirements = target(statistic, model, queries.as_tuples(), Accuracy(nodes), budget)
    return value.reshape(queries.shape + value.shape[1:]), requirements | trusted(doubt)


def trusted(doubt: Array) -> Requirements:
    return {
        "The truth cannot be had at some point. The model cannot give that covariate; or one of its functions, or "
        "h, is not finite there; or h has no mean under the law's tails; or a rank statistic met a singular law, "
        "or a transform that is not strictly monotone.": ~jnp.isnan(doubt),
        "The truth cannot be had to its stated accuracy. The conditional law is too narrow or too rough, or its "
        "tails are too heavy, or a point lies far out. Pass `nodes`, or a larger `nodes`, to choose the rule "
        "yourself.": doubt <= 1,
    }


def target(statistic: Statistic, model: Model, points: Points, accuracy: Accuracy, budget: Budget) -> Target:
    """For a point in each slot, or one for all of them."""
    points, requirements = _as_covariates(model, points)
    if model.own_truth is not None:
        slots = [points[slot] for slot in slot_indices(len(points), statistic.order)]
        value = jnp.asarray(jax.vmap(functools.partial(model.own_truth, statistic))(*slots), float)
        return Target(value, jnp.zeros(len(value)), requirements)
    parts = [
        _integrate(part, model.conditional, points[: part.order], accuracy, budget) for part in statistic.parts()
    ]
    value, defined = jax.vmap(lambda means: statistic.assemble(iter(means)))([part.mean for part in parts])
    doubt = largest(jnp.stack([part.doubt for part in parts]))
    return Target(jnp.where(defined, value, jnp.nan), doubt, all_of(requirements, *(p.requirements for p in parts)))


def consecutive_target(
    part: Elementary, model: Model, points: Points, accuracy: Accuracy, budget: Budget
) -> Target:
    """The mean of h given k consecutive covariates: Harel and Puri's (1.2)."""
    points, requirements = _as_covariates(model, points)
    stacked = Custom(lambda y: part.h(*part.prepare(y)), order=1)
    (value, _), doubt, _ = _integrate(stacked, model.consecutive, [jnp.stack(points, 1)], accuracy, budget)
    return Target(value, doubt, requirements)


def _as_covariates(model: Model, points: Points) -> tuple[list[Array], Requirements]:
    """In the shape and the type of the model's own."""
    covariate = model.covariate_type()
    typed = [slot.reshape(-1, *covariate.shape).astype(covariate.dtype) for slot in points]
    if jnp.issubdtype(covariate.dtype, jnp.floating):
        return typed, {}
    whole = jnp.array([(own.ravel() == slot.ravel()).all() for own, slot in zip(typed, points)])
    return typed, {"This model's covariates are whole numbers, so `at` must hold whole numbers too.": whole.all()}


def _integrate(
    part: Elementary, law_at: Callable[[Array], Law], points: Points, accuracy: Accuracy, budget: Budget
) -> Integral:
    """Each method takes the queries that the one before it left in doubt."""
    example = jnp.zeros_like(points[0], shape=points[0].shape[1:])
    first, *others = Problem(part, law_at(example), _nodes_are_shared(law_at, points[0]), accuracy).methods()

    def run(method: Method, pending: Array | None) -> Integral:
        def one(points: Sequence[Array]) -> Integral:
            laws = [law_at(point) for point in points]
            mean, doubt, requirements = method.integrate([laws[j] for j in slot_indices(len(laws), part.order)])
            return Integral(mean, jnp.where(jnp.isfinite(mean[0]).all(), doubt, jnp.nan), requirements)

        most = budget.capacity(method.floats, min(256, max(2**23 // method.floats, 2)))
        return map_tiles(one, points, most) if pending is None else map_pending(one, points, pending, most)

    result = run(first, None)
    for method in others:
        pending = ~(result.doubt <= 1)
        refine = functools.partial(unless_idle, pending, functools.partial(run, method, pending))
        # One replicate's hard point must not put a whole batch of replicates through the larger rule.
        result = choose(pending, tiled_under_vmap(refine, 1), result)
    return result


def _nodes_are_shared(law_at: Callable[[Array], Law], points: Array) -> bool:
    """Whether the point changes only the nodes' weights, as it does in a posterior."""

    def node(point: Array) -> tuple[Any, Any]:
        law = law_at(point)
        if isinstance(law, Continuous):
            return law.transport(jnp.zeros(law.dimension))
        return (law.values, law.probabilities) if isinstance(law, Finite) else (None, None)

    def varies(index: int) -> bool:
        try:
            jax.eval_shape(jax.vmap(lambda point: node(point)[index], out_axes=None), points)
        except ValueError:  # it has an axis of points
            return True
        return False

    return varies(1) and not varies(0)
