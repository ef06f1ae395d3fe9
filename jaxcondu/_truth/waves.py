"""Rank statistics from each slot's mean and its characteristic function about that mean.

Both change slowly with the point, even where a narrow law makes m change quickly. For |d| < 1,
sign(d) = Σ 4·sin(jπd) / jπ over odd j. Laws that are too far apart to overlap are first moved closer together.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import statistics
from .._budget import Budget
from .._compiler import stored
from .._contraction.batching import map_tiles
from .._numerics import product
from ..laws._base import Continuous
from .rules import lattice, transported
from .sums import CHUNK, by_halves

STATISTICS = (
    statistics.Greater
    | statistics.GiniMeanDifference
    | statistics.Maximum
    | statistics.KendallTau
    | statistics.SpearmanRho
)

# By the number of columns: how many waves each has, and the sizes of a first lattice and of a finer one.
_WAVES = {1: 64, 2: 40}
_NODES = {1: (2**13, 2**16), 2: (2**15, 2**18)}
# In the series' units: how far a response strays from its mean, and how far the difference of two does.
_RADIUS, _APART = 0.3, 0.4

# The means of cos jπt, and then those of sin jπt.
Waves = Float[Array, "... waves"]


def features(
    law_at: Callable[[Array], Continuous], anchors: Array, tolerance: float, budget: Budget
) -> tuple[Float[Array, "anchors features"], Float[Array, "anchors features"]]:
    """With their errors. Each column has its mean and its waves.

    After those of one column come the unit and the origin, and after those of two the products of their waves.
    """
    typical = law_at(anchors[0])
    columns, origin = typical.dimension, jnp.ravel(typical.transport(jnp.zeros(typical.dimension))[0])
    count, (coarse, fine) = _WAVES[columns], _NODES[columns]

    def each(function: Callable[[Continuous], tuple]) -> tuple:
        def centred(point: Array) -> tuple:
            return function(law_at(point).image(lambda y: y.ravel() - origin))

        return map_tiles(centred, anchors, budget.capacity(16 * CHUNK, 256))

    def extent(law: Continuous) -> tuple[Array, Array]:
        """By Markov's inequality, a radius beyond which little mass lies. The error in the mass comes too."""
        y, weights = transported(law, *lattice(coarse, columns))
        radii = [_radius(column, weights, 2 * tolerance) for column in stored(list(y.T))]
        return jnp.stack(radii), abs(product("n,n->", weights, 1 - 2.0 * (jnp.arange(coarse) % 2)))

    radii, roughness = each(extent)
    radius = jnp.nanquantile(radii, 0.9, 0)
    unit = radius / _RADIUS

    def at_nodes(y: Float[Array, "nodes columns"]) -> Float[Array, "nodes features"]:
        t = y / unit
        waves = stored([_waves(column, count) for column in t.T])
        both = [(waves[0][:, :, None] * waves[1][:, None]).reshape(len(y), -1)] if columns == 2 else []
        return jnp.hstack([t, *waves, *both])

    def centred(means: Array, sums: Array, kept: Array) -> Array:
        _, *waves, both = jnp.split(sums, columns + count * np.arange(columns + 1))
        own = [jnp.append(mean, kept * _moved(column, -mean)) for mean, column in zip(means, waves)]
        if columns == 1:
            return jnp.concatenate([*own, unit, origin])
        both = kept * _moved((kept * _moved(both.reshape(count, count), -means[1])).T, -means[0])
        return jnp.concatenate([*own, both.T.ravel()])

    def with_errors(halves: Array, masses: Array) -> tuple[Array, Array]:
        """A rule of half the size, without the quickest waves, shows them."""
        whole = halves.sum(0)
        values = centred(whole[:columns], whole, _faded(count, count))
        return values, centred(whole[:columns], halves[0] / masses[0], _faded(count, 0.875 * count)) - values

    def on(nodes: int) -> Callable[[], tuple]:
        return lambda: each(lambda law: by_halves(law, at_nodes, nodes))

    values, errors = jax.vmap(with_errors)(*jax.lax.cond(jnp.nanmean(roughness) < tolerance, on(coarse), on(fine)))
    sound = (radii <= 1.3 * radius).all(1, keepdims=True) & _has_no_atoms(typical)
    return jnp.where(sound, values, jnp.nan), errors


