"""The bookkeeping of a fold: the parts of its terms, and how two groups of rows share each between them."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

# The names of the columns to multiply.
Term = tuple[Hashable, ...]
# Sorted column numbers. The column that must come last, c, is written ~c, and so stands first.
Part = tuple[int, ...]
Parts = tuple[Part, ...]


@dataclasses.dataclass(frozen=True)
class Last:
    """In a term, a column whose row must come after the rows of all the others."""

    name: Hashable


def numbered(terms: Sequence[Term]) -> tuple[list[Any], Parts]:
    """The columns' names, and the terms as parts."""
    names = list(dict.fromkeys(key.name if isinstance(key, Last) else key for term in terms for key in term))

    def number(key: Hashable) -> int:
        return ~names.index(key.name) if isinstance(key, Last) else names.index(key)

    return names, tuple(_part(sorted(map(number, term))) for term in terms)


@functools.cache
def parts_of(wanted: Parts) -> Parts:
    """The sums that a group of rows must keep."""
    return tuple(sorted({side for part in wanted for split in splits(part) for side in split} - {()}))


def is_ordered(parts: Sequence[Part]) -> bool:
    return any(part[0] < 0 for part in parts)


@functools.cache
def splits(part: Part) -> dict[tuple[Part, Part], int]:
    """The ways to deal a part's columns to an earlier and a later group, and how often each arises."""
    ways: dict[tuple[Part, Part], int] = collections.Counter()
    for sides in itertools.product((0, 1), repeat=len(part)):
        early, late = ([number for number, side in zip(part, sides) if side == group] for group in (0, 1))
        if not (early and late and early[0] < 0):
            ways[_part(early), _part(late)] += 1
    return ways


def _part(numbers: Sequence[int]) -> Part:
    """A column on its own is last whether or not it has to be."""
    return (max(numbers[0], ~numbers[0]),) if len(numbers) == 1 else tuple(numbers)
