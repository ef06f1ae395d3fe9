"""Where to estimate: points, tuples of points, and grids."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ._checks import Checked, Requirements
from ._inputs import Numbers, as_numbers, shifted


class Slots(eqx.Module):
    """One array of points for each slot, as made by `tuples` and `grid`."""

    points: tuple[Numbers, ...]
    crossed: bool = eqx.field(static=True)


def tuples(*points: Any) -> Slots:
    """Query m at (a_1[q], …, a_k[q]) for each q, reading k arrays of points in parallel.

    A single point in place of an array is used for every q.
    """
    return Slots(tuple(as_numbers(slot, "at") for slot in points), crossed=False)


def grid(*points: Any) -> Slots:
    """Query m at every combination of k arrays of points. The result has an axis for each array."""
    return Slots(tuple(as_numbers(slot, "at") for slot in points), crossed=True)


class Queries(Checked):
    """Points in the form that the contraction takes. On the diagonal, one array serves every slot."""

    points: tuple[Float[Numbers, "_ d"], ...]
    shape: tuple[int, ...] = eqx.field(static=True)
    crossed: bool = eqx.field(static=True)
    # For cross-validation, the first and the last row of each stretch that a query must not see.
    omitted: Int[Array, "queries stretches 2"] | None = None

    def requirements(self) -> Requirements:
        message = "`at` holds NaN, infinity or a number too large for the float type. Remove those points."
        return {message: sum((~(abs(slot) < np.inf)).sum() for slot in self.points) == 0}

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def as_tuples(self) -> tuple[Float[Array, "queries d"], ...]:
        points = [jnp.asarray(slot) for slot in self.points]
        if self.crossed:
            cells = jnp.meshgrid(*(jnp.arange(len(slot)) for slot in points), indexing="ij")
            return tuple(slot[cell.ravel()] for slot, cell in zip(points, cells))
        return tuple(jnp.broadcast_to(slot, (self.count, slot.shape[1])) for slot in points)


def as_queries(at: Any, order: int, d: int, origin: np.ndarray | None = None) -> Queries:
    if isinstance(at, tuple):
        raise ValueError(
            "`at` is a Python tuple, which is ambiguous. Pass an array for points that fill every slot, "
            "`jaxcondu.tuples(a, b)` for a point in each slot, or `jaxcondu.grid(a, b)` for all combinations."
        )
    if not isinstance(at, Slots):
        at = tuples(at)
    elif len(at.points) != order:
        raise ValueError(
            f"`at` has {len(at.points)} slots, but the statistic has order {order}. Give one array a slot."
        )
    shapes = [_count_shape(slot.shape, d) for slot in at.points]
    if not at.crossed and len(set(shapes) - {()}) > 1:
        raise ValueError(
            f"The slots of `at` have shapes {[slot.shape for slot in at.points]}. Give `tuples` arrays of "
            "one length, or use `grid` for every combination."
        )
    points = tuple(shifted(slot.reshape(-1, d), origin) for slot in at.points)
    return Queries(points, sum(shapes, ()) if at.crossed else max(shapes), at.crossed)


def _count_shape(shape: tuple[int, ...], d: int) -> tuple[int, ...]:
    """() for a single point, and (Q,) for Q of them."""
    if d == 1 and len(shape) < 2:
        return shape
    if len(shape) in (1, 2) and shape[-1] == d:
        return shape[:-1]
    expected = "(), (Q,) or (Q, 1)" if d == 1 else f"({d},) or (Q, {d})"
    raise ValueError(f"`at` has shape {shape}, but with d = {d} covariates it must have shape {expected}.")
