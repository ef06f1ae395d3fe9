"""m(x_1, …, x_k): the mean of h when each slot's response is drawn independently from its conditional law."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._budget import DEFAULT_BUDGET, Budget
from .._checks import Requirements, all_of, compiled, require_instance, whole_number
from .._contraction.engines.base import slot_indices
from .._numerics import largest
from .._queries import Queries, as_queries
from ..laws import Law
from ..models import Model
from ..statistics import Custom, Elementary, Statistic
from .integrals import Accuracy
from .ladder import Ladder
from .shortcuts import integrate
from .surrogate import Surrogate, surrogate_for

# A point for each slot, or one for all of them.
Points = Sequence[Float[Array, "queries d"]]


class Target(NamedTuple):
    # m at each query, and NaN where it is undefined.
    value: Float[Array, "queries ..."]
    # The estimated error over what is allowed. It is NaN where the law or the mean of h does not exist.
    doubt: Float[Array, "*queries"]
    requirements: Requirements

    def averaged(self) -> "Target":
        """With the doubt that matters to an average over the queries, which a rare hard one should not stop."""
        return Target(self.value, jnp.where(self.doubt > 1e4, 1e4, self.doubt).mean(), all_of(self.requirements))


class Truth(eqx.Module):
    """m under one model."""

    statistic: Statistic
    model: Model
    accuracy: Accuracy = eqx.field(static=True)
    # Whether the responses are consecutive ones, as in Harel and Puri's (1.2), rather than independent.
    consecutive: bool = eqx.field(static=True, default=False)
    # For each part of the statistic that takes an adaptive quadrature, by its number.
    surrogates: dict[int, Surrogate | None] = eqx.field(default_factory=dict)
    # Once it is prepared, the numbers in the parts' means at one query.
    outputs: int = eqx.field(static=True, default=0)

    def at(self, points: Points, budget: Budget) -> Target:
        statistic, (points, requirements) = self.statistic, _as_covariates(self.model, points)
        if own := self._own:
            slots = [points[slot] for slot in slot_indices(len(points), statistic.order)]
            value = jnp.asarray(jax.vmap(functools.partial(own, statistic))(*slots), float)
            return Target(value, jnp.zeros(len(value)), requirements)
        ladders = enumerate(self._ladders(points, budget))
        parts = [integrate(ladder, self.surrogates.get(index)) for index, ladder in ladders]
        value, defined = jax.vmap(lambda means: statistic.assemble(iter(means)))([part.mean for part in parts])
        requirements = all_of(requirements, *(part.requirements for part in parts))
        return Target(
            jnp.where(defined, value, jnp.nan), largest(jnp.stack([p.doubt for p in parts])), requirements
        )

    def prepared(self, likely: Callable[[], Points], queries: int, budget: Budget) -> "Truth":
        """Made quick to evaluate at this many points that are distributed like those of `likely()`."""
        if self._own or self.accuracy.nodes:
            return self
        ladders = list(enumerate(self._ladders(_as_covariates(self.model, likely())[0], budget)))
        found = {index: surrogate_for(each, queries) for index, each in ladders if each.problem.takes_quadrature}
        return dataclasses.replace(self, surrogates=found, outputs=sum(each.problem.outputs for _, each in ladders))

    @property
    def is_interpolated(self) -> bool:
        return any(self.surrogates.values())

    @property
    def latitude(self) -> float:
        """The error by which, once prepared, its values may depend on the number of queries."""
        return self.accuracy.tolerance if self.surrogates else 0

    @property
    def _own(self) -> Callable | None:
        return None if self.consecutive else self.model.own_truth

    def _ladders(self, points: Points, budget: Budget) -> list[Ladder]:
        model = self.model

        def laws(points: Points) -> list[Law]:
            return (
                [model.consecutive(jnp.stack(points))] if self.consecutive else list(map(model.conditional, points))
            )

        def summary(points: Points) -> Array | None:
            runs = [jnp.stack(points)] if self.consecutive else [point[None] for point in points]
            known = [numbers for run in runs if (numbers := model.summary(run)) is not None]
            return jnp.concatenate(known, dtype=float) if known else None

        def ladder(part: Elementary) -> Ladder:
            summed = Custom(lambda y: part.h(*part.prepare(y)), order=1) if self.consecutive else part
            return Ladder(summed, laws, summary, points[: part.order], self.accuracy, budget)

        return list(map(ladder, self.statistic.parts()))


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
    value, doubt, requirements = Truth(statistic, model, Accuracy(nodes)).at(queries.as_tuples(), budget)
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


def _as_covariates(model: Model, points: Points) -> tuple[list[Array], Requirements]:
    """In the shape and the type of the model's own."""
    covariate = model.covariate_type()
    typed = [slot.reshape(-1, *covariate.shape).astype(covariate.dtype) for slot in points]
    if jnp.issubdtype(covariate.dtype, jnp.floating):
        return typed, {}
    whole = jnp.array([(own.ravel() == slot.ravel()).all() for own, slot in zip(typed, points)])
    return typed, {"This model's covariates are whole numbers, so `at` must hold whole numbers too.": whole.all()}
