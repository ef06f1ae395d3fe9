"""m(x_1, …, x_k): the mean of h when each slot's response is drawn independently from its conditional law."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._budget import DEFAULT_BUDGET, Budget
from .._checks import Requirements, all_of, compiled, require_instance, whole_number
from .._contraction.batching import map_tiles
from .._contraction.engines import choose_engine
from .._contraction.engines.base import Block, Job, Weighed, ratio, response_order, slot_indices
from .._contraction.engines.masked import Masked
from .._numerics import product
from .._queries import Queries, as_queries
from ..models import Model
from ..models._base import LocationScale, Posterior
from ..processes._marginals import Gaussian
from ..statistics import Custom, Elementary, Statistic, SumOfProducts
from ..statistics._base import ONE, Outcome
from .closed import from_moments, under_normal
from .lattice import rule


def truth(
    statistic: Statistic, model: Model, at: Any, *, nodes: int | None = None, budget: Budget = DEFAULT_BUDGET
) -> Float[Array, "..."]:
    """The limit of `estimate` on a model's samples: m(x_1, …, x_k) = ∫ h(y_1, …, y_k) Π_j P(dy_j | X = x_j).

    Args:
        statistic: h, from `jaxcondu.statistics`.
        model: from `jaxcondu.models`.
        at: queries, as for `estimate`.
        nodes: the number of quadrature nodes, where there is no closed form. The default suits the order.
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
    queries = as_queries(at, statistic.order, math.prod(model.shapes()[0]))
    return _truth(statistic, model, queries, None if nodes is None else whole_number(nodes, "nodes"), budget)


@compiled
def _truth(
    statistic: Statistic, model: Model, queries: Queries, nodes: int | None, budget: Budget
) -> tuple[Array, Requirements]:
    value, requirements = target(statistic, model, queries.as_tuples(), nodes, budget)
    return value.reshape(queries.shape + value.shape[1:]), requirements


def target(
    statistic: Statistic,
    model: Model,
    points: tuple[Float[Array, "queries d"], ...],
    nodes: int | None,
    budget: Budget,
) -> tuple[Float[Array, "queries ..."], Requirements]:
    """m at each query, and NaN where it is undefined."""
    point_shape, shape = model.shapes()
    points = tuple(slot.reshape(-1, *point_shape) for slot in points)
    hidden = isinstance(model.conditional(jnp.zeros(point_shape)), Posterior)
    expect = _under_posterior if hidden else _under_location_scale
    means, requirements = [], {}
    for part in statistic.parts():
        slots = tuple(points[slot] for slot in slot_indices(len(points), part.order))
        mean, needs = expect(part, model, slots, shape, nodes, budget)
        means.append(mean)
        requirements = all_of(requirements, needs)
    value, defined = jax.vmap(lambda means: statistic.assemble(iter(means)))(means)
    return jnp.where(defined, value, jnp.nan), requirements


