"""The mean of one h in a long simulation: interpolated where that is safe, and integrated elsewhere."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._compiler import differentiate_as, stored
from .._contraction.batching import choose, map_pending_batches, take, unless_idle
from .expansions import expansion
from .integrals import Integral
from .ladder import Ladder
from .patches import Interpolated, Patch
from .surrogate import Surrogate


def integrate(ladder: Ladder, surrogate: Surrogate | None) -> Integral:
    if surrogate is None:
        return ladder.climb(ladder.points, None, 1)

    @jax.jit
    def climb(pending: Bool[Array, " queries"], limit: Array) -> Integral:
        """In batches, so that a large rule does not have to pass over thousands of idle tiles."""
        batch = functools.partial(ladder.climb, limit=limit)
        return map_pending_batches(batch, ladder.points, pending, ladder.budget.capacity(64, 2048))

    def quickly() -> Integral:
        values, vouched = _read(ladder, surrogate)
        limit = jnp.minimum(surrogate.excess, ladder.problem.most_excess)
        fresh = climb(~vouched, limit)
        (shaped, defined), ones, held = jax.tree.map(jnp.ones_like, fresh)
        return choose(
            vouched, Integral((values.reshape(shaped.shape), defined), ones * surrogate.doubt, held), fresh
        )

    # Only the surrogate's values were checked, so a derivative does without it.
    return differentiate_as(quickly, lambda: climb(jnp.ones(len(ladder.points[0]), bool), jnp.ones((), float)))


def _read(ladder: Ladder, surrogate: Surrogate) -> tuple[Float[Array, "queries outputs"], Bool[Array, " queries"]]:
    """The queries are sorted by their slots' patches, so that most tiles meet only one set of those."""
    form, patches = expansion(ladder), surrogate.patches
    count, rows, anchors, width = patches.coefficients.shape
    most = ladder.budget.capacity(4 * (anchors + rows * width) * form.slots, max(2**18 // anchors, 256))

    def at_each(choice: Int[Array, " slots"], places: Float[Array, "queries slots numbers"]) -> Array:
        def one(*bases: tuple[Array, Array]) -> Array:
            slots = (Interpolated(patches, index, *own) for index, own in zip(choice, bases))
            return form.combine(surrogate.fitted, *slots).ravel()

        slots = zip(choice, stored(list(places.transpose(1, 2, 0))))
        return jax.vmap(one)(*(take(patches, index).bases(slot) for index, slot in slots))

    def tile(queries: tuple[Array, Array], pending: Bool[Array, " queries"]) -> Float[Array, "queries outputs"]:
        places, choices = queries

        def take_first(state: tuple[Array, Array]) -> tuple[Array, Array]:
            pending, values = state
            alike = pending & (choices == (choice := choices[pending.argmax()])).all(1)
            return pending & ~alike, choose(alike, at_each(choice, places), values)

        start = pending, jnp.zeros((len(pending), ladder.problem.outputs))
        return jax.lax.while_loop(lambda state: state[0].any(), take_first, start)[1]

    summaries = jnp.stack([jax.vmap(ladder.summary)(group) for group in form.groups(ladder.points)], 1)
    places = surrogate.frame.place(jax.lax.collapse(summaries, 0, 2)).T
    choices = _first_to_vouch(patches, places, most).reshape(-1, form.slots)
    vouched, kinds = (choices < count).all(1), (choices * count ** np.arange(form.slots)).sum(1)
    values = map_pending_batches(tile, (places.reshape(summaries.shape), choices), vouched, most, kinds)
    return values, vouched & jnp.isfinite(values).all(1)


def _first_to_vouch(patches: Patch, places: Float[Array, "points numbers"], most: int) -> Int[Array, " points"]:
    """Each point's patch, or the number of them if it has none."""
    count = len(patches.reach)

    def ask(index: Array, choices: Int[Array, " points"]) -> Int[Array, " points"]:
        patch = take(patches, index)

        def vouched() -> Bool[Array, " points"]:
            pending = (choices == count) & patch.region.holds(places.T)
            return pending & map_pending_batches(lambda some, _: patch.reaches(some.T), places, pending, most)

        return jnp.where(unless_idle(patches.reach[index] > 0, vouched), index, choices)

    return jax.lax.fori_loop(0, count, ask, jnp.full(len(places), count))
