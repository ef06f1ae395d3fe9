"""Rank correlations from each slot's mean and its characteristic function about that mean.

Both change slowly with the point, even where a narrow law makes m change quickly. For |d| < 1 and |e| < 1,
sign(d)·sign(e) = −Σ 8·cos(ad + be) / ab, over odd multiples a > 0 and b of π. Most terms are nearly what they would
be if the columns were independent, so only the others are kept for both columns together. Laws that are too far
apart to overlap are first moved closer, so that their differences stay below 1.
"""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .. import statistics
from .._compiler import stored
from .._contraction.batching import unless_idle
from .._numerics import product
from ..laws._base import Continuous
from .features import Rows
from .sums import by_halves, untied

STATISTICS = statistics.KendallTau | statistics.SpearmanRho

# The size of a first lattice.
COARSE = 2**15
# The rows of features that one pass over a lattice gives, and the most rows of terms that are kept.
_ROWS_IN_A_PASS, ROWS = 3, 22
# The share of the waves, and of the kept terms, whose sum is set beside the whole to show its error.
EARLY = 7 / 8

# cos(2πt) and sin(2πt) / t in powers of t², from the highest, for |t| ≤ 1/2.
_POLYNOMIALS = [
    np.polynomial.chebyshev.Chebyshev.interpolate(each, 12, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-2]
    .tolist()
    for each in (lambda t: np.cos(2 * np.pi * t), lambda t: 2 * np.pi * np.sinc(2 * t))
]

# The means of some cosines, and then those of the sines.
Waves = Float[Array, "... waves"]


class Series(eqx.Module):
    """Its features are a row of waves for each column, and then rows for the kept terms. A mean ends each row."""

    # Where each column is 0, and the length in it that counts as 1.
    origin: Float[Array, "2"]
    unit: Float[Array, "2"]
    # The distance, in units, to which laws that are further apart are moved.
    apart: Float[Array, "2"]
    # Places among the terms, which run through b for each a, and through the positive b before the negative ones.
    ranking: Int[Array, "rows waves"]
    # How many of those rows are kept.
    kept: Int[Array, ""]
    # The terms that are dropped can share a sign, and add up to this many times the last that are kept.
    shortfall: Float[Array, ""]
    # Whether the first lattice will do for the likely laws.
    smooth: Bool[Array, ""]

    def features(
        self, law: Continuous, nodes: int
    ) -> tuple[Float[Array, "rows width"], Float[Array, "rows width"]]:
        """With their errors, which show on half the lattice, without the quickest waves or the last terms."""
        moments, halves, mass = self._sums(law, nodes)
        (means, squares), count = moments.reshape(2, 2), self.ranking.shape[1]
        turns = waves_at(_phases(self._rates, *means))

        def laid_out(about_origin: Waves, share: float) -> Array:
            own, both = jnp.split(_less(about_origin, turns), [2])
            independent = _as_if_independent(own[0], own[1], self.ranking)
            late = np.tile(np.arange(self.ranking.size).reshape(-1, count), 2) >= share * self.kept * count
            both += jnp.where(late, self.shortfall * (independent - both), 0)
            faded = jnp.vstack([own, both]) * _faded(self._rates, share * count).prod(1)
            kept = np.arange(2 + ROWS)[:, None] < 2 + self.kept
            return jnp.column_stack([jnp.where(kept, faded, 0), jnp.pad(means, (0, ROWS))])

        values = laid_out(halves.sum(0), 1)
        # The unit was made for the likely laws. A square wave shows whether a rare one spills out of it.
        within = product("cw,w->c", values[:2, :count], 4 * (-1) ** np.arange(count) / frequencies(count))
        fits = ((within > 0.85) & (squares - means**2 < 1 / 4)).all()
        return jnp.where(fits, values, jnp.nan), laid_out(halves[0] / mass, EARLY) - values

    def combine(self, statistic: statistics.Elementary, first: Rows, *others: Rows) -> Array:
        if isinstance(statistic, statistics.KendallTau):
            (second,) = others
            tau = self._signs(first, [second[0], second[1]], lambda row: second[2 + row][:-1])
            return untied(statistic, tau)
        u, v = others[0][0], others[1][1]
        return 3 * self._signs(first, [u, v], lambda row: _as_if_independent(u[:-1], v[:-1], self.ranking[row]))

    def _sums(self, law: Continuous, nodes: int) -> tuple[Float[Array, "4"], Float[Array, "2 rows waves"], Array]:
        """The columns' means and mean squares, each half lattice's part of the waves, and the first one's mass."""

        def one_pass(rates: Float[Array, "rows 2 waves"]) -> tuple[Array, Array]:
            def at_nodes(y: Float[Array, "nodes ..."]) -> Float[Array, "nodes sums"]:
                t = (y.reshape(-1, 2) - self.origin) / self.unit
                return jnp.hstack([t, t**2, *(waves_at(_phases(row, *t.T)) for row in rates)])

            return by_halves(law, at_nodes, nodes)

        needed = np.arange(0, 2 + ROWS, _ROWS_IN_A_PASS) < 2 + self.kept
        passes = needed, self._rates.reshape(len(needed), _ROWS_IN_A_PASS, 2, -1)
        sums, masses = jax.lax.map(lambda each: unless_idle(each[0], one_pass, each[1]), passes)
        return sums[0, :, :4].sum(0), sums[..., 4:].swapaxes(0, 1).reshape(2, 2 + ROWS, -1), masses[0, 0]

    def _signs(self, first: Rows, columns: list[Array], joint: Callable[[Array], Waves]) -> Float[Array, ""]:
        """The mean product of the signs of two pairs' differences, or NaN where the waves cannot resolve it."""
        count, rates, own = self.ranking.shape[1], self._rates, [first[0], first[1]]
        gaps = [jnp.clip(x[-1] - y[-1], -most, most) for x, y, most in zip(own, columns, self.apart)]
        about_means = [_less(x[:-1], y[:-1]) for x, y in zip(own, columns)]

        def moved(waves: Waves, row: ArrayLike) -> Waves:
            return _less(waves, stored(waves_at(-_phases(rates[row], *gaps))))

        def add(row: Array, total: Array) -> Array:
            both = moved(_less(first[2 + row][:-1], joint(row)), 2 + row)
            return total + product("w,w->", both[:count], coefficients(count)[self.ranking[row]])

        kept = jnp.where(np.arange(ROWS)[:, None] < self.kept, 0, coefficients(count)[self.ranking])
        positive, negative = coefficients(count).at[self.ranking].set(kept).reshape(count, 2, -1).swapaxes(0, 1)
        u, v = (moved(waves, column) for column, waves in enumerate(about_means))
        cosines, sines = jnp.split(u, 2)
        rest = [product("a,ab->b", cosines, negative + positive), product("a,ab->b", sines, negative - positive)]
        total = jax.lax.fori_loop(0, self.kept, add, (jnp.hstack(rest) * v).sum())
        mistaken = map(_misleading, about_means, (u, v), gaps, self.apart)
        return jnp.where(functools.reduce(jnp.logical_or, mistaken), jnp.nan, total)

    @property
    def _rates(self) -> Float[Array, "rows 2 waves"]:
        """Each wave's a and b."""
        count = self.ranking.shape[1]
        both = jnp.asarray(pairs(count), float)[:, self.ranking].swapaxes(0, 1)
        return jnp.vstack([np.eye(2)[..., None] * frequencies(count), both])


