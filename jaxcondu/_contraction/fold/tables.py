"""Merging two groups by index tables, whose program is small however many parts there are.

A group is a vector with a sum for each part. The second group's are zero but for the `known` parts.
"""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._numerics import product
from .parts import Parts, splits

Sums = Float[Array, " parts"]


def merge_maxima(parts: Parts, known: Parts, a: Sums, b: Array) -> Sums:
    """With max and plus in place of plus and times."""
    return functools.reduce(jnp.maximum, (a + b for a, b, _ in _factors(parts, known, a, b, 0, -np.inf)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def merge_sums(parts: Parts, known: Parts, a: Sums, b: Array) -> Sums:
    return functools.reduce(jnp.add, (a * b * ways for a, b, ways in _factors(parts, known, a, b, 1, 0)))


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


def _factors(parts: Parts, known: Parts, a: Sums, b: Array, one: float, zero: float) -> Iterator[tuple]:
    """The two sides of every part's first split and its count, then of its second, and so on."""
    table = np.array(list(itertools.zip_longest(*_table(parts, known), fillvalue=(-1, -1, 1))))
    a, b = (jnp.append(sums, jnp.array([one, zero], sums.dtype)) for sums in (a, b))
    return ((a[i], b[j], ways) for i, j, ways in table.mT)


def _table(parts: Parts, known: Parts) -> list[list[tuple[int, int, int]]]:
    """Each part's splits, as an index into either group and a count. The empty part follows a group's others."""
    early, late = ({part: index for index, part in enumerate([*side, ()])} for side in (parts, known))
    return [[(early[a], late[b], ways) for (a, b), ways in splits(part).items() if b in late] for part in parts]