def _under_location_scale(
    part: Elementary,
    model: Model,
    slots: Sequence[Array],
    shape: tuple[int, ...],
    nodes: int | None,
    budget: Budget,
) -> tuple[Outcome, Requirements]:
    k, row = part.order, part.prepare(jnp.zeros((1, *shape))).shape[1:]
    dimensions = math.prod(row) * (1 if isinstance(part, SumOfProducts) else k)
    count = nodes or (4096 if dimensions < 3 else 65521)

    def expect(points: Sequence[Array]) -> tuple[Outcome, Requirements]:
        laws = [law for point in points if isinstance(law := model.conditional(point), LocationScale)]
        noise = laws[0].noise
        location = jnp.stack([law.location for law in laws]).reshape(k, *row)
        scale = jnp.stack([law.scale for law in laws]).reshape(k, *row)
        mean, deviation = noise.moments()
        moments = location + scale * mean, abs(scale) * deviation
        value = from_moments(part, *moments)
        if value is None and isinstance(noise, Gaussian):
            value = under_normal(part, *moments)
        if value is not None:
            return ratio(value, jnp.ones(())), {}
        if part.shift_invariant is True:
            location -= location[0]

        if isinstance(part, SumOfProducts):
            draws, log_weights = rule(noise, count, row)
            y = location[:, None] + scale[:, None] * draws
            factors = [
                product("n,kn...->k...", jax.nn.softmax(log_weights), f)
                for f in jax.vmap(jax.vmap(part.factors))(y)
            ]
            terms = [
                jnp.asarray(c, float) * math.prod(factors[f][slot] for slot, f in enumerate(term) if f != ONE)
                for term, c in part.terms().items()
            ]
            return ratio(sum(terms[1:], terms[0]), jnp.ones(())), {}

        draws, log_weights = rule(noise, count, (k, *row))
        responses = [location[slot] + scale[slot] * draws[:, slot] for slot in range(k)]
        weights = jax.nn.softmax(log_weights)
        for slot, y in enumerate(responses):
            if (eligible := part.eligible(y)) is not None:
                weights *= eligible[slot]
        total = product("n,n...->...", weights, jax.vmap(part.h)(*responses))
        needs = part.response_requirements(jnp.concatenate(responses))
        return ratio(total, weights.sum()), all_of(needs)

    outputs = jax.eval_shape(part.h, *jnp.zeros((k, *row))).size
    return map_tiles(expect, slots, budget.capacity(8 * count * (k * math.prod(row) + outputs), 256))


def _under_posterior(
    part: Elementary,
    model: Model,
    slots: Sequence[Array],
    shape: tuple[int, ...],
    nodes: int | None,
    budget: Budget,
) -> tuple[Outcome, Requirements]:
    """Run the estimator's own engines on nodes of the prior, weighted by their likelihood.

    Each slot has nodes of its own, which lie between the other slots'. No tuple is then excluded or tied.
    """
    k, dimensions = part.order, math.prod(shape)
    count = nodes or (2048 if dimensions == 1 else 4096)
    row = part.prepare(jnp.zeros((1, *shape))).shape[1:]
    job = Job(part, k * count, row, k == 1, len(slots[0]), k * dimensions, budget)
    engine = choose_engine(job)
    if isinstance(engine, Masked):
        count = nodes or min(count, round(2 ** (24 / k)))
        engine = Masked(dataclasses.replace(job, n=count, d=k * k * dimensions))

    def posterior(point: Array) -> Posterior:
        law = model.conditional(point)
        assert isinstance(law, Posterior)
        return law

    prior = posterior(jnp.zeros(slots[0].shape[1:])).prior
    rules = [rule(prior, count, shape, (slot + 0.5) / k) for slot in range(k)]
    y, present = part.prepare(jnp.concatenate([states for states, _ in rules])), jnp.ones(k * count, bool)
    order = response_order(y, present) if engine.needs_order else slice(None)
    sums = engine.bind(Block(y[order], present, tuple(slice(j * count, (j + 1) * count) for j in range(k))))

    def expect(points: Sequence[Array]) -> tuple[Outcome, Array]:
        weights = [
            jax.nn.softmax(log_weights + jax.vmap(posterior(point).log_likelihood)(states))
            for point, (states, log_weights) in zip(points, rules)
        ]
        vectors = tuple(jnp.pad(w, (j * count, (k - 1 - j) * count))[order] for j, w in enumerate(weights))
        return ratio(*sums(Weighed(vectors))), jnp.stack([weight.max() for weight in weights]).max()

    mean, heaviest = map_tiles(expect, slots, engine.queries)
    # With nodes a standard deviation apart, the heaviest holds 0.4 in each dimension. That suits a smooth h.
    limit = 0.4**dimensions if isinstance(part, SumOfProducts | Custom) else min(0.4**dimensions, 0.1)
    message = (
        f"{count:,} nodes do not resolve the state's conditional law at every point: it is narrow, or a point "
        "lies far in the tails or outside the support. Pass a larger `nodes`."
    )
    return mean, {message: heaviest <= limit, **part.response_requirements(y)}