def frequencies(waves: int) -> np.ndarray:
    return np.pi * np.arange(1, 2 * waves, 2)


def pairs(waves: int) -> np.ndarray:
    """Every term's a and b."""
    own = frequencies(waves)
    return np.reshape(np.meshgrid(own, [own, -own], indexing="ij"), (2, -1))


def coefficients(waves: int) -> Float[Array, " terms"]:
    return jnp.asarray(-8 / pairs(waves).prod(0), float)


def _phases(rates: Float[Array, "... 2 waves"], d: Array, e: Array) -> Array:
    return rates[..., 0, :] * d[..., None] + rates[..., 1, :] * e[..., None]


def _misleading(about_mean: Waves, moved: Waves, gap: Array, apart: Array) -> Bool[Array, ""]:
    """Whether the series would get the sign of one column's difference wrong."""
    count = len(moved) // 2
    # Laws that are narrower than the quickest wave, and nearer than it too, would pass for tied.
    blurred = (about_mean[count - 4] > 0.1) & (2 * count * abs(gap) < 1)
    sign = (moved[count:] * (4 / frequencies(count))).sum()
    made_to_overlap = (abs(gap) == apart) & (abs(sign) < 0.97)
    return blurred | made_to_overlap


def _as_if_independent(u: Waves, v: Waves, terms: Int[Array, "... terms"]) -> Waves:
    count = len(u) // 2
    row, negative, column = jnp.unravel_index(terms, (count, 2, count))
    reversed_sines = (2 * negative - 1) * v[count + column]
    return _less(u[jnp.append(row, count + row, -1)], jnp.append(v[column], reversed_sines, -1))


def _faded(rates: Array, waves: float) -> Waves:
    """Factors that fall to 0 after this many waves. A sudden end would make the series ring everywhere."""
    return jnp.tile(jnp.sin(np.pi / 2 * jnp.clip((2 * waves + 1 - abs(rates) / np.pi) / 8, 0, 1)), 2)


def waves_at(phases: Float[Array, "... count"]) -> Waves:
    """To within 1e-6 and the phases' rounding. XLA:CPU takes its own sines one at a time."""
    turns = phases / (2 * np.pi) - jnp.round(phases / (2 * np.pi))
    cosines, sines = (functools.reduce(lambda total, term: total * turns**2 + term, each) for each in _POLYNOMIALS)
    return jnp.concatenate([cosines, turns * sines], -1)


def _less(first: Waves, second: Waves) -> Waves:
    """Those of the difference of two independent values."""
    (cosines, sines), (cos, sin) = (jnp.split(each, 2, -1) for each in (first, second))
    return jnp.concatenate([cosines * cos + sines * sin, sines * cos - cosines * sin], -1)
