"""The mean of one h in a long simulation: interpolated where that is safe, and integrated elsewhere."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._compiler import differentiate_as
from .._contraction.batching import choose, map_batches, pending_first, take, unless_idle
from .._numerics import largest
from .expansions import expansion
from .integrals import Integral, Method
from .ladder import Ladder, Points
from .rules import lattice, transported
from .surrogate import Expansion, Frame, Surrogate, choose_anchors, fit, squared_distances

# Quadrature that holds fewer floats than this, over all the queries, takes less time than a surrogate.
_WORTH_A_SURROGATE = 2**28
# The most anchors, by the number of variables.
_ANCHORS = {1: 256, 2: 1024, 3: 1536, 4: 2048, 5: 2048, 6: 2048}
# The tuples in which each anchor's features are judged.
_TRIALS = 8


def integrate(ladder: Ladder, surrogate: Surrogate | None) -> Integral:
    if surrogate is None:
        return ladder.climb(ladder.points, None, 1)

    @functools.partial(jax.jit, static_argnums=2)
    def climb(pending: Bool[Array, " queries"], limit: Array, first: Method | None) -> Integral:
        """In batches, so that a large rule does not have to pass over thousands of idle tiles."""

        def batch(items: tuple[Points, Array]) -> Integral:
            points, pending = items
            return unless_idle(pending, lambda: ladder.climb(points, pending, limit, first))

        batches = functools.partial(map_batches, batch, most=ladder.budget.capacity(64, 2048))
        return pending_first(batches, ladder.points, pending)

    def quickly() -> Integral:
        values, vouched = _read(ladder, surrogate)
        limit = jnp.minimum(surrogate.excess, 32 if ladder.problem.estimates_error else 4)
        fresh = climb(~vouched, limit, expansion(ladder).method(surrogate.fitted))
        (shaped, defined), ones, held = jax.tree.map(jnp.ones_like, fresh)
        return choose(
            vouched, Integral((values.reshape(shaped.shape), defined), ones * surrogate.doubt, held), fresh
        )

    # Only the surrogate's values were checked, so a derivative does without it.
    return differentiate_as(
        quickly, lambda: climb(jnp.ones(len(ladder.points[0]), bool), jnp.ones((), float), None)
    )


def surrogate_for(ladder: Ladder, queries: int) -> Surrogate | None:
    """One that would save time at this many queries, distributed like the ladder's."""
    # A posterior's first rule is often too small.
    work = queries * ladder.methods[: 1 + ladder.problem.shared][-1].floats
    if work < _WORTH_A_SURROGATE or ladder.summary(ladder.example) is None:
        return None
    form = expansion(ladder)
    groups = _groups(form, ladder.points)
    summaries = [jax.vmap(ladder.summary)(group) for group in groups]
    numbers = summaries[0].shape[1]
    variables = min(numbers, sum(slot[0].size for slot in groups[0]))
    count = min(_ANCHORS.get(variables, 0), form.most_anchors)
    # The anchors must take less time than the queries would, and so must the linear algebra.
    while count and (4 * count > queries or count > ladder.budget.capacity(2**16)):
        count //= 2
    if count < min(256 if numbers <= 3 else 1024, form.most_anchors) or count**3 > 4 * work:
        return None

    frame = Frame.of(summaries[0])
    likely = [frame.place(each) for each in summaries]
    chosen, shares = choose_anchors(likely[0], count)
    anchors = likely[0][:, chosen]
    values, _, fitted = features = form.features(take(groups[0], chosen), shares)
    trials = _partners(likely, anchors, jnp.isfinite(values).all(1))

    def means(own: Array, partners: Int[Array, "k-1 anchors"]) -> Float[Array, "k anchors outputs"]:
        """With these features in each slot in turn."""
        others = list(values[partners])
        return jnp.stack([form.means(fitted, [*others[:slot], own, *others[slot:]]) for slot in range(len(groups))])

    exact = jax.lax.map(functools.partial(means, values), trials)
    # A rule for a user's h has errors of this size itself.
    tolerance = ladder.accuracy.tolerance * (1 if ladder.problem.estimates_error else 3)
    rounding = (
        32 * jnp.finfo(jnp.float32).eps * jnp.nanmean(abs(exact[-1, 0]), 0).max() + jnp.finfo(values.dtype).tiny
    )
    allowed = tolerance * _size_of_h(ladder, exact[-1, 0], shares) + rounding

    def judge(predicted: Array) -> Float[Array, " anchors"]:
        misses = abs(jax.lax.map(functools.partial(means, predicted), trials) - exact).sum(1).mean(0)
        return largest((misses / allowed).T)

    return jax.lax.stop_gradient(fit(frame, anchors, shares, features, judge))


