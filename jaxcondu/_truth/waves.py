"""Rank correlations from each slot's mean and its characteristic function about that mean.

Both change slowly with the point, even where a narrow law makes m change quickly. For |d| < 1 and |e| < 1,
sign(d)·sign(e) = −Σ 8·cos(ad + be) / ab, over odd multiples a > 0 and b of π. Most terms are nearly what they would
be if the columns were independent, so only the others are kept for both columns together. Laws that are more than
1/2 apart, and so do not overlap, are first moved to that distance.
"""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .. import statistics
from .._compiler import stored
from .._numerics import product
from ..laws._base import Continuous
from .integrals import Integral, Method, once_each
from .sums import CHUNK, by_halves

STATISTICS = statistics.KendallTau | statistics.SpearmanRho

# The sizes of a first lattice, and of one for rough laws.
COARSE, FINE = 2**15, 2**18

# The means of some cosines, and then those of the sines.
Waves = Float[Array, "... waves"]


class Series(eqx.Module):
    """Its features are each column's mean and waves, and then the kept waves of both."""

    # Where each column is 0, and the length in it that counts as 1.
    origin: Float[Array, "2"]
    unit: Float[Array, "2"]
    # Places among the terms, which run through b for each a, and through the positive b before the negative ones.
    kept: Int[Array, " kept"]
    # The number of frequencies for each column alone.
    waves: int = eqx.field(static=True)

    def features(self, law: Continuous, nodes: int) -> tuple[Float[Array, " features"], Float[Array, " features"]]:
        """With their errors, which show on half the lattice, without the quickest waves or the last terms."""

        def at_nodes(y: Float[Array, "nodes ..."]) -> Float[Array, "nodes sums"]:
            t = (y.reshape(-1, 2) - self.origin) / self.unit
            return jnp.hstack([t, t**2, *map(waves_at, self._phases(*t.T))])

        halves, masses = by_halves(law, at_nodes, nodes)
        means, squares, _ = jnp.split(halves.sum(0), [2, 4])

        def laid_out(sums: Array, share: float) -> Array:
            _, *about_origin = jnp.split(sums, 4 + 2 * self.waves * np.arange(3))
            u, v, both = map(_less, about_origin, map(waves_at, self._phases(*means)))
            early = np.tile(np.arange(len(self.kept)) < share * len(self.kept), 2)
            both = jnp.where(early, both, self._as_if_independent(u, v))
            own, joint = (_faded(each, share * self.waves) for each in (frequencies(self.waves), self._kept_pairs))
            return jnp.hstack([means[0], u * own, means[1], v * own, both * joint.prod(0)])

        values = laid_out(halves.sum(0), 1)
        # The unit was made for the likely laws, and a rare one can be much wider.
        fits = (squares - means**2 < 1 / 16).all()
        return jnp.where(fits, values, jnp.nan), laid_out(halves[0] / masses[0], 7 / 8) - values

    def combine(self, statistic: statistics.Elementary, first: Array, *others: Array) -> Array:
        if isinstance(statistic, statistics.KendallTau):
            tau = self._signs(self._parts(first), self._parts(others[0]))
            return tau if statistic.variant == "a" else jnp.append(tau, jnp.ones(2))
        u, v = others
        return 3 * self._signs(self._parts(first), [u, v, self._as_if_independent(u[1:], v[1:])])

    def method(self, statistic: statistics.Elementary, tolerance: float) -> Method:
        """For the queries that are not interpolated. It costs about as much as a grid of 300 by 300."""

        def integrate(laws: Sequence[Continuous]) -> Integral:
            features = once_each(lambda law: self.features(law, COARSE), laws)
            slots = list(zip(features, columns(statistic, self.waves)))
            value, rough = (
                self.combine(statistic, *((values + share * errors)[own] for (values, errors), own in slots))
                for share in (0, 1)
            )
            return Integral.of(value, abs(rough - value).sum() / tolerance)

        return Method(integrate, 128 * COARSE, 16 * CHUNK, shares_work=True)

    def _signs(self, first: list[Array], second: list[Array]) -> Float[Array, ""]:
        """The mean product of the signs of two pairs' differences."""
        gaps = (jnp.clip(x[0] - y[0], -0.5, 0.5) for x, y in zip(first[:2], second))
        about_means = [_less(x[1:], y[1:]) for x, y in zip(first[:2], second)] + [_less(first[2], second[2])]
        u, v, both = map(_less, about_means, stored([waves_at(-each) for each in self._phases(*gaps)]))
        coefficients = jnp.asarray(-8 / pairs(self.waves).prod(0), float)
        positive, negative = coefficients.at[self.kept].set(0).reshape(self.waves, 2, -1).swapaxes(0, 1)
        cosines, sines = jnp.split(u, 2)
        rest = [product("a,ab->b", cosines, negative + positive), product("a,ab->b", sines, negative - positive)]
        return (both[: len(self.kept)] * coefficients[self.kept]).sum() + (jnp.hstack(rest) * v).sum()

    def _as_if_independent(self, u: Waves, v: Waves) -> Waves:
        row, negative, column = jnp.unravel_index(self.kept, (self.waves, 2, self.waves))
        reversed_sines = (2 * negative - 1) * v[self.waves + column]
        return _less(u[jnp.append(row, self.waves + row)], jnp.append(v[column], reversed_sines))

    @property
    def _kept_pairs(self) -> Float[Array, "2 kept"]:
        return jnp.asarray(pairs(self.waves), float)[:, self.kept]

    def _phases(self, d: Array, e: Array) -> list[Array]:
        (a, b), own, d, e = self._kept_pairs, frequencies(self.waves), d[..., None], e[..., None]
        return [d * own, e * own, a * d + b * e]

    def _parts(self, features: Array) -> list[Array]:
        return jnp.split(features, (1 + 2 * self.waves) * np.arange(1, 3))


def columns(statistic: statistics.Elementary, waves: int) -> list[slice]:
    """The features that each slot needs."""
    own = 1 + 2 * waves
    if isinstance(statistic, statistics.SpearmanRho):
        return [slice(None), slice(own), slice(own, 2 * own)]
    return [slice(None)] * 2


def frequencies(waves: int) -> np.ndarray:
    return np.pi * np.arange(1, 2 * waves, 2)


def pairs(waves: int) -> np.ndarray:
    """Every term's a and b."""
    own = frequencies(waves)
    return np.reshape(np.meshgrid(own, [own, -own], indexing="ij"), (2, -1))


def _faded(rates: Array | np.ndarray, waves: float) -> Waves:
    """Factors that fall to 0 after this many waves. A sudden end would make the series ring everywhere."""
    return jnp.tile(jnp.sin(np.pi / 2 * jnp.clip((2 * waves + 1 - abs(rates) / np.pi) / 8, 0, 1)), 2)


def waves_at(phases: Float[Array, "... count"]) -> Waves:
    return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], -1)


def _less(first: Waves, second: Waves) -> Waves:
    """Those of the difference of two independent values."""
    (cosines, sines), (cos, sin) = (jnp.split(each, 2, -1) for each in (first, second))
    return jnp.concatenate([cosines * cos + sines * sin, sines * cos - cosines * sin], -1)
