"""Identities that steer XLA. Each changes how fast a result comes, and never what it is."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree


def stored(tree: PyTree) -> PyTree:
    """The identity, written so that the arrays are computed once and kept.

    XLA:CPU otherwise fuses the code that makes an array into every loop that reads it. It drops barriers
    before it fuses, but it cannot see through a loop, even one that never runs.
    """
    return jax.tree.map(_stored, tree)


@jax.custom_jvp
def _stored(array: Array) -> Array:
    never = jax.lax.optimization_barrier(jnp.array(False))
    return jax.lax.while_loop(
        lambda state: state[0], lambda state: (~state[0], jnp.zeros_like(state[1])), (never, array)
    )[1]


_stored.defjvp(lambda primals, tangents: (_stored(*primals), tangents[0]))


@jax.custom_jvp
def together(tree: PyTree[Float[Array, "*shape"]]) -> PyTree[Float[Array, "*shape"]]:
    """The identity, written so that all the arrays are computed in one loop.

    XLA:CPU otherwise gives each its own pass over their inputs. Only a reduction can have several results, so
    this takes the maximum of two copies of each.
    """
    arrays, structure = jax.tree.flatten(tree)
    if len(arrays) == 1:
        return tree
    copies = [jnp.broadcast_to(array, (2, *array.shape)) for array in arrays]
    lowest = [np.array(-np.inf, array.dtype) for array in arrays]
    return structure.unflatten(
        jax.lax.reduce(copies, lowest, lambda a, b: list(map(jnp.maximum, a, b)), (0,))
    )


together.defjvp(lambda primals, tangents: (together(*primals), tangents[0]))


def shortened(
    combine: Callable[[Array, Array], Array], function: Callable[[PyTree], PyTree], rows: PyTree
) -> PyTree:
    """`function(rows)`, an elementwise one, with its results combined in eights.

    XLA:CPU stores the operand of a reduction in full. After this step there is an eighth as much of it.
    """
    n = len(jax.tree.leaves(rows)[0])
    whole = n // 8
    eighths = [
        function(jax.tree.map(lambda leaf, at=at: leaf[at * whole : (at + 1) * whole], rows))
        for at in range(8)
    ]
    combined = jax.tree.map(lambda *parts: functools.reduce(combine, parts), *eighths)
    rest = function(jax.tree.map(lambda leaf: leaf[8 * whole :], rows))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), combined, rest)


def count(condition: Callable[[Array], Bool[Array, " n"]], values: Array) -> Int[Array, ""]:
    """How many values meet the condition."""
    return shortened(jnp.add, lambda part: condition(part).astype(jnp.int32), values).sum(dtype=jnp.int32)


def differentiate_as(value: Callable[[], PyTree], surrogate: Callable[[], PyTree]) -> PyTree:
    """`value()`, but under differentiation `surrogate()`, a slower way to the same result."""
    return _either(eqx.filter_closure_convert(value), eqx.filter_closure_convert(surrogate))


@eqx.filter_custom_jvp
def _either(value: Callable[[], PyTree], surrogate: Callable[[], PyTree]) -> PyTree:
    return value()


@_either.def_jvp
def _(primals: tuple, tangents: tuple) -> tuple[PyTree, PyTree]:
    return eqx.filter_jvp(lambda surrogate: surrogate(), primals[1:], tangents[1:])
