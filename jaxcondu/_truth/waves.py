"""Rank correlations from each slot's mean and its characteristic function about that mean.

Both change slowly with the point, even where a narrow law makes m change quickly. For |d| < 1,
sign(d) = Σ 4·sin(jπd) / jπ over odd j. Laws that are too far apart to overlap are first moved closer together.
"""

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
from .rules import extent, has_no_atoms, lattice, transported
from .sums import CHUNK, by_halves

STATISTICS = statistics.KendallTau | statistics.SpearmanRho

_WAVES = 40
_FREQUENCIES = np.pi * np.arange(1, _WAVES, 2)
# The sizes of a first lattice, and of one for rough laws.
_COARSE, _FINE = 2**15, 2**18
# In the series' units: how far a response strays from its mean, and how far the difference of two does.
_RADIUS, _APART = 0.3, 0.4

# The means of cos jπt, and then those of sin jπt.
Waves = Float[Array, "... waves"]


def features(
    law_at: Callable[[Array], Continuous], anchors: Array, tolerance: float, budget: Budget
) -> tuple[Float[Array, "anchors features"], Float[Array, "anchors features"]]:
    """With their errors. Each column has its mean and its waves, and then come the products of their waves."""
    typical = law_at(anchors[0])
    origin = jnp.ravel(typical.transport(jnp.zeros(2))[0])

    def each(function: Callable[[Continuous], tuple]) -> tuple:
        def centred(point: Array) -> tuple:
            return function(law_at(point).image(lambda y: y.ravel() - origin))

        return map_tiles(centred, anchors, budget.capacity(16 * CHUNK, 256))

    def survey(law: Continuous) -> tuple[Array, Array]:
        """Each column's radius, and the error in the mass."""
        y, weights = transported(law, *lattice(_COARSE, 2))
        radii = [extent(column, weights, 2 * tolerance)[1] for column in stored(list(y.T))]
        return jnp.stack(radii), abs(product("n,n->", weights, 1 - 2.0 * (jnp.arange(_COARSE) % 2)))

    radii, roughness = each(survey)
    radius = jnp.nanquantile(radii, 0.9, 0)

    def at_nodes(y: Float[Array, "nodes 2"]) -> Float[Array, "nodes features"]:
        t = y * (_RADIUS / radius)
        u, v = stored(list(map(_waves, t.T)))
        return jnp.hstack([t, u, v, (u[:, :, None] * v[:, None]).reshape(len(y), -1)])

    def centred(means: Array, sums: Array, kept: Array) -> Array:
        _, *waves, both = jnp.split(sums, 2 + _WAVES * np.arange(3))
        own = [jnp.append(mean, kept * _moved(column, -mean)) for mean, column in zip(means, waves)]
        both = kept * _moved((kept * _moved(both.reshape(_WAVES, _WAVES), -means[1])).T, -means[0])
        return jnp.concatenate([*own, both.T.ravel()])

    def with_errors(halves: Array, masses: Array) -> tuple[Array, Array]:
        """A rule of half the size, without the quickest waves, shows them."""
        whole = halves.sum(0)
        values = centred(whole[:2], whole, _faded(_WAVES))
        return values, centred(whole[:2], halves[0] / masses[0], _faded(0.875 * _WAVES)) - values

    def on(nodes: int) -> Callable[[], tuple]:
        return lambda: each(lambda law: by_halves(law, at_nodes, nodes))

    smooth = jnp.nanmean(roughness) < tolerance
    values, errors = jax.vmap(with_errors)(*jax.lax.cond(smooth, on(_COARSE), on(_FINE)))
    sound = (radii <= 1.3 * radius).all(1, keepdims=True) & has_no_atoms(typical)
    return jnp.where(sound, values, jnp.nan), errors


def columns(statistic: statistics.Elementary) -> list[slice]:
    """The features that each slot needs."""
    if isinstance(statistic, statistics.SpearmanRho):
        return [slice(None), slice(1 + _WAVES), slice(1 + _WAVES, 2 + 2 * _WAVES)]
    return [slice(None)] * 2


def combine(statistic: statistics.Elementary, first: Array, *others: Array) -> Array:
    u, v, both = _means_and_products(first)
    if isinstance(statistic, statistics.KendallTau):
        other_u, other_v, other = _means_and_products(others[0])
        tau = (both * _signs(_signs(other, other_v - v).T, other_u - u).T).sum()
        return tau if statistic.variant == "a" else jnp.append(tau, jnp.ones(2))
    second, third = others
    return 3 * (both * _signs(second[1:], second[0] - u)[:, None] * _signs(third[1:], third[0] - v)).sum()


def _means_and_products(features: Array) -> tuple[Array, Array, Float[Array, "waves waves"]]:
    return features[0], features[1 + _WAVES], features[2 + 2 * _WAVES :].reshape(_WAVES, _WAVES)


def _faded(end: float) -> Array:
    """Factors for the waves, which fall to 0 at this j. A sudden end would make the series ring at any distance."""
    left = np.clip((end + 1 - _FREQUENCIES / np.pi) / 8, 0, 1)
    return jnp.tile(np.sin(np.pi / 2 * left), 2)


def _waves(t: Float[Array, "..."]) -> Waves:
    phases = t[..., None] * _FREQUENCIES
    return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], -1)


def _moved(waves: Waves, shift: Float[Array, ""]) -> Waves:
    """From those of t, those of t + shift."""
    (cosines, sines), (cos, sin) = (jnp.split(each, 2, -1) for each in (waves, stored(_waves(shift))))
    return jnp.concatenate([cosines * cos - sines * sin, sines * cos + cosines * sin], -1)


def _signs(waves: Waves, gap: Float[Array, ""]) -> Waves:
    """From t's waves, the coefficients of s's in the mean of sign(s − t − gap)."""
    cosines, sines = jnp.split(_moved(waves, jnp.clip(gap, -_APART, _APART)), 2, -1)
    return jnp.concatenate([-sines, cosines], -1) * np.tile(4 / _FREQUENCIES, 2)
