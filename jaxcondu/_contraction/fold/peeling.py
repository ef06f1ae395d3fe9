"""The fold with each column's largest rows taken apart, which has a small program and a quick reverse pass.

A tuple of order k that uses one of the other rows twice could use one of a column's k − 1 largest instead. So among
the other rows, inclusion and exclusion subtract nothing that is much larger than the result.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..._compiler import together
from .merges import RADIX, deal
from .parts import Part, Parts, parts_of
from .tables import Sums, merge_maxima, merge_sums


def by_peeling(columns: list[Array], wanted: Parts) -> list[Array]:
    """For terms that ignore the rows' order."""
    parts, order = parts_of(wanted), max(map(len, wanted))
    rows = _largest(columns, order - 1)
    heavy = jnp.zeros(len(columns[0]), bool).at[rows].set(True)
    # Newton's identities: the sums over distinct rows are the exponential of the signed power sums.
    signs = np.array([(-1.0) ** (len(part) - 1) * math.factorial(len(part) - 1) for part in parts])
    logarithm = signs * _power_sums([jnp.where(heavy, 0, column) for column in columns], parts)

    def horner(sums: Sums, degree: Array) -> tuple[Sums, None]:
        return merge_sums(parts, parts, sums / degree, logarithm) - sums / degree, None

    light, _ = jax.lax.scan(horner, logarithm, jnp.arange(order, 1, -1))
    return _joined(merge_sums, 0, light, columns, rows, wanted)


def heaviest_by_peeling(log_columns: list[Array], wanted: Parts) -> list[Array]:
    """The heaviest tuple of order k needs no row beyond each column's k largest."""
    rows = jax.vmap(functools.partial(_places, count=max(map(len, wanted))))(jnp.stack(log_columns)).ravel()
    empty = jnp.full(len(parts_of(wanted)), -jnp.inf, log_columns[0].dtype)
    return _joined(merge_maxima, -np.inf, empty, log_columns, rows, wanted)


def _largest(columns: list[Array], count: int) -> Int[Array, " rows"]:
    """The rows of each column's largest magnitudes. They lie in the groups of rows that have the largest maxima."""
    n, columns = len(columns[0]), jax.lax.stop_gradient(columns)
    size = RADIX * max(math.isqrt(n // count) // RADIX, 1)
    groups = math.ceil(n / size)

    def maxima(column: Array) -> Float[Array, " groups"]:
        slices = deal(jnp.pad(abs(column), (0, -n % size)))
        return functools.reduce(jnp.maximum, slices).reshape(-1, groups).max(0)

    places = jax.vmap(functools.partial(_places, count=count))
    rows = jnp.broadcast_to(jnp.arange(n), (len(columns), n))
    if groups > 2 * count:
        chosen = places(jnp.stack(list(map(maxima, columns))))
        rows = (chosen[..., None] + groups * jnp.arange(size)).reshape(len(columns), -1)
    keys = jnp.stack([abs(column[own]) for column, own in zip(columns, rows)])
    return jnp.take_along_axis(rows, places(jnp.where(rows < n, keys, -jnp.inf)), 1).clip(max=n - 1).ravel()


def _places(keys: Array, count: int) -> Int[Array, " count"]:
    """Of the largest keys. On a CPU, `argmax` is several times slower, and `top_k` sorts in float64."""
    index = jnp.arange(len(keys))

    def take(keys: Array, _: None) -> tuple[Array, Array]:
        place = jnp.where(keys == keys.max(), index, 0).max()
        return jnp.where(index == place, -jnp.inf, keys), place

    return jax.lax.scan(take, jnp.maximum(keys, jnp.finfo(keys.dtype).min), length=count)[1]


def _joined(
    merge: Callable, zero: float, sums: Sums, columns: list[Array], rows: Array, wanted: Parts
) -> list[Array]:
    """The wanted sums, once each of these rows has joined the group."""
    parts, singles = parts_of(wanted), tuple((number,) for number in range(len(columns)))
    repeated = jnp.tril(rows[:, None] == rows, -1).any(1)
    values = jnp.where(repeated, zero, jnp.stack([column[rows] for column in columns]))
    sums, _ = jax.lax.scan(lambda sums, row: (merge(parts, singles, sums, row), None), sums, values.T)
    return [sums[parts.index(part)] for part in wanted]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _power_sums(columns: list[Array], parts: Parts) -> Sums:
    """For each part, the sum over single rows of the product of its columns."""
    slices = [_products(rows, parts) for rows in deal(columns)]
    return jnp.stack(together([functools.reduce(jax.lax.add, each) for each in zip(*slices)])).sum(1)


@_power_sums.defjvp
def _(parts: Parts, primals: tuple, tangents: tuple) -> tuple[Sums, Sums]:
    """Without slices, the reverse pass is one loop for each column."""
    _, changes = jax.jvp(lambda columns: _products(columns, parts), primals, tangents)
    return _power_sums(*primals, parts), jnp.stack([change.sum() for change in changes])


def _products(columns: list[Array], parts: Parts) -> list[Array]:
    @functools.cache
    def of(part: Part) -> Array:
        return columns[part[0]] if len(part) == 1 else jax.lax.mul(of(part[:-1]), columns[part[-1]])

    return list(map(of, parts))
