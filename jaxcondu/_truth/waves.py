"""Rank correlations from each slot's mean and its characteristic function about that mean.

Both change slowly with the point, even where a narrow law makes m change quickly. For |d| < 1 and |e| < 1,
sign(d)·sign(e) = −Σ 8·cos(ad + be) / ab, over odd multiples a > 0 and b of π. Most terms are nearly what they would
be if the columns were independent, so only the others are kept for both columns together. Laws that are more than
1/2 apart, and so do not overlap, are first moved to that distance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .. import statistics
from .._budget import Budget
from .._compiler import stored
from .._contraction.batching import map_tiles
from .._contraction.fold import before
from .._numerics import product
from ..laws._base import Continuous
from .rules import has_no_atoms, lattice, transported
from .sums import CHUNK, by_halves
from .surrogate import Features

STATISTICS = statistics.KendallTau | statistics.SpearmanRho

# The sizes of a first lattice, and of one for rough laws.
_COARSE, _FINE = 2**15, 2**18
# The draws from each anchor's law that set the series' unit, and the anchors that choose its terms.
_DRAWS, _JURY = 512, 32

# The means of some cosines, and then those of the sines.
Waves = Float[Array, "... waves"]
# Places among the terms, which run through b for each a, and through the positive b before the negative ones.
Terms = Int[Array, " kept"]


class Series(NamedTuple):
    most_anchors: int
    # The frequencies for each column alone, and the terms for both together.
    waves: int
    kept: int

    @classmethod
    def within(cls, tolerance: float) -> "Series":
        """A looser tolerance comes with a smaller sample, beside whose estimates the truth must still be quick."""
        return (
            cls(384, 32, 64) if tolerance > 1.5e-3 else cls(640, 40, 96) if tolerance > 7e-4 else cls(1024, 48, 160)
        )

    def features(
        self, law_at: Callable[[Array], Continuous], anchors: Array, shares: Array, tolerance: float, budget: Budget
    ) -> Features:
        """Each column's mean and waves, and then the kept waves of both."""
        typical = law_at(anchors[0])
        origin = jnp.ravel(typical.transport(jnp.zeros(2))[0])

        def each(function: Callable[[Continuous], Any], points: Array, most: int = 256) -> Any:
            def centred(point: Array) -> Any:
                return function(law_at(point).image(lambda y: y.ravel() - origin))

            return map_tiles(centred, points, budget.capacity(16 * CHUNK, most))

        centres, draws, roughness = each(_survey, anchors)
        shares = jnp.where(jnp.isfinite(centres).all(1), shares, 0)
        unit, suited = jax.vmap(lambda *column: _unit(*column, shares, tolerance), -1)(centres, draws)
        sizes = each(lambda law: self._dependence(law, unit), anchors[_likely(shares, _JURY)], 1)
        terms = jax.lax.top_k(jnp.sqrt(sizes.mean(0)) / abs(self._pairs.prod(0)), self.kept)[1]

        def at_nodes(y: Float[Array, "nodes 2"]) -> Float[Array, "nodes sums"]:
            return jnp.hstack([y / unit, *map(_waves, self._phases(terms, *(y / unit).T))])

        def on(nodes: int) -> Callable[[], tuple]:
            return lambda: each(lambda law: by_halves(law, at_nodes, nodes), anchors)

        smooth = jnp.nansum(shares * roughness) < tolerance / 2
        halves, masses = jax.lax.cond(smooth, on(_COARSE), on(_FINE))
        whole, half = halves.sum(1), halves[:, 0] / masses[:, :1]

        def laid_out(sums: Array, waves: int, kept: int) -> Float[Array, "anchors features"]:
            _, *parts = jnp.split(sums, 2 + 2 * self.waves * np.arange(3), 1)
            u, v, both = map(_less, parts, map(_waves, self._phases(terms, *whole.T[:2])))
            both = jnp.where(np.tile(np.arange(self.kept) < kept, 2), both, _as_if_independent(u, v, terms))
            own, joint = _faded(self._frequencies, waves), _faded(self._kept_pairs(terms), waves).prod(0)
            return jnp.hstack([whole[:, :1], u * own, whole[:, 1:2], v * own, both * joint])

        # The errors show in a rule of half the size, without the quickest waves or the last terms.
        values = laid_out(whole, self.waves, self.kept)
        errors = laid_out(half, self.waves * 7 // 8, self.kept * 7 // 8) - values
        return Features(jnp.where(suited.all(0)[:, None] & has_no_atoms(typical), values, jnp.nan), errors, terms)

    def columns(self, statistic: statistics.Elementary) -> list[slice]:
        """The features that each slot needs."""
        own = 1 + 2 * self.waves
        if isinstance(statistic, statistics.SpearmanRho):
            return [slice(None), slice(own), slice(own, 2 * own)]
        return [slice(None)] * 2

    def combine(self, statistic: statistics.Elementary, terms: Terms, first: Array, *others: Array) -> Array:
        first_parts = self._parts(first)
        if isinstance(statistic, statistics.KendallTau):
            tau = self._signs(terms, first_parts, self._parts(others[0]))
            return tau if statistic.variant == "a" else jnp.append(tau, jnp.ones(2))
        u, v = others
        return 3 * self._signs(terms, first_parts, [u, v, _as_if_independent(u[1:], v[1:], terms)])

    def _signs(self, terms: Terms, first: list[Array], second: list[Array]) -> Float[Array, ""]:
        """The mean product of the signs of two pairs' differences."""
        gaps = (jnp.clip(x[0] - y[0], -0.5, 0.5) for x, y in zip(first[:2], second))
        about_means = [_less(x[1:], y[1:]) for x, y in zip(first[:2], second)] + [_less(first[2], second[2])]
        u, v, both = map(_less, about_means, stored([_waves(-each) for each in self._phases(terms, *gaps)]))
        coefficients = jnp.asarray(-8 / self._pairs.prod(0), float)
        positive, negative = coefficients.at[terms].set(0).reshape(self.waves, 2, -1).swapaxes(0, 1)
        rest = map(product, ["a,ab->b"] * 2, jnp.split(u, 2), [negative + positive, negative - positive])
        return (both[: self.kept] * coefficients[terms]).sum() + (jnp.hstack(list(rest)) * v).sum()

    def _dependence(self, law: Continuous, unit: Array) -> Float[Array, " terms"]:
        """The square of the error in each term if the columns were taken to be independent."""
        y, weights = transported(law, *lattice(_COARSE, 2))
        u, v = stored([_waves(column[:, None] * self._frequencies) for column in (y / unit).T])

        def as_terms(products: Float[Array, "waves waves"]) -> Float[Array, "2 terms"]:
            (cc, cs), (sc, ss) = products.reshape(2, self.waves, 2, -1).swapaxes(1, 2)
            return jnp.stack([jnp.hstack([cc - ss, cc + ss]), jnp.hstack([sc + cs, sc - cs])]).reshape(2, -1)

        both = as_terms(product("na,nb->ab", u * weights[:, None], v))
        apart = as_terms(jnp.outer(*(product("n,nw->w", weights, each) for each in (u, v))))
        return ((both - apart) ** 2).sum(0) * (both**2 + apart**2).sum(0)

    @property
    def _frequencies(self) -> np.ndarray:
        return np.pi * np.arange(1, 2 * self.waves, 2)

    @property
    def _pairs(self) -> np.ndarray:
        """Every term's a and b."""
        own = self._frequencies
        return np.reshape(np.meshgrid(own, [own, -own], indexing="ij"), (2, -1))

    def _kept_pairs(self, terms: Terms) -> Float[Array, "2 kept"]:
        return jnp.asarray(self._pairs, float)[:, terms]

    def _phases(self, terms: Terms, d: Array, e: Array) -> list[Array]:
        (a, b), d, e = self._kept_pairs(terms), d[..., None], e[..., None]
        return [d * self._frequencies, e * self._frequencies, a * d + b * e]

    def _parts(self, features: Array) -> list[Array]:
        return jnp.split(features, (1 + 2 * self.waves) * np.arange(1, 3))


def _survey(law: Continuous) -> tuple[Float[Array, "2"], Float[Array, "draws 2"], Float[Array, ""]]:
    """Its mean, draws from it, and the first lattice's error in its mass."""
    y, weights = transported(law, *lattice(_COARSE, 2))
    signs = 1 - 2.0 * (jnp.arange(_COARSE) % 2)
    return product("n,nc->c", weights, y), y[_likely(abs(weights), _DRAWS)], abs(product("n,n->", weights, signs))


def _likely(weights: Float[Array, " items"], count: int) -> Int[Array, " count"]:
    """Items drawn in proportion to their weights, evenly, and then shuffled."""
    levels = (np.random.default_rng(0).permutation(count) + 0.5) / count
    return jnp.searchsorted(before(weights), levels * weights.sum()) - 1


def _unit(
    means: Float[Array, " anchors"], draws: Float[Array, "anchors draws"], shares: Array, tolerance: float
) -> tuple[Float[Array, ""], Bool[Array, " anchors"]]:
    """The shortest in which nearly all differences in a column keep their signs, and the anchors that it suits."""
    partners = _likely(shares, 4 * len(means)).reshape(4, -1)
    strays, gaps = draws - means[:, None], (means - means[partners])[..., None]
    noise = stored(strays - jnp.stack([jnp.roll(strays[each], 1 + turn, 1) for turn, each in enumerate(partners)]))

    def doubts(unit: Array) -> Float[Array, " anchors"]:
        seen = jnp.clip(gaps, -unit / 2, unit / 2) + noise
        return 2 * ((seen * (gaps + noise) < 0) | (abs(seen) > unit)).mean((0, 2)) / tolerance

    units = jnp.nanmean(abs(strays)) * 2 ** np.arange(2.5, 7.5, 0.25)
    each = jax.lax.map(doubts, units)
    best = (product("ua,a->u", each[:-1], shares) > 0.1).sum()
    return units[best], each[best] < 32


def _as_if_independent(u: Waves, v: Waves, terms: Terms) -> Waves:
    count = u.shape[-1] // 2
    row, column, sign = terms // (2 * count), terms % count, 1 - 2 * (terms // count % 2)
    first = u[..., jnp.append(row, count + row)]
    return _less(first, jnp.concatenate([v[..., column], -sign * v[..., count + column]], -1))


def _faded(frequencies: Array | np.ndarray, waves: int) -> Waves:
    """Factors that fall to 0 after this many waves. A sudden end would make the series ring everywhere."""
    return jnp.tile(jnp.sin(np.pi / 2 * jnp.clip((2 * waves + 1 - abs(frequencies) / np.pi) / 8, 0, 1)), 2)


def _waves(phases: Float[Array, "... count"]) -> Waves:
    return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], -1)


def _less(first: Waves, second: Waves) -> Waves:
    """Those of the difference of two independent values."""
    (cosines, sines), (cos, sin) = (jnp.split(each, 2, -1) for each in (first, second))
    return jnp.concatenate([cosines * cos + sines * sin, sines * cos - cosines * sin], -1)
