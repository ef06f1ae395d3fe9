"""One query's weights on the rows, ready for an engine."""

from collections.abc import Callable

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from .._compiler import differentiate_as, replaced_unless
from .._numerics import log, power_of_two
from ..statistics import Elementary
from ..weights import ProductWeights
from .balance import assess, balance, has_spread, lower_ties
from .engines.base import Vectors, Weighed
from .sample import Rows

Points = tuple[Float[Array, " d"], ...]


def row_factors(part: Elementary, y: Array, rows: Rows, relative: bool = True) -> Vectors:
    """What multiplies a row's weight at every query: one vector, or one for each slot."""
    factor = rows.present.astype(y.dtype)
    if rows.sample_weight is not None:
        factor *= rows.sample_weight
        if relative:
            factor *= power_of_two(-jnp.log2(factor.max()))
    return tuple(jnp.where(allowed, factor, 0) for allowed in part.eligible(y) or (rows.present,))


def weigh_plainly(weights: ProductWeights, rows: Rows, points: Points) -> list[Float[Array, " n"]]:
    def one(point: Array) -> Array:
        return weights.weigh_present(point, rows.x, rows.present)

    # Choosing neighbours is a long program, to be compiled once. Other weights fuse best one slot at a time.
    return list(jax.vmap(one)(jnp.stack(points))) if weights.neighbours else list(map(one, points))


def weigh(
    weights: ProductWeights, rows: Rows, points: Points, part: Elementary, y: Array, slot: int | None = None
) -> Weighed:
    """Plain weights, balanced if they need it, and scaled so that the tuples' weights sum to about 1.

    Given `slot`, the one point is weighed for that slot alone, with no regard to the others.
    """
    order, slots = (part.order, slice(None)) if slot is None else (1, slice(slot, slot + 1))

    def factors(relative: bool) -> Vectors:
        vectors = row_factors(part, y, rows, relative)
        return vectors[slots] or vectors

    quick = weigh_plainly(weights, rows, points)
    if rows.sample_weight is not None or part.eligible(y) is not None:
        vectors = factors(relative=True)
        count = max(len(quick), len(vectors))
        quick = [_scaled(quick[index % len(quick)], vectors[index % len(vectors)]) for index in range(count)]
    scales, safe = assess(quick, order)
    countless = len(y) ** order > 2**64  # so many tuples that their number alone could overflow
    ties_matter = part.normalised_by_spread and slot is None

    def careful() -> tuple[list[Array], Array]:
        coarse = weights.log_weigh(jnp.stack(points), rows.x, rows.present, order)
        fine = log(jnp.stack(factors(relative=False)))
        coarse, fine = jnp.broadcast_arrays(jnp.where(fine > -jnp.inf, coarse, -jnp.inf), fine)
        if ties_matter:
            coarse = lower_ties(coarse, fine, y)
        return list(balance(coarse, fine, order)), jnp.full_like(scales, len(y) ** -0.5 if countless else 1)

    if weights.wide_ranging or rows.sample_weight is not None or countless:
        quick, scales = _keep_if(safe & has_spread(quick, y) if ties_matter else safe, (quick, scales), careful)
    return Weighed(tuple(quick), scales)


def _scaled(weight: Array, factor: Array) -> Array:
    """The product. A weight that overflowed stays infinite, to be noticed, but is kept out of gradients."""
    overflowed = weight == jnp.inf
    return jnp.where(overflowed & (factor != 0), jnp.inf, jnp.where(overflowed, 0, weight) * factor)


def _keep_if(safe: Bool[Array, ""], quick: PyTree, careful: Callable[[], PyTree]) -> PyTree:
    """`quick` if every query of the batch is safe, and otherwise `careful()`."""
    safe, careful = eqxi.unvmap_all(safe), eqx.filter_closure_convert(careful)
    return differentiate_as(
        lambda: replaced_unless(safe, quick, lambda: careful()),
        # Without the checkpoint, the quick side would have to fill in all the careful side's residuals.
        lambda: jax.lax.cond(safe, lambda: quick, jax.checkpoint(lambda: careful())),
    )
