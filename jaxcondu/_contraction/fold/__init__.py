"""The fold: sums of products over distinct rows, with no cancellation.

A term such as (a, b, b) stands for Σ a[i]·b[j]·b[l] over distinct i, j and l. A group of rows keeps that sum
for every part of every term, and two groups merge by splitting each part between them. The usual shortcut,
(Σa)(Σb) − Σab, cancels to nothing when one row dominates, which is common in the tails of the data.

Merges are the quickest way to the sums. Their derivative, and their program at a high order, take too long to
compile, so there the sums come from whole columns: by prefixes, pairs or peeling.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from jaxtyping import Array, Float, PyTree

from ..._compiler import differentiate_as
from .merges import MAX, SUM, by_merges
from .pairs import by_pairs
from .parts import Last, Parts, Term, is_ordered, numbered, parts_of, splits
from .peeling import by_peeling, heaviest_by_peeling
from .prefixes import before, by_prefixes

__all__ = ["Last", "Term", "before", "fold", "heaviest", "padded_length", "state_size"]

Inputs = PyTree[Float[Array, " n"]]
Column = Callable[[Inputs, Any], Float[Array, " n"]]


def fold(inputs: Inputs, terms: Sequence[Term], column: Column = operator.getitem) -> list[Float[Array, ""]]:
    """For each term, the sum over distinct rows of the product of its columns.

    `column(inputs, name)` makes a column. It must be elementwise, and 0 where all the inputs are: merges
    apply it to a slice of the rows at a time, and so store no whole column.
    """
    names, wanted = numbered(terms)

    def columns(inputs: Inputs) -> list[Array]:
        return [column(inputs, name) for name in names]

    def from_columns() -> list[Array]:
        if is_ordered(wanted):
            return by_prefixes(columns(inputs), wanted)
        return (by_pairs if max(map(len, wanted)) <= 2 else by_peeling)(columns(inputs), wanted)

    if _is_long(wanted):
        return from_columns()
    return differentiate_as(lambda: by_merges(inputs, columns, wanted, SUM), from_columns)


def heaviest(log_columns: Sequence[Float[Array, " n"]], terms: Sequence[Term]) -> list[Float[Array, ""]]:
    """For each term, the largest sum of its columns over distinct rows."""
    names, wanted = numbered(terms)
    columns = [log_columns[name] for name in names]
    return heaviest_by_peeling(columns, wanted) if _is_long(wanted) else by_merges(columns, list, wanted, MAX)


def padded_length(n: int) -> int:
    """A length that the fold can divide into groups while the arrays are still long."""
    multiple = 64 if n > 512 else 8 if n > 32 else 1
    return -(-n // multiple) * multiple


def state_size(terms: Sequence[Term]) -> int:
    """How many sums a group of rows keeps."""
    return len(parts_of(numbered(terms)[1]))


def _is_long(wanted: Parts) -> bool:
    """Whether a merge has too many products to be compiled as straight-line code."""
    return sum(len(splits(part)) - 2 for part in parts_of(wanted)) > 120
