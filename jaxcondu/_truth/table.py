"""A function of a few numbers, interpolated from a grid wherever its differences show that to be safe."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._compiler import stored
from .._numerics import largest, product

# The differences that judge a cell reach this many knots beyond it.
_MARGIN = 3


class Table(NamedTuple):
    """Its columns are the function's values, and then a witness: cheap numbers that vary wherever they do.

    A feature of the function that falls between the knots shows in the witness, which is checked at every point.
    """

    low: Float[Array, " axes"]
    step: Float[Array, " axes"]
    # NaN where they are unknown.
    columns: Float[Array, "*knots columns"]
    # The error allowed in each column.
    allowed: Float[Array, " columns"]
    # Each cell's estimated error over what is allowed.
    doubts: Float[Array, "*knots"]

    def at(self, point: Float[Array, " axes"], witness: Float[Array, " size"]) -> tuple[Array, Float[Array, ""]]:
        """The values by cubics through the four nearest knots of each axis, and the doubt in them."""
        place = jnp.clip((point - self.low) / self.step, 1, len(self.columns) - 3)
        cell = place.astype(int)
        block = jax.lax.dynamic_slice(self.columns, [*(cell - 1), 0], (4,) * len(cell) + self.allowed.shape)
        for t in place - cell:
            ends, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
            block = ends * ((2 - t) * block[0] + (t + 1) * block[3]) + inner * ((t - 1) * block[1] - t * block[2])
        values, seen = block[: -len(witness)], block[-len(witness) :]
        holds = (abs(seen - witness) <= self.allowed[len(values) :]).all() & jnp.isfinite(values).all()
        return values, jnp.where(holds, self.doubts[*cell], jnp.nan)


def tabulate(
    evaluate: Callable[[Float[Array, "knots axes"], Bool[Array, " knots"]], tuple[Array, Array]],
    likely: Float[Array, "points axes"],
    side: int,
    tolerance: float,
) -> Table:
    """From `evaluate(knots, wanted)`, the values and the witness at the knots that lie near the likely points."""
    axes, least, most = likely.shape[1], likely.min(0), likely.max(0)
    # A heavy tail must not stretch the grid.
    reach = 6 * abs(likely - likely.mean(0)).mean(0)
    least, most = jnp.maximum(least, likely.mean(0) - reach), jnp.minimum(most, likely.mean(0) + reach)
    step = jnp.where(most > least, most - least, 1) / (side - 2 * _MARGIN - 3)
    low = least - (_MARGIN + 1) * step

    cells = jnp.clip((likely - low) / step, 0, side - 1).astype(int)
    counts = jnp.zeros((side,) * axes).at[*cells.T].add(1)
    nearby, within = counts, abs(jnp.arange(side)[:, None] - jnp.arange(side)) <= _MARGIN + 2
    for _ in range(axes):
        nearby = product("i...,ij->...j", nearby, within.astype(float))
    parts = evaluate(low + step * jnp.indices(counts.shape).reshape(axes, -1).T, nearby.ravel() > 0)

    allowed = jnp.concatenate([allowed_errors(part, counts.ravel(), tolerance) for part in parts])
    columns = jnp.hstack(parts).reshape(*counts.shape, -1)
    size = parts[0].shape[1]
    errors = sum(_roughness(columns[..., :size], axis) for axis in range(axes)) / allowed[:size]
    doubts = largest(jnp.moveaxis(errors, -1, 0))
    for axis in range(axes):  # a cell is as doubtful as the worst of its corners
        doubts = largest(stored(jnp.stack([doubts, jnp.roll(doubts, -1, axis)])))
    return Table(low, step, columns, allowed, doubts)


def allowed_errors(
    columns: Float[Array, "knots columns"], counts: Float[Array, " knots"], tolerance: float
) -> Array:
    """A share of each column's spread over the likely points, and room for rounding."""

    def mean(values: Array) -> Array:
        weights = jnp.where(jnp.isfinite(values), counts[:, None], 0)
        return (weights * jnp.nan_to_num(values)).sum(0) / weights.sum(0)

    rounding = 32 * jnp.finfo(jnp.float32).eps * mean(abs(columns)).max() + jnp.finfo(columns.dtype).tiny
    return 2 * tolerance * mean(abs(columns - mean(columns))) + rounding


def _roughness(values: Array, axis: int) -> Array:
    """The error near each knot. The fourth difference gives it for a smooth function, and the sixth at a jump."""
    padding = [(_MARGIN, _MARGIN) if each == axis else (0, 0) for each in range(values.ndim)]
    padded = jnp.pad(values, padding, constant_values=jnp.nan)

    def difference(order: int) -> Array:
        starts = range(_MARGIN - order // 2, _MARGIN + order // 2 + 1)
        shifted = (jax.lax.slice_in_dim(padded, start, start + len(values), axis=axis) for start in starts)
        terms = ((-1) ** j * math.comb(order, j) * (each - values) for j, each in enumerate(shifted))
        return abs(functools.reduce(jnp.add, terms))

    return 3 / 128 * difference(4) + difference(6) / 32
