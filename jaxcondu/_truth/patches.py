"""Smooth functions of a few numbers, interpolated between scattered anchors wherever that proves accurate.

Leaving an anchor out, which has a closed form (Rippa, 1999), shows the error that a fresh point would meet there.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float, Int

from .._compiler import shortened, stored
from .._contraction.batching import take, unless_idle
from .._numerics import product

# The kernels to try: a relative width, and whether it is the separable one.
_KERNELS = [(0.5, False), (1, False), (2, False), (0.5, True), (1, True)]
# On a line, the anchors are close enough together to follow a cusp.
_KERNELS_ON_A_LINE = [(2.0**power, False) for power in range(-5, 2)]
# An anchor vouches for the points that are as near as this many other anchors, if their errors are all small.
_NEIGHBOURS = 8
# The errors to put up with in rare places, over the one that is allowed on average.
_EXCESSES = (1, 2, 4, 8)
# One anchor that is further out than this shows a feature that its neighbours may have missed by chance.
_WORST = 16


class Frame(NamedTuple):
    """Coordinates in which the likely points have unit spread, and no heavy tails."""

    centre: Float[Array, " numbers"]
    unit: Float[Array, " numbers"]
    # The distance, in units, beyond which the scale is logarithmic. Heavy tails bring it in.
    bend: Float[Array, " numbers"]

    @classmethod
    def of(cls, likely: Float[Array, "points numbers"]) -> "Frame":
        low, centre, high = jnp.nanquantile(likely[:1024], jnp.array([0.16, 0.5, 0.84]), 0)
        # The first serves a number that is seldom off its centre, and the second one that never is.
        least = jnp.nanmean(abs(likely - centre), 0) / 8 + 1e-5 * abs(centre) + jnp.finfo(likely.dtype).tiny
        unit = jnp.maximum((high - low) / 2, least)
        return cls(centre, unit, 6 / jnp.clip(jnp.nanmean(((likely - centre) / unit) ** 2, 0), 1, 12))

    def place(self, points: Float[Array, "points numbers"]) -> Float[Array, "numbers points"]:
        return stored((self.bend * jnp.arcsinh((points - self.centre) / (self.bend * self.unit))).T)


class Kernel(NamedTuple):
    """The inverse multiquadric, or the separable Π (2 + 1 / (1 + d²)) / 3 over the numbers.

    Multiplied out, that one gives most weight to functions of one or two numbers at a time. Where they are what
    matters, it needs far fewer anchors.
    """

    width: Float[Array, ""]
    separable: Bool[Array, ""]

    def between(self, a: Float[Array, "numbers rows"], b: Float[Array, "numbers columns"]) -> Array:
        def separable(a: Array, b: Array) -> Array:
            squares = [(each[:, None] - other) ** 2 for each, other in zip(a, b)]
            return jnp.divide(*(math.prod(1 + share * each for each in squares) for share in (2 / 3, 1)))

        def radial(a: Array, b: Array) -> Array:
            return jax.lax.rsqrt(1 + squared_distances(a, b))

        return jax.lax.cond(self.separable, separable, radial, a / self.width, b / self.width)


class Ball(NamedTuple):
    centre: Float[Array, "numbers 1"]
    squared_radius: Float[Array, ""]

    @classmethod
    def holding(
        cls, share: Array, likely: Float[Array, "numbers points"], wanted: Bool[Array, " points"]
    ) -> "Ball":
        """This share of the wanted points, at one end of them so that the others stay together."""
        some = _sample(likely, wanted)
        centre = some[:, jnp.nanargmin(some.sum(0)), None]
        radius = jnp.nanquantile(squared_distances(centre, some), jnp.minimum(share, 1))
        return cls(centre, jnp.where(share < 0.8, radius, jnp.inf))

    def holds(self, places: Float[Array, "numbers points"]) -> Bool[Array, " points"]:
        return squared_distances(self.centre, places)[0] <= self.squared_radius


class Patch(NamedTuple):
    """One set of anchors, and the interpolation between them."""

    # It vouches for the points in here that it reaches.
    region: Ball
    anchors: Float[Array, "numbers anchors"]
    # Each anchor reaches the points whose squared distance from it is below this.
    reach: Float[Array, " anchors"]
    kernel: Kernel
    # The kernels interpolate what a plane leaves over.
    plane: Float[Array, "rows numbers+1 width"]
    coefficients: Float[Array, "rows anchors width"]

    def reaches(self, places: Float[Array, "numbers points"]) -> Bool[Array, " points"]:
        def margins(some: tuple[Array, Array]) -> Float[Array, "points some"]:
            anchors, reach = some
            return reach - squared_distances(places, anchors)

        return stored(shortened(jnp.maximum, margins, (self.anchors, self.reach), axis=-1)).max(1) > 0

    def bases(self, places: Float[Array, "numbers points"]) -> tuple[Array, Array]:
        """What `Interpolated` needs of each point."""
        return _affine(places), self.kernel.between(places, self.anchors)


@dataclasses.dataclass
class Interpolated:
    """One point's features, of which only the rows that are asked for are computed."""

    # Along a first axis, and which of them serves the point. Taking it out would copy all its rows.
    patches: Patch
    index: Int[Array, ""]
    affine: Float[Array, " numbers+1"]
    kernels: Float[Array, " anchors"]

    def __getitem__(self, rows: Any, /) -> Array:
        plane = product("n,...nw->...w", self.affine, self.patches.plane[self.index, rows])
        coefficients = self.patches.coefficients[self.index, rows]
        if coefficients.shape[-1] == 1:
            # XLA:CPU would take a product with one column a number at a time.
            return plane + (self.kernels[:, None] * coefficients).sum(-2)
        return plane + product("a,...aw->...w", self.kernels, coefficients)


