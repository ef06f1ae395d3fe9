"""Rank statistics of one column, from a histogram of each slot's law over a window of its own.

The window follows the law, so the histogram changes slowly with the point, however narrow the law becomes.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import statistics
from .._budget import Budget
from .._compiler import stored
from .._contraction.batching import map_tiles
from .._numerics import product
from ..laws._base import Continuous
from .features import Features
from .rules import has_no_atoms, lattice, transported

STATISTICS = statistics.Greater | statistics.GiniMeanDifference | statistics.Maximum

_CELLS, _NODES = 80, 2**15
# For the integral that gives a maximum.
_STEPS = 48


class Histogram(NamedTuple):
    centre: Float[Array, ""]
    radius: Float[Array, ""]
    # The mean of the distribution function over each cell.
    levels: Float[Array, " cells"]

    @classmethod
    def of(cls, features: Array) -> "Histogram":
        return cls(features[0], jnp.exp(features[1]), features[2:])

    def means_between(self, edges: Float[Array, " count"], step: Array) -> Float[Array, " count-1"]:
        """Of the distribution function. The edges are evenly spaced, and measured from the centre."""
        width = 2 * self.radius / _CELLS
        # At this length, one product is quicker than the blocks of `fold.before`.
        areas = product("c,ce->e", self.levels, jnp.asarray(np.tri(_CELLS, k=-1).T, float))
        places = jnp.clip((edges + self.radius) / width, 0, _CELLS)
        cell = jnp.minimum(places.astype(jnp.int32), _CELLS - 1)
        area, level = (each.at[cell].get(mode="promise_in_bounds") for each in (areas, self.levels))
        within = jnp.diff(stored(area + (places - cell) * level)) * (width / step)
        return within + jnp.clip((edges[1:] - self.radius) / step, 0, 1)


def features(law_at: Callable[[Array], Continuous], anchors: Array, tolerance: float, budget: Budget) -> Features:
    """With their errors, which the lattice's even nodes and the histogram's roughness show."""

    def one(point: Array) -> tuple[Array, Array]:
        y, weights = transported(law_at(point), *lattice(_NODES, 1))
        centre, radius = _extent(y.ravel(), weights, 2 * tolerance)
        places = jnp.clip((1 + (y.ravel() - centre) / radius) * (_CELLS / 2), 0, _CELLS)
        # Each node's weight is shared between the two nearest edges, which keeps the mean.
        cell, parity = places.astype(jnp.int32), jnp.arange(_NODES) % 2
        shares = jnp.stack([1 - (places - cell), places - cell], 1) * weights[:, None]
        sums = jnp.zeros((2, _CELLS + 1, 2)).at[parity, cell].add(shares)
        halves = (jnp.cumsum(sums.sum(2), 1) - sums[..., 1])[:, :-1]
        levels, even = halves.sum(0), halves[0] / sums[0].sum()
        # That sharing adds a sixth of a cell's square to the variance, and the bend takes it off again.
        bend = jnp.diff(levels, 2, prepend=0.0, append=1.0)
        errors = even - levels - jnp.diff(bend, 2, prepend=0.0, append=0.0) / 32
        return jnp.hstack([centre, jnp.log(radius), levels - bend / 12]), jnp.pad(errors, (2, 0))

    values, errors = map_tiles(one, anchors, budget.capacity(16 * _NODES, 16))
    return Features(jnp.where(has_no_atoms(law_at(anchors[0])), values, jnp.nan)[:, None], errors[:, None])


def _extent(y: Float[Array, " nodes"], weights: Float[Array, " nodes"], mass: float) -> tuple[Array, Array]:
    """The mean, and by Markov's inequality a radius about it beyond which less than this mass lies."""
    centre = product("n,n->", weights, y)
    gaps = jnp.where(weights != 0, y - centre, 0)
    scale = product("n,n->", weights, abs(gaps))
    return centre, scale * (stored(weights * (gaps / scale) ** 8).sum() / mass) ** (1 / 8)


def combine(statistic: statistics.Elementary, *slots: Array) -> Array:
    if isinstance(statistic, statistics.Greater):
        swapped = slots[0][1] < slots[1][1]
        chance = _greater(*(Histogram.of(jnp.where(swapped, b, a)) for a, b in (slots, slots[::-1])))
        return jnp.where(swapped, 1 - chance, chance)
    laws = list(map(Histogram.of, slots))
    top = jnp.stack([law.centre for law in laws]).max()
    excess = _maximum([law._replace(centre=law.centre - top) for law in laws])
    if isinstance(statistic, statistics.Maximum):
        return top + excess
    return 2 * excess + abs(laws[0].centre - laws[1].centre)


def _greater(wide: Histogram, narrow: Histogram) -> Float[Array, ""]:
    step = 2 * wide.radius / _CELLS
    edges = wide.centre - narrow.centre + step * (np.arange(_CELLS + 2) - (_CELLS + 1) / 2)
    return (jnp.diff(wide.levels, prepend=0.0, append=1.0) * narrow.means_between(edges, step)).sum()


def _maximum(laws: list[Histogram]) -> Float[Array, ""]:
    """Its mean, from the integral of its distribution function, extrapolated from steps twice as long."""
    low, high = (jnp.stack([law.centre + side * law.radius for law in laws]).max() for side in (-1, 1))
    step = (high - low) / _STEPS
    fine = [law.means_between(low - law.centre + step * np.arange(_STEPS + 1), step) for law in laws]
    coarse = [(each[::2] + each[1::2]) / 2 for each in fine]
    return high - step * (4 * jnp.sum(math.prod(fine)) - 2 * jnp.sum(math.prod(coarse))) / 3
