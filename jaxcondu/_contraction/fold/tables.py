"""Merging two groups by index tables, whose program is small however many parts there are.

A group is a vector with a sum for each part. The second group's are zero but for the `known` parts.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._numerics import product
from .merges import MAX, SUM, Semiring
from .parts import Parts, splits

Sums = Float[Array, " parts"]


def merge_maxima(parts: Parts, known: Parts, a: Sums, b: Array) -> Sums:
    return _merge(parts, known, MAX, a, b)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def merge_sums(parts: Parts, known: Parts, a: Sums, b: Array) -> Sums:
    return _merge(parts, known, SUM, a, b)


@merge_sums.defjvp
def _(parts: Parts, known: Parts, primals: tuple, tangents: tuple) -> tuple[Sums, Sums]:
    """The reverse pass of a table is a scatter, which is far slower than these products."""
    owner, i, j, ways = np.array([(own, *each) for own, row in enumerate(_table(parts, known)) for each in row]).T

    def picked(sums: Array, index: np.ndarray) -> Array:
        return product("sp,p->s", jax.nn.one_hot(index, len(sums), dtype=sums.dtype), sums)

    (a, b), (da, db) = (jnp.append(sums, 1) for sums in primals), tangents
    changes = ways * (picked(da, i) * picked(b, j) + picked(a, i) * picked(db, j))
    gathered = product("sp,s->p", jax.nn.one_hot(owner, len(parts), dtype=a.dtype), changes)
    return merge_sums(parts, known, *primals), gathered


def _merge(parts: Parts, known: Parts, ring: Semiring, a: Sums, b: Array) -> Sums:
    table = np.array(list(itertools.zip_longest(*_table(parts, known), fillvalue=(-1, -1, 1))))
    a, b = (jnp.append(sums, jnp.array([ring.one, ring.zero], sums.dtype)) for sums in (a, b))
    return functools.reduce(ring.add, (ring.multiply(a[i], b[j], ways) for i, j, ways in table.mT))


def _table(parts: Parts, known: Parts) -> list[list[tuple[int, int, int]]]:
    """Each part's splits, as an index into either group and a count. The empty part follows a group's others."""
    early, late = ({part: index for index, part in enumerate([*side, ()])} for side in (parts, known))
    return [[(early[a], late[b], ways) for (a, b), ways in splits(part).items() if b in late] for part in parts]
