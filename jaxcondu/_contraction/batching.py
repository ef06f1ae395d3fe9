"""Running a function of one query over many, a tile at a time."""

import functools
import math
from collections.abc import Callable

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from .._budget import even_tile
from .._compiler import differentiate_as, replaced_unless
from .sorting import argsort_bits

# The items still to be done, or None for all of them.
Pending = Bool[Array, " items"] | None


def take(tree: PyTree, rows: Array | slice | int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def map_batches(function: Callable[[PyTree], PyTree], items: PyTree, most: int) -> PyTree:
    """Apply a function of a batch to the items, at most `most` at a time, in the reverse pass too."""
    count = len(jax.tree.leaves(items)[0])
    if count <= most:
        return function(items)
    size = even_tile(count, most)
    # Repeating the last item spares the compiler a second body for the remainder.
    index = jnp.minimum(jnp.arange(math.ceil(count / size) * size), count - 1)
    results = jax.lax.map(jax.checkpoint(function), take(items, index.reshape(-1, size)))
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], results)


def map_tiles(function: Callable[[PyTree], PyTree], items: PyTree, most: int) -> PyTree:
    """`vmap(function)(items)`, at most `most` at a time."""
    if most == 1:
        return jax.lax.map(jax.checkpoint(function), items)
    return map_batches(jax.vmap(function), items, most)


def _all_batched(result: PyTree) -> tuple[PyTree, PyTree]:
    """What a `custom_vmap` rule returns when every leaf has the batch axis."""
    return result, jax.tree.map(lambda _: True, result)


def tiled_under_vmap(function: Callable[[], PyTree], most: int) -> PyTree:
    """`function()`. A caller's `vmap` over what it closes over runs `most` at a time, and so stays in the cache."""
    # Equinox skips a function with no closure cells, even if its default arguments hold tracers. This one has one.
    arrays, rest = eqx.partition(eqx.filter_closure_convert(lambda: function()), eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    def call(*leaves: Array) -> PyTree:
        return eqx.combine(jax.tree.unflatten(structure, leaves), rest)()

    def batch(size: int, batched: list[bool], *leaves: Array) -> tuple[PyTree, PyTree]:
        own, shared = eqx.partition(list(leaves), list(batched))
        return _all_batched(map_tiles(lambda own: call(*eqx.combine(own, shared)), own, most))

    custom = jax.custom_batching.custom_vmap(call)
    custom.def_vmap(batch)
    return differentiate_as(lambda: custom(*leaves), lambda: call(*leaves))


def unless_idle(needed: Bool[Array, "..."], function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """`function(*args)`, or zeros if nothing needs it.

    Under `vmap` a branch on a batched condition runs both sides, so this one asks the whole batch.
    """
    traced = jax.jit(function)
    shapes = traced.eval_shape(*args)
    return jax.lax.cond(
        eqxi.unvmap_any(needed.any()), traced, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *args
    )


def map_pending(
    function: Callable[[PyTree], PyTree],
    items: PyTree,
    pending: Pending,
    most: int,
    size: Int[Array, " items"] | None = None,
) -> PyTree:
    """`map_tiles` that does only the pending items, or all of them for None. The other results are arbitrary.

    Those items are gathered into as few tiles as will hold them, with others of a like `size`.
    """
    if pending is None:
        return map_tiles(function, items, most)
    return map_pending_batches(lambda tile, _: map_tiles(function, tile, most), items, pending, most, size)


def map_pending_batches(
    function: Callable[[PyTree, Bool[Array, " batch"]], PyTree],
    items: PyTree,
    pending: Bool[Array, " items"],
    most: int,
    size: Int[Array, " items"] | None = None,
) -> PyTree:
    """`map_pending` for a function of a batch of items, and of which of them are pending."""
    # Others that share a tile with pending items stand in for one of them, so that they add no work.
    first = jnp.argmax(pending)
    order = argsort_bits(jnp.where(pending, 1 if size is None else size + 1, 0).astype(jnp.int32))[::-1]
    gathered = take(items, jnp.where(pending[order], order, first)), pending[order]
    results = map_batches(lambda batch: unless_idle(batch[1], function, *batch), gathered, most)
    return take(results, jnp.zeros_like(order).at[order].set(jnp.arange(len(order))))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def queries_last(function: Callable[[PyTree, PyTree], Array], shared: PyTree, own: PyTree) -> Array:
    """Apply to one query a scalar function that wants a last axis of queries on `own` and on its result.

    Left to itself, `vmap` would put the queries first. The result has no derivative in `shared`.
    """
    return _in_layout(function, shared, own)


@queries_last.defjvp
def _(function: Callable[[PyTree, PyTree], Array], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The reverse pass runs inside the layout too. Queries are independent, so one pass serves them all."""

    def with_gradient(shared: PyTree, own: PyTree) -> tuple[Array, PyTree]:
        # JAX would otherwise hoist all that depends only on `shared` out of the loop over tiles, and store it.
        shared, own = jax.lax.optimization_barrier((shared, own))
        value, pull = jax.vjp(functools.partial(function, shared), own)
        return value, pull(jnp.ones_like(value))

    value, gradient = _in_layout(with_gradient, *primals)
    terms = map(jnp.multiply, jax.tree.leaves(gradient), jax.tree.leaves(tangents[1]))
    return value, functools.reduce(jnp.add, terms).sum()


def _in_layout(function: Callable[[PyTree, PyTree], PyTree], shared: PyTree, own: PyTree) -> PyTree:
    def single(shared: PyTree, own: PyTree) -> PyTree:
        return jax.tree.map(
            lambda leaf: leaf[..., 0], function(shared, jax.tree.map(lambda leaf: leaf[..., None], own))
        )

    def batch(size: int, batched: list[PyTree], shared: PyTree, own: PyTree) -> tuple[PyTree, PyTree]:
        if any(jax.tree.leaves(batched[0])) or not all(jax.tree.leaves(batched[1])):
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
            return _all_batched(jax.vmap(single, axes)(shared, own))
        moved = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), own)
        # As `stored` does, but with no copy: this keeps each reader from transposing for itself.
        always = jax.lax.optimization_barrier(jnp.array(True))
        kept = replaced_unless(always, moved, lambda: jax.tree.map(jnp.zeros_like, moved))
        return _all_batched(jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), function(shared, kept)))

    custom = jax.custom_batching.custom_vmap(single)
    custom.def_vmap(batch)
    return differentiate_as(lambda: custom(shared, own), lambda: single(shared, own))


def choose(mask: Bool[Array, " items"], chosen: PyTree, otherwise: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(mask, a.T, b.T).T, chosen, otherwise)
