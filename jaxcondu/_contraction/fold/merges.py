"""The fold as straight-line code, which merges a few groups of rows at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ..._compiler import together
from .parts import Part, Parts, is_ordered, parts_of, splits

RADIX = 8

_Sums = dict[Part, Array]


class Semiring(NamedTuple):
    add: Callable[[Array, Array], Array]
    # The product of two sums, taken a number of times.
    multiply: Callable[[Array, Array, Any], Array]
    zero: float
    one: float


SUM = Semiring(jnp.add, lambda a, b, ways: a * (b if np.all(ways == 1) else b * ways), 0, 1)
# For the heaviest tuple, from log-weights.
MAX = Semiring(jnp.maximum, lambda a, b, ways: a + b, -np.inf, 0)


def by_merges(
    inputs: PyTree, columns: Callable[[PyTree], list[Array]], wanted: Parts, ring: Semiring
) -> list[Array]:
    """Each level of merges is one elementwise loop over its groups."""
    merge = functools.partial(_merge, parts_of(wanted), ring)
    dealt = functools.partial(deal, ordered=is_ordered(wanted), fill=ring.zero)

    def single(rows: PyTree) -> _Sums:
        return {(number,): column for number, column in enumerate(columns(rows))}

    state = together(functools.reduce(merge, map(single, dealt(inputs))))
    while len(state[0,]) > 1:
        state = together(functools.reduce(merge, dealt(state)))
    return [state[part][0] for part in wanted]


def deal(rows: PyTree, ordered: bool = False, fill: float = 0) -> list[PyTree]:
    """Up to `RADIX` slices of equal length. If `ordered`, the slices' i-th rows are neighbours."""
    leaves, structure = jax.tree.flatten(rows)
    radix = min(RADIX, len(leaves[0]))
    padded = (jnp.pad(leaf, (0, -len(leaf) % radix), constant_values=fill) for leaf in leaves)
    slices = (
        jnp.unstack(leaf.reshape(-1, radix), axis=1) if ordered else jnp.split(leaf, radix) for leaf in padded
    )
    return [jax.tree.unflatten(structure, group) for group in zip(*slices)]


def _merge(parts: Parts, ring: Semiring, early: _Sums, late: _Sums) -> _Sums:
    """Two groups as one. A part with more columns than the group has rows is left out."""
    merged = {}
    for part in parts:
        products = [side[part] for side in (early, late) if part in side]
        for (a, b), ways in splits(part).items():
            if a in early and b in late:
                products.append(ring.multiply(early[a], late[b], ways))
        if products:
            merged[part] = functools.reduce(ring.add, products)
    return merged