def choose_anchors(
    likely: Float[Array, "numbers points"], wanted: Bool[Array, " points"], count: int
) -> tuple[Int[Array, " count"], Float[Array, " count"]]:
    """A sample that favours the tails, and the share of the wanted points that each of its members stands for.

    If too few are wanted, others make up the count.
    """
    (numbers, points), some = likely.shape, _sample(likely, wanted)
    density = jnp.nan_to_num(jnp.exp(-squared_distances(likely, some) * (8 / numbers))).mean(1)
    rarity = jnp.where(jnp.isfinite(likely).all(0), jnp.where(wanted, (density + 1e-4) ** -0.7, 1e-6), 0)
    # Multiples of the golden ratio, in place of random draws, leave no gaps along the first axis.
    order, draws = jnp.argsort(likely[0]), np.arange(1, points + 1) * (5**0.5 - 1) / 2 % 1
    priorities, places = jax.lax.top_k(rarity[order] / draws, count)
    chosen = order[places]
    shares = jnp.maximum(priorities[-1] / rarity[chosen], 1) * wanted[chosen]
    return chosen, shares / shares.sum()


def fit(
    region: Ball,
    anchors: Float[Array, "numbers anchors"],
    shares: Float[Array, " anchors"],
    values: Float[Array, "anchors rows width"],
    judge: Callable[[Float[Array, "anchors rows width"]], Float[Array, " anchors"]],
    excess: Float[Array, ""],
    width: Float[Array, ""],
) -> tuple[Patch, Float[Array, ""]]:
    """With the mean error at the points that it vouches for.

    `judge` turns misses in the values into errors over what is allowed. Here they may be `excess` times that.
    The kernels that are tried lie about `width`.
    """
    known = jnp.isfinite(values).all((1, 2))
    flat = _detrended(anchors, values.reshape(len(values), -1), known)
    plane, rest = (each.reshape(-1, *values.shape[1:]).swapaxes(0, 1) for each in flat)
    closeness, neighbours = jax.lax.top_k(-(distances := squared_distances(anchors, anchors)), _NEIGHBOURS + 1)

    def attempt(kernel: Kernel) -> tuple[Array, Array]:
        # The ridge outweighs the rounding of the kernel in float32.
        identity, ridge = jnp.eye(len(values)), 1e-6 * len(values) ** 0.5
        gram = jnp.where(known & known[:, None], kernel.between(anchors, anchors), identity) + ridge * identity
        root = jnp.linalg.cholesky(gram, symmetrize_input=False)
        precisions = _inverse_diagonal(root)

        def solve(rest: Float[Array, "anchors width"]) -> tuple[Array, Array]:
            coefficients = cho_solve((root, True), rest)
            # A fresh point meets this too.
            rounding = product("ab,bw->aw", gram, coefficients) - rest
            return coefficients, rounding - coefficients / precisions[:, None]

        coefficients, misses = jax.lax.map(lambda row: unless_idle(row != 0, solve, row), rest)
        errors = jnp.nan_to_num(judge(misses.swapaxes(0, 1)), nan=jnp.inf)[neighbours]
        return coefficients, jnp.where(errors.max(1) <= _WORST, errors.mean(1), jnp.inf)

    limits = jnp.array(_EXCESSES)
    widths, separable = map(jnp.array, zip(*(_KERNELS if len(anchors) > 1 else _KERNELS_ON_A_LINE)))
    coefficients, errors = jax.lax.map(attempt, kernels := Kernel(width * widths, separable))
    best = product("wa,a->w", jnp.minimum(errors, limits[-1]), shares).argmin()
    accepted = errors[best] <= limits[:, None]
    doubts = jnp.where(accepted, shares * errors[best], 0).sum(1) / jnp.maximum((accepted * shares).sum(1), 1e-9)
    chosen = jnp.maximum((doubts <= 0.6 * excess).sum() - 1, 0)
    # Errors can grow quickly towards an anchor that is refused, unless its own is under 4.
    clearance = jnp.where(accepted[chosen] | (errors[best] <= 4), jnp.inf, distances).min(1) / 2
    reach = jnp.where(accepted[chosen], jnp.minimum(clearance, 1e-6 * width**2 - closeness[:, -1]), 0)
    return Patch(region, anchors, reach, take(kernels, best), plane, coefficients[best]), doubts[chosen]


