"""Statistics whose values are classes."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from .._checks import whole_number
from .._inputs import as_function
from ._base import Elementary


class Label(Elementary):
    """A class for each tuple of responses. Its estimate is the probability of each class.

    Args:
        fn: `fn(y_1, …, y_k)` of single responses, returning a whole number from 0 to `classes` − 1.
        order: k.
        classes: the number of classes, M.
        symmetric: as for `Custom`.
    """

    fn: Callable
    order: int = eqx.field(static=True)
    classes: int = eqx.field(static=True)
    symmetric: bool = eqx.field(static=True)

    def __init__(self, fn: Callable, order: int, classes: int, symmetric: bool = False):
        self.fn = as_function(fn, "fn")
        self.order = whole_number(order, "order")
        self.classes = whole_number(classes, "classes")
        self.symmetric = bool(symmetric)

    def bounds(self, diagonal: bool) -> tuple[float, float]:
        return 0, 1

    def h(self, *y: Array) -> Array:
        label = jnp.asarray(self.fn(*y), float)
        if label.size != 1:
            raise ValueError(f"Label's `fn` must return one class, not an array of shape {label.shape}.")
        label = label.reshape(())
        valid = (label >= 0) & (label < self.classes) & (label == jnp.floor(label))
        return jnp.where(label == jnp.arange(self.classes), 1.0, jnp.where(valid, 0.0, jnp.nan))
