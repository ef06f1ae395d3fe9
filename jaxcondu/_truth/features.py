"""What a surrogate interpolates, and how the mean of h follows from it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
from jaxtyping import Array, ArrayLike, Float, PyTree


class Rows(Protocol):
    """One point's features. They come in rows, so that only those that are needed have to be interpolated."""

    def __getitem__(self, rows: Any, /) -> Array: ...


class Features(NamedTuple):
    # NaN at an anchor where they cannot be had.
    values: Float[Array, "anchors rows width"]
    # A change in them that is as harmful as their error.
    errors: Float[Array, "#anchors #rows #width"]


class Expansion(NamedTuple):
    # At anchors. This function, `combine` and `costs` take the result of `suit` first.
    features: Callable[[PyTree, Sequence[Array]], Features]
    # With one slot, the features belong to the whole tuple of points.
    slots: int = 1
    # The mean of h, from each slot's `Rows`. It is NaN where they do not determine it.
    combine: Callable[..., Array] = lambda _, rows: rows[0]
    most_anchors: int = 2048
    # Chooses what is open in their definition, given anchors and the share of the likely points that each has.
    suit: Callable[[Sequence[Array], Array], PyTree] = lambda *_: None
    # The floats, as in `Method`, for one anchor and for one interpolated query, where they can be many.
    costs: Callable[[PyTree], tuple[ArrayLike, ArrayLike]] = lambda _: (0, 0)

    def groups(self, points: Sequence[Array]) -> Sequence[Sequence[Array]]:
        """The points on which each slot's features depend."""
        return [points] if self.slots == 1 else [[slot] for slot in points]

    def means(
        self, fitted: PyTree, slots: Sequence[Float[Array, "tuples rows width"]]
    ) -> Float[Array, "tuples outputs"]:
        return jax.vmap(functools.partial(self.combine, fitted))(*slots).reshape(len(slots[0]), -1)