def _sample(likely: Float[Array, "numbers points"], wanted: Bool[Array, " points"]) -> Float[Array, "numbers 256"]:
    return likely[:, jnp.flatnonzero(wanted, size=256)[np.arange(256) % wanted.sum()]]


def _inverse_diagonal(root: Float[Array, "size size"]) -> Float[Array, " size"]:
    """Of root·rootᵀ. A block of columns at a time, the solver is spared most of the zeros in the root's inverse."""
    corners = (root[start:, start:] for start in range(0, len(root), 512))
    blocks = (solve_triangular(each, jnp.eye(len(each))[:, :512], lower=True) for each in corners)
    return jnp.concatenate([(block**2).sum(0) for block in blocks])


def _detrended(anchors: Array, values: Array, known: Bool[Array, " anchors"]) -> tuple[Array, Array]:
    """The least-squares plane through the known values, and their residuals."""
    level = values.mean(0, where=known[:, None])
    design, centred = (jnp.where(known[:, None], each, 0) for each in (_affine(anchors), values - level))
    gram = product("an,am->nm", design, design) + jnp.eye(design.shape[1])
    plane = jnp.linalg.solve(gram, product("an,ac->nc", design, centred))
    return plane.at[0].add(level), centred - product("an,nc->ac", design, plane)


def _affine(places: Float[Array, "numbers points"]) -> Float[Array, "points numbers+1"]:
    return jnp.pad(places.T, ((0, 0), (1, 0)), constant_values=1)


def squared_distances(a: Float[Array, "numbers rows"], b: Float[Array, "numbers columns"]) -> Array:
    return functools.reduce(jnp.add, ((each[:, None] - other) ** 2 for each, other in zip(a, b)))
