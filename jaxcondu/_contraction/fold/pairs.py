"""The fold for unordered terms of one or two columns, in a form with a quick reverse pass."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .parts import Part, Parts


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def by_pairs(columns: list[Array], wanted: Parts) -> list[Array]:
    return [next(_linearised(part, columns, columns)) for part in wanted]


@by_pairs.defjvp
def _(wanted: Parts, primals: tuple, tangents: tuple) -> tuple[list, list]:
    return by_pairs(*primals, wanted), [sum(_linearised(part, *primals, *tangents)) for part in wanted]


def _linearised(part: Part, columns: list[Array], replacements: list[Array]) -> Iterator[Array]:
    """The part's sum with each of its columns replaced in turn."""
    if len(part) == 1:
        yield replacements[part[0]].sum()
    else:
        yield from ((replacements[a] * _others(columns[b])).sum() for a, b in (part, part[::-1]))


def _others(column: Float[Array, " n"]) -> Float[Array, " n"]:
    """At each row, the sum of the other rows. Subtracting is safe for all but a row that dominates."""
    dominant = abs(column) > 0.75 * abs(column).sum()
    return jnp.where(dominant, column.sum(where=~dominant), column.sum() - column)