def _partners(
    likely: Sequence[Float[Array, "numbers points"]], anchors: Array, known: Bool[Array, " anchors"]
) -> Int[Array, "trials k-1 anchors"]:
    """Anchors to fill the other slots of each one's tuples, as they are filled in the likely tuples nearest to it.

    The first trial is on the diagonal, where narrow laws are the most sensitive to errors.
    """
    count, (first, *others) = len(known), (slot[:, :2048] for slot in likely)
    if not others:
        return jnp.zeros((1, 0, count), int)
    near = jax.lax.top_k(-squared_distances(anchors, first), _TRIALS - 1)[1].T
    rounded = [(squared_distances(slot, anchors) + jnp.where(known, 0, jnp.inf)).argmin(1) for slot in others]
    return jnp.stack([jnp.vstack([jnp.arange(count), slot[near]]) for slot in rounded], 1)


def _read(ladder: Ladder, surrogate: Surrogate) -> tuple[Float[Array, "queries ..."], Bool[Array, " queries"]]:
    form, size = expansion(ladder), sum(surrogate.coefficients.shape)

    def tile(points: Points) -> tuple[Array, Array]:
        summaries = map(jax.vmap(ladder.summary), _groups(form, points))
        features, vouched = zip(*map(surrogate.at, summaries, form.columns))
        values = jax.vmap(functools.partial(form.combine, surrogate.fitted))(*features).reshape(len(points[0]), -1)
        return values, jnp.stack(vouched).all(0) & jnp.isfinite(values).all(1)

    most = ladder.budget.capacity(4 * size * len(form.columns), 256)
    return unless_idle(surrogate.reach > 0, lambda: map_batches(tile, ladder.points, most))


def _groups(form: Expansion, points: Points) -> Sequence[Points]:
    """The points on which each set of features depends."""
    return [points] if len(form.columns) == 1 else [[slot] for slot in points]


def _size_of_h(ladder: Ladder, means: Float[Array, "anchors outputs"], shares: Float[Array, " anchors"]) -> Array:
    """For each output, how much m varies between likely points, or h about m if that is more."""

    def mean(values: Array, shares: Array) -> Array:
        weights = jnp.where(jnp.isfinite(values), shares[:, None], 0)
        return (weights * jnp.nan_to_num(values)).sum(0) / weights.sum(0)

    def deviation(values: Array, shares: Array) -> Array:
        return mean(abs(values - mean(values, shares)), shares)

    def within(points: Points) -> Array:
        slots = [transported(law, *lattice(4096, ladder.problem.dimension)) for law in ladder.laws(points)]
        keys = jax.random.split(jax.random.key(0), ladder.part.order)
        draws = [jax.random.choice(key, y, (32,), p=abs(p)) for key, (y, p) in zip(keys, itertools.cycle(slots))]
        values = jax.vmap(ladder.part.h)(*(y.reshape(-1, *ladder.problem.row) for y in draws))
        return deviation(values.reshape(32, -1), jnp.ones(32))

    return jnp.fmax(2 * deviation(means, shares), jnp.median(jax.vmap(within)(take(ladder.points, slice(15))), 0))