def columns(statistic: statistics.Elementary) -> list[slice]:
    """The features that each slot needs."""
    if isinstance(statistic, statistics.SpearmanRho):
        size = 1 + _WAVES[2]
        return [slice(None), slice(size), slice(size, 2 * size)]
    return [slice(None)] * statistic.order


def combine(statistic: statistics.Elementary, *slots: Array) -> Array:
    match statistic:
        case statistics.KendallTau():
            (u, v, both), (other_u, other_v, other) = map(_of_two_columns, slots)
            tau = (both * _signs(_signs(other, other_v - v).T, other_u - u).T).sum()
            return tau if statistic.variant == "a" else jnp.append(tau, jnp.ones(2))
        case statistics.SpearmanRho():
            (u, v, both), second, third = _of_two_columns(slots[0]), *slots[1:]
            return 3 * (both * _signs(second[1:], second[0] - u)[:, None] * _signs(third[1:], third[0] - v)).sum()
    means, waves = jnp.stack([slot[0] for slot in slots]), [slot[1:-2] for slot in slots]
    unit, origin = slots[0][-2:]
    match statistic:
        case statistics.Greater():
            return (1 + (waves[0] * _signs(waves[1], means[1] - means[0])).sum()) / 2
        case statistics.GiniMeanDifference():
            return unit * (2 * _excess(means, waves) + abs(means[0] - means[1]))
    return origin + unit * (means.max() + _excess(means, waves))


def _excess(means: Float[Array, " k"], waves: list[Waves]) -> Float[Array, ""]:
    """The mean of the maximum, less the largest mean, from the integral of its distribution function."""
    count = len(waves[0])
    at = stored(_waves((2 * jnp.arange(count) + 1 - count) * (_RADIUS / count), count))
    signs = (product("tw,w->t", at, _signs(own, mean - means.max())) for mean, own in zip(means, waves))
    return _RADIUS * (1 - 2 * jnp.mean(math.prod((1 + each) / 2 for each in signs)))


def _of_two_columns(features: Array) -> tuple[Array, Array, Float[Array, "waves waves"]]:
    count = _WAVES[2]
    return features[0], features[1 + count], features[2 + 2 * count :].reshape(count, count)


def _frequencies(count: int) -> np.ndarray:
    return np.pi * np.arange(1, count, 2)


def _faded(count: int, end: float) -> Array:
    """Factors for the waves, which fall to 0 at this j. A sudden end would make the series ring at any distance."""
    left = np.clip((end + 1 - np.arange(1, count, 2)) / 8, 0, 1)
    return jnp.tile(np.sin(np.pi / 2 * left), 2)


def _waves(t: Float[Array, "..."], count: int) -> Waves:
    phases = t[..., None] * _frequencies(count)
    return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], -1)


def _moved(waves: Waves, shift: Float[Array, ""]) -> Waves:
    """From those of t, those of t + shift."""
    (cosines, sines), (cos, sin) = (
        jnp.split(each, 2, -1) for each in (waves, stored(_waves(shift, waves.shape[-1])))
    )
    return jnp.concatenate([cosines * cos - sines * sin, sines * cos + cosines * sin], -1)


def _signs(waves: Waves, gap: Float[Array, ""]) -> Waves:
    """From t's waves, the coefficients of s's in the mean of sign(s − t − gap)."""
    cosines, sines = jnp.split(_moved(waves, jnp.clip(gap, -_APART, _APART)), 2, -1)
    return jnp.concatenate([-sines, cosines], -1) * np.tile(4 / _frequencies(waves.shape[-1]), 2)


def _radius(y: Float[Array, " nodes"], weights: Float[Array, " nodes"], mass: float) -> Float[Array, ""]:
    scale = product("n,n->", weights, abs(y))
    gaps = jnp.where(weights > 0, y - product("n,n->", weights, y), 0) / scale
    return scale * (stored(weights * gaps**8).sum() / mass) ** (1 / 8)


def _has_no_atoms(law: Continuous) -> Array:
    """Kendall's tau-b would have to count their ties. Far out, rounding makes ties that do not matter."""
    y = jnp.sort(transported(law, *lattice(4096, law.dimension)).y, 0)[64:-64:16]
    return (jnp.diff(y, axis=0) > 0).all()
