"""Replicates: a sample from a model, and test points that are independent of it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from ._budget import Budget
from ._checks import Requirements, all_of, require_instance, require_key, whole_number
from ._contraction.batching import map_batches, map_tiles
from ._measures import Measure, as_measure
from ._numerics import power_of_norm
from ._truth import Target, Truth, trusted
from ._truth.integrals import TOLERANCE, Accuracy
from .models import Model
from .processes._time import for_excerpts
from .statistics import Statistic

# A point for each slot, or one for all of them.
Points = tuple[Float[Array, "points d"], ...]


class Design(NamedTuple):
    """The sizes of a simulation, which are static."""

    n: int
    order: int
    measure: Measure
    points: int
    nodes: int | None = None
    batch_size: int | None = None

    @property
    def accuracy(self) -> Accuracy:
        """No estimator's error is below the order of 1/√n, so a twentieth of that is enough for the truth."""
        return Accuracy(self.nodes, min(max(0.05 / self.n**0.5, TOLERANCE), 2e-3), on_average=True)

    def simulated(self, budget: Budget) -> int:
        """How many replicates to draw at once. It is light work, which even a CPU does best in batches."""
        size = self.n + self.points
        return self.batch_size or budget.capacity(256 * size, 2**17 // size)

    def pooled(self, truth: Truth, budget: Budget) -> int:
        """How many to interpolate the truth for at once, so that their few hard points fill a rule's tile."""
        return self.batch_size or budget.capacity((256 + 16 * truth.outputs) * self.points, 2**18 // self.points)

    def estimated(self, budget: Budget) -> int:
        """How many to estimate on at once."""
        size = self.n * self.points
        return self.batch_size or budget.capacity(64 * self.order * size, min(2**19 // size, 64))


class Replicate(NamedTuple):
    x: Float[Array, "n ..."]
    y: Float[Array, "n ..."]
    points: Points
    truth: Target
    # For an estimator that draws random numbers of its own.
    key: PRNGKeyArray


def as_design(n: Any, order: int, measure: Any, points: Any, nodes: Any, batch_size: Any) -> Design:
    return Design(
        whole_number(n, "n", least=order),
        order,
        as_measure(measure, order),
        whole_number(points, "points"),
        None if nodes is None else whole_number(nodes, "nodes"),
        None if batch_size is None else whole_number(batch_size, "batch_size"),
    )


def require_setting(key: Any, model: Any, budget: Any) -> None:
    require_key(key)
    require_instance(model, Model, "model", "jaxcondu.models.Regression(...)")
    require_instance(budget, Budget, "budget", "jaxcondu.Budget(memory=2e9)")


def draw_sample(key: PRNGKeyArray, model: Model, n: int, index: Array) -> tuple[Array, Array, PRNGKeyArray]:
    """Replicate `index`'s x and y, and its estimator's key."""
    keys = jax.random.split(jax.random.fold_in(key, index))
    return *model.draw(keys[0], n), keys[1]


def draw_points(key: PRNGKeyArray, model: Model, design: Design, index: Array) -> Points:
    """Replicate `index`'s draws from μ. Models are stationary from their first value, so short paths serve."""
    k, count, model = design.order, design.points, for_excerpts(model, design.n)
    paths, length = {"joint": (1, k), "product": (k, 1), "diagonal": (1, 1)}[design.measure]
    keys = jax.random.split(jax.random.fold_in(key, index), 2 + count * paths)[2:]
    points = jax.vmap(lambda key: model.draw(key, length)[0].astype(float))(keys)
    return tuple(points.reshape(count, paths * length, -1).swapaxes(0, 1))


def truth_for(
    statistic: Statistic, model: Model, design: Design, replicates: int, budget: Budget, reference_points: int = 0
) -> Truth:
    """m, ready for these replicates.

    Only an error rate has `reference_points`. Its responses at a point of "joint" are consecutive ones.
    """
    truth = Truth(statistic, model, design.accuracy, reference_points > 0 and design.measure == "joint")
    queries = replicates * design.points + reference_points
    many = design._replace(points=2**16 if queries >= 2**18 else 2**14)
    return truth.prepared(
        functools.partial(draw_points, jax.random.key(0), model, many, jnp.array(0)), queries, budget
    )


def each_truth(truth: Truth, points: Points, budget: Budget) -> Target:
    """For a batch of replicates. Taken as one list, their few hard points share the tiles of a larger rule."""
    flat, shape = [jax.lax.collapse(slot, 0, 2) for slot in points], points[0].shape[:2]
    value, doubt, requirements = truth.at(flat, budget)
    return jax.vmap(lambda value, doubt: Target(value, doubt, requirements).averaged())(
        value.reshape(shape + value.shape[1:]), doubt.reshape(shape)
    )


def over_replicates(
    score: Callable[[Replicate, Budget], tuple[PyTree, Requirements]],
    key: PRNGKeyArray,
    truth: Truth,
    design: Design,
    replicates: int,
    budget: Budget,
) -> tuple[PyTree, Requirements]:
    """`score` of each replicate, given its share of the budget."""
    simulated = min(replicates, design.simulated(budget))
    estimated = min(simulated, design.estimated(budget))
    pooled = design.pooled(truth, budget) if truth.is_interpolated else simulated

    def simulate(batch: tuple[Int[Array, " batch"], Points, Target]) -> tuple[PyTree, Requirements]:
        indices, points, truths = batch
        x, y, keys = jax.vmap(lambda index: draw_sample(key, truth.model, design.n, index))(indices)
        drawn = Replicate(x.astype(float), y.astype(float), points, truths, keys)
        return map_tiles(lambda one: score(one, budget.split(estimated)), drawn, estimated)

    def run(indices: Int[Array, " pool"]) -> tuple[PyTree, Array, list[Requirements]]:
        points = map_batches(
            jax.vmap(lambda index: draw_points(key, truth.model, design, index)), indices, simulated
        )
        truths = each_truth(truth, points, budget)
        scores, requirements = map_batches(simulate, (indices, points, truths), simulated)
        return scores, truths.doubt, [requirements, truths.requirements]

    scores, doubts, requirements = map_batches(run, jnp.arange(replicates), pooled)
    return scores, all_of(*requirements, trusted(doubts.mean()))


def standard_error(values: Float[Array, " count"]) -> Float[Array, ""]:
    """Of their mean. For a single value it is NaN."""
    return power_of_norm(values - values.mean(), 1) / jnp.sqrt(len(values) * (len(values) - 1.0))
