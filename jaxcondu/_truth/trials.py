"""How far the mean of h is out, beside what is allowed, when an anchor's features are."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from .._contraction.batching import take
from .._numerics import largest
from .features import Expansion
from .ladder import Ladder, Points
from .patches import squared_distances
from .rules import lattice, transported

# The tuples in which each anchor's features are judged, and the likely ones that they are chosen from.
_TRIALS, _TUPLES = 8, 2048


class Panel(NamedTuple):
    """A patch's anchors. Those of the first one fill the other slots when any patch is judged."""

    anchors: Float[Array, "numbers anchors"]
    values: Float[Array, "anchors rows width"]
    # The mean error that is allowed.
    allowed: Float[Array, " outputs"]


def judge_of(
    form: Expansion, fitted: PyTree, likely: Sequence[Array], own: Panel, panel: Panel
) -> Callable[[Array], Float[Array, " anchors"]]:
    """From misses in the anchors' features to the mean errors that they cause, over what is allowed."""
    pool, trials = jnp.concatenate([own.values, panel.values]), _partners(likely, own.anchors, panel)

    def means(values: Array, partners: Int[Array, "k-1 anchors"]) -> Float[Array, "k anchors outputs"]:
        """With these features in each slot in turn."""
        others = list(pool[partners])
        return jnp.stack(
            [form.means(fitted, [*others[:slot], values, *others[slot:]]) for slot in range(form.slots)]
        )

    exact = jax.lax.map(functools.partial(means, own.values), trials)

    def judge(misses: Array) -> Float[Array, " anchors"]:
        errors = abs(jax.lax.map(functools.partial(means, own.values + misses), trials) - exact).sum(1)
        # A tuple whose mean is NaN would be integrated instead.
        return largest((jnp.nanmean(errors, 0) / panel.allowed).T)

    return judge


def _partners(
    likely: Sequence[Float[Array, "numbers points"]], anchors: Array, panel: Panel
) -> Int[Array, "trials k-1 anchors"]:
    """Places among the anchors and then the panel, to fill the other slots as in the likely tuples nearest to each.

    The first trial is on the diagonal, where narrow laws are the most sensitive to errors.
    """
    count, (first, *others) = anchors.shape[1], likely
    if not others:
        return jnp.zeros((1, 0, count), int)
    near = jax.lax.top_k(-squared_distances(anchors, first[:, :_TUPLES]), _TRIALS - 1)[1].T
    rounded = (count + _nearest(slot, panel.anchors, panel.values) for slot in others)
    return jnp.stack([jnp.vstack([jnp.arange(count), slot[near]]) for slot in rounded], 1)


def likely_means(
    form: Expansion, fitted: PyTree, likely: Sequence[Float[Array, "numbers points"]], anchors: Array, values: Array
) -> Float[Array, "tuples outputs"]:
    """m at likely tuples, with each point moved to an anchor."""
    return form.means(fitted, [values[_nearest(slot, anchors, values)] for slot in likely])


def _nearest(likely: Float[Array, "numbers points"], anchors: Array, values: Array) -> Int[Array, " tuples"]:
    """Among the anchors whose features are known."""
    barred = jnp.where(jnp.isfinite(values).all((1, 2)), 0, jnp.inf)
    return (squared_distances(likely[:, :_TUPLES], anchors) + barred).argmin(1)


def allowed_error(ladder: Ladder, means: Float[Array, "tuples outputs"]) -> Float[Array, " outputs"]:
    # A rule for a user's h has errors of this size itself.
    tolerance = ladder.accuracy.tolerance * (1 if ladder.problem.estimates_error else 3)
    rounding = 32 * jnp.finfo(jnp.float32).eps * jnp.nanmean(abs(means), 0).max() + jnp.finfo(means.dtype).tiny
    return tolerance * _size_of_h(ladder, means) + rounding


def _size_of_h(ladder: Ladder, means: Float[Array, "tuples outputs"]) -> Array:
    """For each output, how much m varies between likely points, or h about m if that is more."""

    def deviation(values: Array) -> Array:
        values = jnp.where(jnp.isfinite(values), values, jnp.nan)
        return jnp.nanmean(abs(values - jnp.nanmean(values, 0)), 0)

    def within(points: Points) -> Array:
        slots = [transported(law, *lattice(4096, ladder.problem.dimension)) for law in ladder.laws(points)]
        keys = jax.random.split(jax.random.key(0), ladder.part.order)
        draws = [jax.random.choice(key, y, (32,), p=abs(p)) for key, (y, p) in zip(keys, itertools.cycle(slots))]
        values = jax.vmap(ladder.part.h)(*(y.reshape(-1, *ladder.problem.row) for y in draws))
        return deviation(values.reshape(32, -1))

    return jnp.fmax(2 * deviation(means), jnp.median(jax.vmap(within)(take(ladder.points, slice(15))), 0))
