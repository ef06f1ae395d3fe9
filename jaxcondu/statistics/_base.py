"""What the contraction asks of a statistic."""

import abc
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._checks import Requirements

Responses = Float[Array, "n ..."]

# One query's value, and where it is defined.
Outcome = tuple[Float[Array, "..."], Bool[Array, "..."]]

# From the factor used in each slot to the term's coefficient, which is a tuple for a vector-valued h.
Terms = dict[tuple[int, ...], Any]

# The same, led by the slot that holds the highest response.
RankedTerms = dict[tuple[int, tuple[int, ...]], float]

# In a term, the index of the constant factor 1.
ONE = -1


class Statistic(eqx.Module):
    """A quantity computed from weighted means of functions of k responses."""

    order: eqx.AbstractVar[int]
    # Whether m takes one value wherever all the points are equal, which leaves nothing to tune there.
    constant_on_diagonal: ClassVar[bool] = False

    def bounds(self, diagonal: bool) -> tuple[float, float]:
        """The range of m, where all the points are equal or anywhere."""
        return -math.inf, math.inf

    @abc.abstractmethod
    def parts(self) -> tuple["Elementary", ...]:
        """The statistics whose h must be averaged."""

    @abc.abstractmethod
    def assemble(self, means: Iterator[Outcome]) -> Outcome:
        """One query's result, from the next mean of each part."""


class Elementary(Statistic):
    """A statistic with a single h. A subclass needs `order` and `h`; the rest declares structure."""

    symmetric: eqx.AbstractVar[bool]
    # The number of columns that y must have, if it is fixed.
    width: ClassVar[int | None] = None
    # Whether a constant can be added to y without changing h; a tuple says so for each column.
    shift_invariant: ClassVar[bool | tuple[bool, ...]] = False

    @abc.abstractmethod
    def h(self, *y: Array) -> Array:
        """The value at k single responses."""

    def shape_of_h(self, row_shape: tuple[int, ...]) -> tuple[int, ...]:
        row = jax.ShapeDtypeStruct(row_shape, jax.dtypes.canonicalize_dtype(float))
        return jax.eval_shape(lambda row: self.h(*[row] * self.order), row).shape

    @property
    def normalised_by_spread(self) -> bool:
        """Whether `finish` divides by means of order 2 that get nothing from pairs tied in a column."""
        return False

    def prepare(self, y: Responses) -> Responses:
        """The responses as `h` takes them."""
        if self.width is None:
            return y
        if y.shape[1:] != (self.width,) and (self.width, y.ndim) != (1, 1):
            expected = "(n,)" if self.width == 1 else f"(n, {self.width})"
            raise ValueError(f"{type(self).__name__} needs responses `y` of shape {expected}, not {y.shape}.")
        return y.reshape(-1) if self.width == 1 else y

    def response_requirements(self, y: Responses) -> Requirements:
        return {}

    def eligible(self, y: Responses) -> tuple[Bool[Array, " n"], ...] | None:
        """The rows that may fill each slot, if not all of them may."""
        return None

    def finish(self, mean: Outcome) -> Outcome:
        """The result, from the weighted mean of h."""
        return mean

    def parts(self) -> tuple["Elementary", ...]:
        return (self,)

    def assemble(self, means: Iterator[Outcome]) -> Outcome:
        return self.finish(next(means))


class SumOfProducts(Elementary):
    """h = Σ_t c_t Π_j f_tj(y_j), which costs n a query."""

    @abc.abstractmethod
    def factors(self, y: Array) -> Sequence[Array]:
        """The distinct f at one response. If h is shift-invariant, its columns may come as a tuple."""

    @abc.abstractmethod
    def terms(self) -> Terms:
        """The terms, as indices into `factors` or `ONE`."""


class Ranked(Elementary):
    """An h that is a sum of products once it is known which slot's response is the highest.

    It costs n a query, after one sort. Responses with several columns are ranked by the first.
    """

    # If h is of order 2 and jumps at a tie, where it must take the middle value.
    jumps_at_ties: ClassVar[bool] = False

    def factors(self, y: Array) -> Sequence[Array]:
        return [y]

    @abc.abstractmethod
    def terms(self) -> RankedTerms:
        """The terms that apply when each slot is the highest."""


def apply_where_defined(function: Callable[..., Array], *outcomes: Outcome) -> Outcome:
    """`function` of the values. It is defined where they all are, unless it makes them infinite or NaN."""
    values = [value for value, _ in outcomes]
    result = jnp.asarray(function(*jax.lax.stop_gradient(values)))
    # A NaN that was already there is a fault to be seen, not a gap to be filled.
    faulty = ~jnp.array([jnp.isfinite(value).all() for value in values]).all()
    defined = jnp.array([defined.all() for _, defined in outcomes]).all() & (jnp.isfinite(result) | faulty)
    values = [jnp.where(defined.any(), value, jax.lax.stop_gradient(value)) for value in values]
    return jnp.asarray(function(*values), float), defined


def as_correlation(means: Float[Array, "3"]) -> Float[Array, ""]:
    """The first mean over the roots of the other two. Their product could underflow."""
    ratio = means[0] / jnp.sqrt(means[1]) / jnp.sqrt(means[2])
    return jnp.where(jnp.isfinite(ratio), jnp.clip(ratio, -1, 1), jnp.nan)
