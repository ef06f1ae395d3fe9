"""The fold: sums of products over distinct rows, with no subtraction.

A term such as (a, b, b) stands for Σ a[i]·b[j]·b[l] over distinct i, j and l. A group of rows keeps that sum
for every part of every term, and two groups merge by splitting each part between them. The usual shortcut,
(Σa)(Σb) − Σab, cancels to nothing when one row dominates, which is common in the tails of the data.
"""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Term = tuple[Any, ...]
Columns = Mapping[Any, Float[Array, " n"]] | Sequence[Float[Array, " n"]]

# Up to this many products in a merge, it is compiled as straight-line code.
_MOST_UNROLLED = 40


def fold(columns: Columns, terms: Sequence[Term]) -> list[Float[Array, ""]]:
    """For each term, the sum over distinct rows of the product of its columns."""
    parts = _parts(terms)
    unrolled = sum(len(_splits(part)) - 2 for part in parts) <= _MOST_UNROLLED
    sums = _fold_unrolled(columns, parts) if unrolled else _fold_stacked(columns, parts, _SUM)
    return [sums[tuple(sorted(term))] for term in terms]


def heaviest(log_columns: Columns, terms: Sequence[Term]) -> list[Float[Array, ""]]:
    """For each term, the largest sum of its columns over distinct rows."""
    sums = _fold_stacked(log_columns, _parts(terms), _MAX)
    return [sums[tuple(sorted(term))] for term in terms]


def padded_length(n: int) -> int:
    """A length that the fold can group by fours while the arrays are still long."""
    multiple = 64 if n > 512 else 16 if n > 32 else 1
    return -(-n // multiple) * multiple


def state_size(terms: Sequence[Term]) -> int:
    return len(_parts(terms))


@functools.cache
def _splits(part: Term) -> dict[tuple[Term, Term], int]:
    """The ways to deal a part's columns to two groups, and how often each arises."""
    return collections.Counter(
        (tuple(itertools.compress(part, left)), tuple(itertools.compress(part, map(operator.not_, left))))
        for left in itertools.product((False, True), repeat=len(part))
    )


def _parts(terms: Sequence[Term]) -> list[Term]:
    return sorted({left for term in terms for left, _ in _splits(tuple(sorted(term))) if left})


def _fold_unrolled(columns: Columns, parts: list[Term]) -> dict[Term, Array]:
    """Merge with a many-operand `reduce`, which computes every part in one pass over the rows."""

    def merge(first: Sequence[Array], second: Sequence[Array]) -> tuple[Array, ...]:
        a, b = dict(zip(parts, first)), dict(zip(parts, second))
        crossed = (
            [ways * a[left] * b[right] for (left, right), ways in _splits(part).items() if left and right]
            for part in parts
        )
        return tuple(sum(products, a[part] + b[part]) for part, products in zip(parts, crossed))

    nothing = jnp.zeros_like(columns[parts[0][0]])
    state = [columns[part[0]] if len(part) == 1 else nothing for part in parts]
    zeros = (np.zeros((), nothing.dtype),) * len(parts)
    for level in itertools.count():
        length = len(state[0])
        # XLA:CPU vectorises a merge of four rows but not a longer one. After three such levels little is
        # left, and longer merges save compile time; they stop at 128 to keep rounding errors small.
        radix = 4 if level < 3 and length % 4 == 0 else min(length, 128)
        groups = [jnp.pad(sums, (0, -length % radix)).reshape(radix, -1) for sums in state]
        state = jax.lax.reduce(tuple(groups), zeros, merge, (0,))
        if length <= radix:
            break
    return {part: sums[0] for part, sums in zip(parts, state)}


class _Semiring(NamedTuple):
    add: Callable[[Array, Array], Array]
    multiply: Callable[[Array, Array], Array]
    repeat: Callable[[Array, np.ndarray], Array]
    zero: float
    one: float


_SUM = _Semiring(jnp.add, jnp.multiply, jnp.multiply, 0.0, 1.0)
_MAX = _Semiring(jnp.maximum, jnp.add, lambda value, ways: value, -np.inf, 0.0)


def _fold_stacked(columns: Columns, parts: list[Term], ring: _Semiring) -> dict[Term, Array]:
    """Merge by index tables, so that the program stays small however many parts there are.

    Rows are dealt into √n lanes and join their lane one at a time; then the lanes join each other.
    """
    names = [*parts, (), None]  # the empty part is always one, and None always zero
    singles = [name for name in names if name is None or len(name) < 2]

    def merger(known: Sequence[Term | None]) -> Callable[[Array, Array], tuple[Array, None]]:
        """A scan step that takes in a group whose sums are zero but for the `known` parts."""
        first, second = ({name: index for index, name in enumerate(side)} for side in (names, known))
        rows = [
            [(first[a], second[b], ways) for (a, b), ways in _splits(name).items() if b in second]
            for name in [*parts, ()]
        ]
        filler = (first[None], second[None], 1)
        table = np.array(list(itertools.zip_longest(*rows, [], fillvalue=filler)))

        def merge(a: Array, b: Array) -> tuple[Array, None]:
            products = (ring.repeat(ring.multiply(a[i], b[j]), ways[:, None]) for i, j, ways in table.mT)
            return functools.reduce(ring.add, products), None

        return merge

    data = jnp.stack([columns[part[0]] for part in parts if len(part) == 1])
    lanes = math.isqrt(data.shape[1])
    data = jnp.pad(data, ((0, 0), (0, -data.shape[1] % lanes)), constant_values=ring.zero)
    data = jnp.pad(data, ((0, 2), (0, 0)), constant_values=ring.zero).at[-2].set(ring.one)
    empty = jnp.full((len(names), lanes), ring.zero, data.dtype).at[-2].set(ring.one)
    state, _ = jax.lax.scan(merger(singles), empty, data.reshape(len(singles), -1, lanes).swapaxes(0, 1))
    total, _ = jax.lax.scan(merger(names), empty[:, :1], state.T[..., None])
    return {name: total[index, 0] for index, name in enumerate([*parts, ()])}
