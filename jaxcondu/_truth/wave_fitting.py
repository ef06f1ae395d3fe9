"""A series of waves that suits the laws at the anchors: its unit of length, and the terms that it keeps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .. import statistics
from .._budget import Budget
from .._compiler import stored
from .._contraction.batching import map_tiles
from .._contraction.fold import before
from .._numerics import product
from ..laws._base import Continuous
from .features import Expansion, Features
from .integrals import LOOSE
from .rules import Nodes, has_no_atoms, lattice, transported
from .sums import CHUNK
from .waves import COARSE, EARLY, ROWS, Series, coefficients, frequencies, waves_at

# The draws from each anchor's law that set the unit, and the anchors that choose the terms.
_DRAWS, _JURY = 512, 16
# The size of the lattice for rough laws.
_FINE = 2**18
# For the tolerances above each bound, the anchors and the waves. A looser tolerance comes with a smaller sample,
# beside whose estimates the truth must still be quick.
_SIZES = {LOOSE: (256, 32), 7e-4: (640, 40), 0: (1024, 48)}


def series_expansion(
    statistic: statistics.Elementary, law_at: Callable[[Array], Continuous], tolerance: float, budget: Budget
) -> Expansion:
    count, waves = next(sizes for bound, sizes in _SIZES.items() if tolerance > bound)

    def each(function: Callable[..., Any], *items: Array, most: int = 256) -> Any:
        return map_tiles(lambda item: function(*item), items, budget.capacity(16 * CHUNK, most))

    def suit(points: Sequence[Array], shares: Float[Array, " anchors"]) -> Series:
        anchors, typical = points[0], law_at(points[0][0])
        origin = jnp.ravel(typical.transport(jnp.zeros(2))[0])

        def nodes(point: Array) -> Nodes:
            return transported(law_at(point).image(lambda y: y.ravel() - origin), *lattice(COARSE, 2))

        # With one offset for all, no law's last thousandth would ever be drawn.
        offsets = jax.random.uniform(jax.random.key(0), shares.shape)
        means, draws, roughness = each(lambda point, offset: _survey(nodes(point), offset), anchors, offsets)
        shares = jnp.where(jnp.isfinite(means).all(1), shares, 0)
        unit, apart = jax.vmap(functools.partial(_unit, shares=shares, tolerance=tolerance), -1)(means, draws)
        jury = anchors[_likely(shares, _JURY)]
        squares, at_ties = each(lambda point: _dependence(nodes(point), unit, waves), jury, most=1)
        terms = _terms(squares, at_ties, waves, tolerance)
        smooth = jnp.nansum(shares * roughness) < tolerance / 2
        # The series cannot count ties, so at an atom it is made to give NaN.
        return Series(origin, jnp.where(has_no_atoms(typical), unit, jnp.nan), apart, *terms, smooth)

    def features(series: Series, points: Sequence[Array]) -> Features:
        def on(size: int) -> Callable[[], tuple[Array, Array]]:
            return lambda: each(lambda point: series.features(law_at(point), size), points[0])

        return Features(*jax.lax.cond(series.smooth, on(COARSE), on(_FINE)))

    def costs(series: Series) -> tuple[Array, Array]:
        rows = 2.0 + series.kept
        return rows * waves * jnp.where(series.smooth, COARSE, _FINE), rows * waves * count / 2

    return Expansion(
        features,
        statistic.order,
        lambda series, *slots: series.combine(statistic, *slots),
        count,
        suit=suit,
        costs=costs,
    )


def _survey(nodes: Nodes, offset: Array) -> tuple[Float[Array, "2"], Float[Array, "draws 2"], Float[Array, ""]]:
    """A law's mean, draws from it, and the lattice's error in its mass."""
    (y, weights), signs = nodes, 1 - 2.0 * (jnp.arange(COARSE) % 2)
    draws = y[_likely(abs(weights), _DRAWS, offset)]
    return product("n,nc->c", weights, y), draws, abs(product("n,n->", weights, signs))


def _likely(weights: Float[Array, " items"], count: int, offset: ArrayLike = 0.5) -> Int[Array, " count"]:
    """Items drawn in proportion to their weights, evenly, and then shuffled."""
    levels = (np.random.default_rng(0).permutation(count) + offset) / count
    return jnp.searchsorted(before(weights), levels * weights.sum()) - 1


def _unit(
    means: Float[Array, " anchors"], draws: Float[Array, "anchors draws"], shares: Array, tolerance: float
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The shortest in which nearly all differences in a column keep their signs, and the best `Series.apart`.

    That is above 1/2 for heavy-tailed noise, whose far posteriors keep some mass near the prior's centre.
    """
    partners = _likely(shares, 4 * len(means)).reshape(4, -1)
    strays, gaps = draws - means[:, None], (means - means[partners])[..., None]
    noise = stored(strays - jnp.stack([jnp.roll(strays[each], 1 + turn, 1) for turn, each in enumerate(partners)]))

    def error(unit: Array, apart: Array) -> Float[Array, ""]:
        seen = jnp.clip(gaps, -apart * unit, apart * unit) + noise
        return 2 * (((seen * (gaps + noise) < 0) | (abs(seen) > unit)).mean((0, 2)) * shares).sum()

    units, aparts = jnp.nanmean(abs(strays)) * 2 ** np.arange(2.5, 7.5, 0.25), jnp.array([0.5, 0.6, 0.7, 0.8])
    unit = units[(jax.lax.map(lambda unit: error(unit, aparts[0]), units[:-1]) > tolerance / 10).sum()]
    return unit, aparts[jax.lax.map(functools.partial(error, unit), aparts).argmin()]


