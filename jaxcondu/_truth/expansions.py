"""m(x_1, …, x_k) as a fixed function of features of each point, which have fewer variables to interpolate in."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from .._contraction.batching import map_batches
from .._numerics import product
from ..laws._base import Continuous
from ..statistics import Custom, Label, Mean, SumOfProducts
from . import histograms, sums, waves
from .features import Expansion, Features, Rows
from .ladder import Ladder, Points
from .methods import POLYNOMIAL
from .rules import Nodes, lattice, transported
from .wave_fitting import series_expansion

# The rank at which m(x_1, x_2) is cut off.
_RANK = 192


def expansion(ladder: Ladder) -> Expansion:
    part, problem = ladder.part, ladder.problem
    apart = part.order > 1 and len(ladder.points) > 1
    if apart and isinstance(part, SumOfProducts):
        return _by_factors(ladder, part)
    if problem.shared and problem.dimension == math.prod(problem.row):
        if isinstance(part, histograms.STATISTICS):
            return _by_histograms(ladder) if apart else _on_diagonal(_by_histograms(ladder))
        if apart and isinstance(part, waves.STATISTICS):
            return series_expansion(part, functools.partial(_law, ladder), ladder.accuracy.tolerance, ladder.budget)
    if apart and problem.shared and problem.dimension > 1 and isinstance(part, Custom | Label) and part.order == 2:
        return _by_pairs(ladder)
    return Expansion(lambda _, points: _integrated(ladder, points))


def _integrated(ladder: Ladder, points: Points) -> Features:
    ladder = dataclasses.replace(ladder, accuracy=ladder.accuracy._replace(for_anchors=True))
    (value, defined), doubt, requirements = ladder.climb(points, None, 0.5)
    # A point near an anchor whose largest rule falls a little short would get no better from the ladder.
    conditions = [doubt <= 32, defined, *requirements.values()]
    sound = jnp.hstack([each.reshape(len(doubt), -1) for each in conditions]).all(1, keepdims=True)
    return Features(jnp.where(sound, value.reshape(len(doubt), -1), jnp.nan)[:, None], jnp.zeros((1, 1, 1)))


def _law(ladder: Ladder, point: Array) -> Continuous:
    law = ladder.laws([point])[0]
    assert isinstance(law, Continuous)
    return law


def _by_factors(ladder: Ladder, part: SumOfProducts) -> Expansion:
    """The features are the means of h's factors."""
    row = ladder.problem.row
    unravel = ravel_pytree(list(part.factors(jnp.zeros(row))))[1]

    def features(_: None, points: Points) -> Features:
        typical = _law(ladder, ladder.points[0][0])
        centre = typical.transport(jnp.zeros(typical.dimension))[0] if part.shift_invariant is True else 0

        def factors(y: Array) -> Array:
            return ravel_pytree(part.factors(jnp.asarray(y - centre, float).reshape(row)))[0]

        of_factors = dataclasses.replace(
            ladder,
            part=Mean() if isinstance(part, POLYNOMIAL) else Custom(lambda factors: factors, 1),
            laws=lambda points: [_law(ladder, points[0]).image(factors)],
            accuracy=ladder.accuracy._replace(tolerance=ladder.accuracy.tolerance / part.order),
        )
        return _integrated(of_factors, points)

    def combine(_: None, *slots: Rows) -> Array:
        return sums.sum_of_products(part, [unravel(slot[0]) for slot in slots])

    return Expansion(features, part.order, combine)


def _by_histograms(ladder: Ladder) -> Expansion:
    law_at = functools.partial(_law, ladder)
    return Expansion(
        lambda _, points: histograms.features(law_at, points[0], ladder.accuracy.tolerance, ladder.budget),
        ladder.part.order,
        lambda _, *slots: histograms.combine(ladder.part, *(slot[0] for slot in slots)),
        most_anchors=512,
    )


def _on_diagonal(form: Expansion) -> Expansion:
    """Where all slots have one point, m itself is the only feature needed."""

    def features(_: None, points: Points) -> Features:
        values, errors = form.features(None, points)
        exact, rough = (form.means(None, [each] * form.slots)[:, None] for each in (values, values + errors))
        return Features(exact, rough - exact)

    return Expansion(features, most_anchors=form.most_anchors)


def _by_pairs(ladder: Ladder) -> Expansion:
    """For any h of order 2, m at the pairs of anchors is W_1·H·W_2ᵀ, where H is a table of h on two lattices.

    Random mixtures of its columns nearly span them all (Halko, Martinsson and Tropp, 2011). The features are a
    basis of that span, and the columns' coefficients in it.
    """
    problem, h = ladder.problem, ladder.part.h

    def nodes(anchors: Array, count: int) -> Nodes:
        rule = lattice(count, problem.dimension)
        y, weights = jax.vmap(lambda point: tuple(transported(_law(ladder, point), *rule)), 0, (None, 0))(anchors)
        return Nodes(y.reshape(-1, *problem.row), jnp.nan_to_num(weights))

    def applied(h: Callable[..., Array], rows: Array, columns: Nodes, mixtures: Array) -> Array:
        """At each row, the means of h over these mixtures of the anchors' laws."""
        vectors = product("an,ak->nk", columns.weights, mixtures)

        def block(rows: Array) -> Float[Array, "rows outputs rank"]:
            table = jax.vmap(jax.vmap(lambda a, b: h(a, b).ravel(), (None, 0), 1), (0, None))(rows, columns.y)
            return product("ron,nk->rok", table, vectors)

        size = len(columns.y) * problem.outputs
        return map_batches(block, rows, ladder.budget.capacity(4 * size * math.prod(problem.row), 2**20 // size))

    def features(_: None, points: Points) -> Features:
        # With unequal counts, the slots' nodes are never tied.
        count = 4096 if problem.dimension == 2 else 8192
        first, second = nodes(points[0], count - 3), nodes(points[0], count)
        draws = jax.random.normal(jax.random.key(0), (len(points[0]) + problem.outputs, _RANK))
        mixtures, of_outputs = jnp.split(draws, [len(points[0])])
        sketch = (applied(h, first.y, second, mixtures) * of_outputs).sum(1)
        basis = jnp.linalg.qr(product("an,nk->ak", first.weights, sketch))[0]
        at_nodes = applied(lambda a, b: h(b, a), second.y, first, basis).reshape(count, -1)
        rules = second.weights, second.weights * (np.arange(count) % 2)
        whole, half = (product("an,nf->af", each, at_nodes) / each.sum(1, keepdims=True) for each in rules)
        # What the last terms add stands for those that are cut off.
        last = basis * (np.arange(_RANK) >= 0.8 * _RANK)
        values, errors = jnp.hstack([basis, whole]), jnp.hstack([last, (half - whole) / 2])
        return Features(*(each.reshape(len(basis), -1, _RANK) for each in (values, errors)))

    def combine(_: None, first: Rows, second: Rows) -> Array:
        return (first[0] * second[1:]).sum(1)

    return Expansion(features, 2, combine, portable=False)
