"""The fold by running sums, which keeps the rows' order and has a quick reverse pass."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._numerics import product
from .parts import Part, Parts, splits


def by_prefixes(columns: list[Array], wanted: Parts) -> list[Array]:
    @functools.cache
    def ending(part: Part) -> Float[Array, " n"]:
        """At each row, the sum over the tuples whose latest row it is."""
        if len(part) == 1:
            return columns[part[0]]
        terms = (ways * columns[b[0]] * earlier(a) for (a, b), ways in splits(part).items() if len(b) == 1)
        return functools.reduce(jnp.add, terms)

    earlier = functools.cache(lambda part: before(ending(part)))
    return [ending(part).sum() for part in wanted]


def before(column: Float[Array, " n"]) -> Float[Array, " n"]:
    """At each row, the sum of the earlier ones. Small triangular products are quicker than a running sum."""
    n, size = len(column), min(len(column), 32)
    blocks = jnp.pad(column, (0, -n % size)).reshape(-1, size)
    within = product("bi,ij->bj", blocks, jnp.triu(jnp.ones((size, size), column.dtype), 1))
    return (within + (before(within[:, -1] + blocks[:, -1])[:, None] if n > size else 0)).ravel()[:n]
