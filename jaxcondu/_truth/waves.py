"""Rank correlations from each slot's mean and its characteristic function about that mean.

Both change slowly with the point, even where a narrow law makes m change quickly. For |d| < 1 and |e| < 1,
sign(d)·sign(e) = −Σ 8·cos(ad + be) / ab, over odd multiples a > 0 and b of π. The terms that are largest at the
anchors are kept. Laws that are too far apart to overlap are first moved closer together.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from .. import statistics
from .._budget import Budget
from .._compiler import stored
from .._contraction.batching import map_tiles
from .._numerics import product
from ..laws._base import Continuous
from .rules import extent, has_no_atoms, lattice, transported
from .sums import CHUNK, by_halves
from .surrogate import Features

STATISTICS = statistics.KendallTau | statistics.SpearmanRho

_WAVES = 20
_FREQUENCIES = np.pi * np.arange(1, 2 * _WAVES, 2)
# Every term's a and b, and how many terms are kept.
_A, _B = np.reshape(np.meshgrid(_FREQUENCIES, [_FREQUENCIES, -_FREQUENCIES], indexing="ij"), (2, -1))
_KEPT = 352
# The sizes of a first lattice, and of one for rough laws.
_COARSE, _FINE = 2**15, 2**18
# In the series' units: how far a response strays from its mean, and how far the difference of two does.
_RADIUS, _APART = 0.3, 0.4

# The means of some cosines, and then those of the sines.
Waves = Float[Array, "... waves"]


def features(law_at: Callable[[Array], Continuous], anchors: Array, tolerance: float, budget: Budget) -> Features:
    """Means and waves: of the two columns together for the kept terms, and then of each column alone."""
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
    sound = (radii <= 1.6 * radius).all(1, keepdims=True) & has_no_atoms(typical)

    def at_nodes(y: Float[Array, "nodes 2"]) -> Float[Array, "nodes sums"]:
        t = y * (_RADIUS / radius)
        u, v = stored([_waves(column[:, None] * _FREQUENCIES) for column in t.T])
        return jnp.hstack([t, u, v, (u[:, :, None] * v[:, None]).reshape(len(y), -1)])

    def on(nodes: int) -> Callable[[], tuple]:
        return lambda: each(lambda law: by_halves(law, at_nodes, nodes))

    halves, masses = jax.lax.cond(jnp.nanmean(roughness) < tolerance, on(_COARSE), on(_FINE))
    whole, half = halves.sum(1), halves[:, 0] / masses[:, :1]
    means, (u, v, both) = whole[:, :2], _characteristic(whole)
    sizes = jnp.nanmean(jnp.where(sound, abs(both * _faded(_A, 1) * _faded(_B, 1)) ** 2, jnp.nan), 0)
    terms = jax.lax.top_k(sizes / abs(_A * _B), _KEPT)[1]
    a, b = jnp.asarray([_A, _B], float)[:, terms]

    def laid_out(u: Array, v: Array, both: Array, reach: float) -> Float[Array, "anchors features"]:
        first, second = means[:, :1], means[:, 1:]
        both = _moved(_as_waves(both[:, terms] * _faded(a, reach) * _faded(b, reach)), -(a * first + b * second))
        u, v = (
            _moved(_as_waves(own * _faded(_FREQUENCIES, reach)), -_FREQUENCIES * mean)
            for own, mean in [(u, first), (v, second)]
        )
        return jnp.hstack([means, both, first, u, second, v])

    # The errors show in a rule of half the size, without the quickest waves or the last terms.
    values, (rough_u, rough_v, rough) = laid_out(u, v, both, 1), _characteristic(half)
    rough = laid_out(rough_u, rough_v, rough.at[:, terms[-_KEPT // 8 :]].set(0), 0.875)
    return Features(jnp.where(sound, values, jnp.nan), rough - values, terms)


def columns(statistic: statistics.Elementary) -> list[slice]:
    """The features that each slot needs."""
    both, own = 2 + 2 * _KEPT, 1 + 2 * _WAVES
    if isinstance(statistic, statistics.SpearmanRho):
        return [slice(both), slice(both, both + own), slice(both + own, None)]
    return [slice(both)] * 2


def combine(statistic: statistics.Elementary, terms: Int[Array, " kept"], first: Array, *others: Array) -> Array:
    a, b = jnp.asarray([_A, _B], float)[:, terms]

    def signs(means: Array, waves: Waves) -> Array:
        """The mean product of signs, between the first slot and a pair of columns with these means and waves."""
        d, e = jnp.clip(first[:2] - means, -_APART, _APART)
        return (_moved(first[2:], a * d + b * e) * waves * jnp.tile(-8 / (a * b), 2)).sum()

    if isinstance(statistic, statistics.KendallTau):
        tau = signs(others[0][:2], others[0][2:])
        return tau if statistic.variant == "a" else jnp.append(tau, jnp.ones(2))
    u, v = (_as_complex(slot[1:]) for slot in others)
    both = u[terms // (2 * _WAVES)] * jnp.append(v, v.conj())[terms % (2 * _WAVES)]
    return 3 * signs(jnp.stack([slot[0] for slot in others]), _as_waves(both))


def _characteristic(sums: Float[Array, "anchors sums"]) -> tuple[Complex[Array, "anchors count"], ...]:
    """The characteristic function of each column, and that of both at every term."""
    _, u, v, products = jnp.split(sums, 2 + 2 * _WAVES * np.arange(3), 1)
    halfway = _as_complex(products.reshape(len(sums), 2 * _WAVES, -1).swapaxes(1, 2)).swapaxes(1, 2)
    cosines, sines = jnp.split(halfway, 2, -1)
    both = jnp.concatenate([cosines + 1j * sines, cosines - 1j * sines], -1)
    return _as_complex(u), _as_complex(v), both.reshape(len(sums), -1)


def _faded(frequencies: Array | np.ndarray, reach: float) -> Array:
    """Factors that fall to 0 at this share of the waves. A sudden end would make the series ring everywhere."""
    return jnp.sin(np.pi / 2 * jnp.clip((2 * _WAVES * reach + 1 - abs(frequencies) / np.pi) / 8, 0, 1))


def _waves(phases: Float[Array, "... count"]) -> Waves:
    return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], -1)


def _moved(waves: Waves, phases: Float[Array, "... count"]) -> Waves:
    (cosines, sines), (cos, sin) = (jnp.split(each, 2, -1) for each in (waves, stored(_waves(phases))))
    return jnp.concatenate([cosines * cos - sines * sin, sines * cos + cosines * sin], -1)


def _as_waves(values: Complex[Array, "... count"]) -> Waves:
    return jnp.concatenate([values.real, values.imag], -1)


def _as_complex(waves: Waves) -> Complex[Array, "... count"]:
    return jax.lax.complex(*jnp.split(waves, 2, -1))