def _dependence(nodes: Nodes, unit: Float[Array, "2"], waves: int) -> tuple[Array, Array]:
    """Each wave's error if the columns were independent: its square between likely laws, and itself at a tie."""
    u, v = stored([waves_at(column[:, None] * frequencies(waves)) for column in (nodes.y / unit).T])

    def as_terms(products: Float[Array, "waves waves"]) -> Float[Array, "2 terms"]:
        (cc, cs), (sc, ss) = products.reshape(2, waves, 2, -1).swapaxes(1, 2)
        return jnp.stack([jnp.hstack([cc - ss, cc + ss]), jnp.hstack([sc + cs, sc - cs])]).reshape(2, -1)

    both = as_terms(product("na,nb->ab", stored(u * nodes.weights[:, None]), v))
    apart = as_terms(jnp.outer(product("n,na->a", nodes.weights, u), product("n,nb->b", nodes.weights, v)))
    return ((both - apart) ** 2).sum(0) * (both**2 + apart**2).sum(0), (both**2 - apart**2).sum(0)


def _terms(
    squares: Float[Array, "jury terms"], at_ties: Float[Array, "jury terms"], waves: int, tolerance: float
) -> tuple[Int[Array, "rows waves"], Int[Array, ""], Float[Array, ""]]:
    """Their ranking, the rows to keep, and the shortfall. Errors add up most between a law and itself."""
    ranking = jax.lax.top_k(squares.mean(0) * coefficients(waves) ** 2, ROWS * waves)[1]
    errors, ends = at_ties * coefficients(waves), waves * np.arange(1, ROWS + 1)
    mended = jnp.cumsum(errors[:, ranking], 1)
    whole, early = (mended[:, np.ceil(share * ends).astype(int) - 1] for share in (1, EARLY))
    dropped, last = abs(errors.sum(1, keepdims=True) - whole), abs(whole - early)
    # The rarer laws, which the jury lacks, are like its worst.
    row = jnp.append(jnp.maximum(dropped, last).max(0)[:-1] < tolerance / 2, True).argmax()
    return (
        ranking.reshape(ROWS, waves),
        row + 1,
        jnp.fmax(dropped[:, row].mean() / jnp.maximum(last[:, row].mean(), tolerance / 8), 1),
    )
