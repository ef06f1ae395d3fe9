"""Smooth functions of a few numbers, interpolated between scattered anchors wherever that proves accurate.

Leaving an anchor out, which has a closed form (Rippa, 1999), shows the error that a fresh point would meet there.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float, Int, PyTree

from .._compiler import shortened, stored
from .._contraction.batching import take
from .._numerics import product
from .integrals import Method

# The kernels to try: a width, over a typical point's distance from the centre, and whether it is the separable one.
_KERNELS = [(0.5, False), (1, False), (2, False), (0.5, True), (1, True)]
# On a line, the anchors are close enough together to follow a cusp.
_KERNELS_ON_A_LINE = [(2.0**power, False) for power in range(-5, 2)]
# An anchor vouches for the points that are as near as this many other anchors, if their errors are all small.
_NEIGHBOURS = 8
# The errors to put up with in rare places, over the one that is allowed on average.
_EXCESSES = (1, 2, 4, 8, 16, 32)


class Features(NamedTuple):
    # NaN at an anchor where they cannot be had.
    values: Float[Array, "anchors columns"]
    # A change in them that is as harmful as their error.
    errors: Float[Array, "#anchors #columns"]
    # Whatever in their definition was chosen to suit the anchors.
    fitted: PyTree = None


class Expansion(NamedTuple):
    # At anchors, given the share of the likely points that each stands for.
    features: Callable[[Sequence[Array], Array], Features]
    # For each slot, the features that it needs. With a single entry, they belong to the whole tuple of points.
    columns: Sequence[slice] = (slice(None),)
    # The mean of h, from what was fitted and each slot's values.
    combine: Callable[..., Array] = lambda _, value: value
    most_anchors: int = 2048
    # From what was fitted, a way to integrate at the queries that are not interpolated.
    method: Callable[[PyTree], Method | None] = lambda _: None

    def means(
        self, fitted: PyTree, slots: Sequence[Float[Array, "tuples features"]]
    ) -> Float[Array, "tuples outputs"]:
        needed = (slot[:, own] for slot, own in zip(slots, self.columns))
        return jax.vmap(functools.partial(self.combine, fitted))(*needed).reshape(len(slots[0]), -1)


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


class Surrogate(NamedTuple):
    frame: Frame
    anchors: Float[Array, "numbers anchors"]
    # Each anchor vouches for the points whose squared distance from it is below this.
    reach: Float[Array, " anchors"]
    kernel: Kernel
    # The kernels interpolate what a plane leaves over.
    plane: Float[Array, "numbers+1 columns"]
    coefficients: Float[Array, "anchors columns"]
    fitted: PyTree
    # The mean error at the points vouched for, over what is allowed.
    doubt: Float[Array, ""]
    # The most that it may be at the other points, which is the more the rarer they are.
    excess: Float[Array, ""]

    def at(self, points: Float[Array, "points numbers"], columns: slice) -> tuple[Array, Bool[Array, " points"]]:
        """These columns' values, and whether an anchor vouches for them."""
        places = self.frame.place(points)
        kernels = self.kernel.between(places, self.anchors)
        values = product("pa,ac->pc", kernels, self.coefficients[:, columns])

        def margins(some: tuple[Array, Array]) -> Float[Array, "points some"]:
            anchors, reach = some
            return reach - squared_distances(places, anchors)

        vouched = stored(shortened(jnp.maximum, margins, (self.anchors, self.reach), axis=-1)).max(1) > 0
        return product("pn,nc->pc", _affine(places), self.plane[:, columns]) + values, vouched


def choose_anchors(likely: Float[Array, "numbers points"], count: int) -> tuple[Int[Array, " count"], Array]:
    """A sample that favours the tails, and the share of the likely points that each of its members stands for."""
    numbers, points = likely.shape
    density = jnp.nan_to_num(jnp.exp(-squared_distances(likely, likely[:, :256]) * (8 / numbers))).mean(1)
    rarity = jnp.where(jnp.isfinite(likely).all(0), (density + 1e-4) ** -0.7, 0)
    # Multiples of the golden ratio, in place of random draws, leave no gaps along the first axis.
    order, draws = jnp.argsort(likely[0]), np.arange(1, points + 1) * (5**0.5 - 1) / 2 % 1
    priorities, places = jax.lax.top_k(rarity[order] / draws, count)
    shares = jnp.maximum(priorities[-1] / rarity[order[places]], 1)
    return order[places], shares / shares.sum()


def fit(
    frame: Frame,
    anchors: Float[Array, "numbers anchors"],
    shares: Float[Array, " anchors"],
    features: Features,
    judge: Callable[[Float[Array, "anchors columns"]], Float[Array, " anchors"]],
) -> Surrogate:
    """`judge` turns predictions of the values into errors over what is allowed."""
    values, _, fitted = features
    known = jnp.isfinite(values).all(1)
    plane, rest = _detrended(anchors, values, known)
    closeness, neighbours = jax.lax.top_k(-squared_distances(anchors, anchors), _NEIGHBOURS + 1)

    def attempt(kernel: Kernel) -> tuple[Array, Array]:
        # The ridge outweighs the rounding of the kernel in float32.
        identity, ridge = jnp.eye(len(values)), 1e-6 * len(values) ** 0.5
        gram = jnp.where(known & known[:, None], kernel.between(anchors, anchors), identity) + ridge * identity
        root = jnp.linalg.cholesky(gram, symmetrize_input=False)
        coefficients = cho_solve((root, True), rest)
        precisions = _inverse_diagonal(root)
        # The first term is rounding, which a fresh point meets too.
        misses = product("ab,bc->ac", gram, coefficients) - rest - coefficients / precisions[:, None]
        errors = judge(values + misses + features.errors)[neighbours].mean(1)
        return coefficients, jnp.nan_to_num(errors, nan=jnp.inf)

    typical, excesses = jnp.sqrt(product("na,a->", anchors**2, shares) + 1e-3), jnp.array(_EXCESSES)
    widths, separable = map(jnp.array, zip(*(_KERNELS if len(anchors) > 1 else _KERNELS_ON_A_LINE)))
    coefficients, errors = jax.lax.map(attempt, kernels := Kernel(typical * widths, separable))
    best = product("wa,a->w", jnp.minimum(errors, excesses[-1]), shares).argmin()
    accepted = errors[best] <= excesses[:, None]
    doubts = jnp.where(accepted, shares * errors[best], 0).sum(1) / (accepted * shares).sum(1)
    chosen = jnp.maximum((doubts <= 0.7).sum() - 1, 0)
    reach = jnp.where(accepted[chosen], 1e-6 * typical**2 - closeness[:, -1], 0)
    excess = jnp.maximum(0.25 / shares.sum(where=~accepted[chosen]), 1)
    return Surrogate(
        frame, anchors, reach, take(kernels, best), plane, coefficients[best], fitted, doubts[chosen], excess
    )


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
