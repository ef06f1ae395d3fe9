"""What is asked of a way to integrate h, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._checks import Requirements
from .._contraction.engines.base import ratio
from ..statistics._base import Outcome

TOLERANCE = 1e-4
# A simulation's tolerance is above this for samples of up to about a thousand rows.
LOOSE = 1.5e-3


class Accuracy(NamedTuple):
    # The user's own number of nodes, with which only a gross error is doubted.
    nodes: int | None
    tolerance: float = TOLERANCE
    # Whether only the mean error over many points matters, as in a simulation.
    on_average: bool = False
    # Whether the values will be interpolated, so that a small rule's errors would pass for roughness.
    for_anchors: bool = False


class Integral(NamedTuple):
    mean: Outcome
    # The error over what is allowed. Above 1, the next method is tried.
    doubt: Float[Array, ""]
    requirements: Requirements

    @classmethod
    def of(cls, value: Array | None, doubt: ArrayLike = 0) -> "Integral":
        assert value is not None
        return cls(ratio(value, jnp.ones(())), jnp.asarray(doubt, float), {})


class Method(NamedTuple):
    integrate: Callable[[Sequence[Any]], Integral]
    # Floats computed for one query, and how many of them are held at once if not all.
    floats: int
    held: int | None = None
    # Whether its queries share a table of h, which is built once for each tile of them.
    shares_work: bool = False

    @property
    def tile(self) -> int:
        """How many queries a CPU should take at once."""
        return min(256, max(2 ** (23 if self.shares_work else 20) // (self.held or self.floats), 2))


def once_each[Slot](function: Callable[[Slot], Any], slots: Sequence[Slot]) -> list[Any]:
    """`map`, for slots of which several may hold the same law."""
    results = {key: function(slot) for key, slot in {id(slot): slot for slot in slots}.items()}
    return [results[id(slot)] for slot in slots]
