"""The choice of an engine and of its tiles, from declared structure and sizes."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._budget import Budget
from ..statistics import Elementary, SumOfProducts
from ..statistics._base import Outcome
from .block import Block, slot_indices
from .fold import state_size
from .masked import masked
from .separable import fold_terms, separable
from .tiles import tile_sizes


class Plan(NamedTuple):
    engine: str
    # The most queries to take at once.
    queries: int
    # Each slot's tile size, in the engines that visit every tuple.
    sizes: tuple[int, ...] = ()


def plan(
    statistic: Elementary,
    y: Float[Array, "n ..."],
    shared: bool,
    queries: int,
    weighing: int,
    budget: Budget,
    joint: bool = False,
) -> Plan:
    """How to average `statistic` over n rows a slot, where weighing a row takes `weighing` floats."""
    n, k, width = len(y), statistic.order, math.prod(y.shape[1:])
    outputs = jax.eval_shape(lambda row: statistic.h(*[row] * k), y[0]).size
    vectors = 1 if shared else k
    # Room for the balancing branch and for the reverse pass.
    per_query = n * vectors * (weighing + 10)
    if isinstance(statistic, SumOfProducts) and not joint and (k > 1 or outputs == 1):
        parts = state_size(fold_terms(statistic, slot_indices(vectors, k))) * outputs
        return Plan("separable", budget.capacity(per_query + 4 * n * parts, max(16, 2**19 // n)))

    _refuse_if_endless(statistic, n, queries if joint else 1, budget)
    budget = budget.split(2)
    if joint:
        most = budget.capacity(per_query, 16)
        tuples = budget.capacity(8 * (min(most, queries) * k * weighing + width + outputs), 2**15)
        rows = min(n, 1024, tuples)
        return Plan("joint", most, tile_sizes([n] * k, tuples // rows, rows, False))

    increasing = statistic.symmetric and shared and k > 1
    most = budget.capacity(per_query, 1024 if k > 1 else max(16, 2**19 // n))
    tuples = budget.capacity(8 * (width + outputs), TUPLES // outputs)
    rows = min(n, ROWS if k > 1 else 4096, max(math.isqrt(tuples), 1) if k > 1 else tuples)
    if increasing:
        rows = min(rows, max(MINROWS, n // DIV))
    prefixes = min(tuples // rows, budget.capacity(8 * min(most, queries) * outputs))
    if increasing and k == 2:
        prefixes = min(prefixes, rows)
    return Plan("masked", most, tile_sizes([n] * k, prefixes, rows, increasing))

TUPLES, ROWS, MINROWS, DIV = 2**19, 1024, 128, 8

def average(statistic: Elementary, block: Block, plan: Plan) -> tuple[Array, Array]:
    """The numerator and the denominator of one query."""
    if plan.engine == "separable":
        assert isinstance(statistic, SumOfProducts)
        return separable(statistic, block)
    return masked(statistic, block, plan.sizes)


def ratio(numerator: Array, denominator: Array) -> Outcome:
    """The quotient, and whether any tuple had weight. A NaN weight counts, so that it is not hidden."""
    defined = denominator != 0
    value = jnp.where(defined, numerator, 0) / jnp.where(defined, denominator, 1)
    return value, jnp.broadcast_to(defined, value.shape)


def _refuse_if_endless(statistic: Elementary, n: int, repeats: int, budget: Budget) -> None:
    tuples = n**statistic.order * repeats
    if tuples > budget.tuples:
        size = f"{n:,}^{statistic.order}" + (f" × {repeats:,} queries" if repeats > 1 else "")
        raise ValueError(
            f"{type(statistic).__name__} would visit {size}, about 10^{math.log10(tuples):.1f} tuples, and the "
            f"limit is {budget.tuples:.0e}. A `Separable` statistic with product weights costs only n a query. "
            "Otherwise use fewer rows, or raise the limit with `budget=jaxcondu.Budget(tuples=...)`."
        )
