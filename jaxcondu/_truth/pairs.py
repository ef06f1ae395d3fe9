"""Any h of order 2 under posteriors, as a sum of products of features of each point.

At the pairs of anchors m is W_1·H·W_2ᵀ, where H is a table of h on two lattices. Random mixtures of its columns
nearly span them all (Halko, Martinsson and Tropp, 2011). The features are a basis of that span, and the columns'
coefficients in it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._contraction.batching import map_batches
from .._numerics import product
from .features import Expansion, Features, Rows
from .ladder import Ladder, Points
from .rules import Nodes, lattice, transported

# The terms of the sum come in rows.
_ROWS, _WIDTH = 3, 64
_RANK = _ROWS * _WIDTH


class _Factors(NamedTuple):
    # The rows of the basis, and then those of each output's coefficients.
    features: Features
    # How many rows of each are needed.
    kept: Int[Array, ""]


def pairs_expansion(ladder: Ladder) -> Expansion:
    outputs = ladder.problem.outputs

    def suit(points: Points, _: Array) -> _Factors:
        basis, whole, half = _factorised(ladder, points[0])
        # What the last terms add stands for those that are cut off.
        late = np.arange(_RANK) >= 0.8 * _WIDTH * np.arange(1, _ROWS + 1)[:, None]
        # The basis is orthonormal, so these are in proportion to mean squares over the pairs.
        tails = product("ok,rk->ro", jnp.nanmean(whole**2, 0), late.astype(float))
        spread = jnp.nanvar(whole, 0).sum(1)
        kept = 1 + (tails[:-1] > ladder.accuracy.tolerance**2 * spread).any(1).sum()

        def in_rows(first: Float[Array, "anchors rank"], second: Float[Array, "anchors outputs rank"]) -> Array:
            both = jnp.hstack([first[:, None], second]) * (np.arange(_RANK) < kept * _WIDTH)
            return both.reshape(len(basis), -1, _WIDTH)

        errors = in_rows(basis * jnp.asarray(late)[kept - 1], (half - whole) / 2)
        return _Factors(Features(in_rows(basis, whole), errors), kept)

    def combine(factors: _Factors, first: Rows, second: Rows) -> Float[Array, " outputs"]:
        def add(row: Array, total: Array) -> Array:
            return total + (first[row] * second[row + _ROWS * np.arange(1, 1 + outputs)]).sum(1)

        return jax.lax.fori_loop(0, factors.kept, add, jnp.zeros(outputs))

    return Expansion(lambda factors, _: factors.features, 2, combine, portable=False, suit=suit)


def _factorised(ladder: Ladder, anchors: Array) -> tuple[Float[Array, "anchors rank"], Array, Array]:
    """The basis, each output's coefficients, and the same from half of the second lattice."""
    problem, h = ladder.problem, ladder.part.h

    def nodes(count: int) -> Nodes:
        rule = lattice(count, problem.dimension)
        y, weights = jax.vmap(lambda point: tuple(transported(ladder.law_at(point), *rule)), 0, (None, 0))(anchors)
        return Nodes(y.reshape(-1, *problem.row), jnp.nan_to_num(weights))

    def applied(h: Callable[..., Array], rows: Array, columns: Nodes, mixtures: Array) -> Array:
        """At each row, the means of h over these mixtures of the anchors' laws."""
        vectors = product("an,ak->nk", columns.weights, mixtures)

        def block(rows: Array) -> Float[Array, "rows outputs rank"]:
            table = jax.vmap(jax.vmap(lambda a, b: h(a, b).ravel(), (None, 0), 1), (0, None))(rows, columns.y)
            return product("ron,nk->rok", table, vectors)

        size = len(columns.y) * problem.outputs
        return map_batches(block, rows, ladder.budget.capacity(4 * size * math.prod(problem.row), 2**20 // size))

    # With unequal counts, the slots' nodes are never tied.
    count = 4096 if problem.dimension == 2 else 8192
    first, second = nodes(count - 3), nodes(count)
    draws = jax.random.normal(jax.random.key(0), (len(anchors) + problem.outputs, _RANK))
    mixtures, of_outputs = jnp.split(draws, [len(anchors)])
    sketch = (applied(h, first.y, second, mixtures) * of_outputs).sum(1)
    basis = jnp.linalg.qr(product("an,nk->ak", first.weights, sketch))[0]
    at_nodes = applied(lambda a, b: h(b, a), second.y, first, basis)
    rules = second.weights, second.weights * (np.arange(count) % 2)
    whole, half = (product("an,nok->aok", each, at_nodes) / each.sum(1)[:, None, None] for each in rules)
    return basis, whole, half
