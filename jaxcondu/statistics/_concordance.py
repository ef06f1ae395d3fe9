"""Rank correlations between the two columns of the response."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ._base import Elementary, Outcome, apply_where_defined, as_correlation


def _sign(a: Array, b: Array) -> Array:
    """sign(a − b), without a difference that could underflow."""
    return jnp.where(a > b, 1.0, jnp.where(a < b, -1.0, 0.0))


class Concordance(Elementary):
    """A product of signs in the two columns of y = (u, v)."""

    width = 2
    shift_invariant = True


class KendallTau(Concordance):
    """Kendall's tau of y = (u, v), from h = sign(u_1 − u_2)·sign(v_1 − v_2).

    Args:
        variant: "a" is the mean of h. "b" divides it by the root of P(u_1 ≠ u_2)·P(v_1 ≠ v_2), as SciPy
            does, and is undefined where a column is constant.
    """

    variant: str = eqx.field(static=True)
    order: ClassVar[int] = 2
    symmetric: ClassVar[bool] = True

    def __init__(self, variant: str = "b"):
        if variant not in ("a", "b"):
            raise ValueError(f"`variant` must be 'a' or 'b', not {variant!r}.")
        self.variant = variant

    @property
    def normalised_by_spread(self) -> bool:
        return self.variant == "b"

    def bounds(self, diagonal: bool) -> tuple[float, float]:
        return -1, 1

    def h(self, *y: Array) -> Array:
        u, v = _sign(y[0][0], y[1][0]), _sign(y[0][1], y[1][1])
        return u * v if self.variant == "a" else jnp.stack([u * v, u * u, v * v])

    def finish(self, mean: Outcome) -> Outcome:
        return mean if self.variant == "a" else apply_where_defined(as_correlation, mean)


class SpearmanRho(Concordance):
    """h = 3·sign(u_1 − u_2)·sign(v_1 − v_3) for y = (u, v): Spearman's rho, for continuous margins."""

    order: ClassVar[int] = 3
    symmetric: ClassVar[bool] = False

    def bounds(self, diagonal: bool) -> tuple[float, float]:
        return (-1, 1) if diagonal else (-3, 3)

    def h(self, *y: Array) -> Array:
        return 3 * _sign(y[0][0], y[1][0]) * _sign(y[0][1], y[2][1])
