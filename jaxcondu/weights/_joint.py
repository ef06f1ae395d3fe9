"""Weights that are not a product over slots."""

from collections.abc import Callable

from .._inputs import as_function
from ._base import Weights


class Joint(Weights):
    """Any weight V(x, X_β) ≥ 0 on whole tuples. Harel and Puri (1.4).

    It is evaluated n^k times for each query, and a value that underflows in `fn` is 0.

    Args:
        fn: `fn(points, rows)`, a scalar. Both arguments have shape (k,), or (k, d) if `x` has two axes.
    """

    fn: Callable

    def __init__(self, fn: Callable):
        self.fn = as_function(fn, "fn")
