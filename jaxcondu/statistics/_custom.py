"""Statistics made from a user's functions."""

import collections
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from .._checks import whole_number
from .._inputs import as_function
from ._base import Elementary, SumOfProducts, Terms


class Custom(Elementary):
    """Any h, at a cost of n^k a query.

    Args:
        fn: `fn(y_1, …, y_k)` of single responses, returning a scalar or an array.
        order: k.
        symmetric: a promise that `fn` ignores the order of its arguments, which saves work on the diagonal.
    """

    fn: Callable
    order: int = eqx.field(static=True)
    symmetric: bool = eqx.field(static=True)

    def __init__(self, fn: Callable, order: int, symmetric: bool = False):
        self.fn = as_function(fn, "fn")
        self.order = whole_number(order, "order")
        self.symmetric = bool(symmetric)

    def h(self, *y: Array) -> Array:
        return jnp.asarray(self.fn(*y), float)


class Separable(SumOfProducts):
    """h = Σ_t f_t1(y_1) ⋯ f_tk(y_k), at a cost of n a query.

    Rounding errors are relative to the terms, so centre y first if they would cancel.

    Args:
        terms: for each t, the k functions (f_t1, …, f_tk) of a single response. Arrays that they return
            are multiplied elementwise. A function that appears several times is summed only once.
    """

    functions: tuple[Callable, ...]
    products: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(self, terms: Sequence[Sequence[Callable]]):
        sizes = {len(term) if isinstance(term, Sequence) else 0 for term in terms}
        if len(sizes) != 1 or 0 in sizes:
            raise ValueError(
                "`terms` must be a list of tuples of functions, all of one length k, such as [(f, g), (g, f)]."
            )
        distinct = {id(function): function for term in terms for function in term}
        self.functions = tuple(as_function(function, "terms") for function in distinct.values())
        self.products = tuple(tuple(list(distinct).index(id(function)) for function in term) for term in terms)

    @property
    def order(self) -> int:
        return len(self.products[0])

    @property
    def symmetric(self) -> bool:
        return False

    def factors(self, y: Array) -> Sequence[Array]:
        return [jnp.asarray(function(y), float) for function in self.functions]

    def terms(self) -> Terms:
        return dict(collections.Counter(self.products))

    def h(self, *y: Array) -> Array:
        slots = [self.factors(response) for response in y]
        return jnp.asarray(sum(math.prod(slot[f] for slot, f in zip(slots, term)) for term in self.products))
