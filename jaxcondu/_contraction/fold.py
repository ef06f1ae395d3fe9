"""The fold: sums of products over distinct rows, with no subtraction.

A term such as (a, b, b) stands for Σ a[i]·b[j]·b[l] over distinct i, j and l. A group of rows keeps that sum
for every part of every term, and two groups merge by splitting each part between them. The usual shortcut,
(Σa)(Σb) − Σab, cancels to nothing when one row dominates, which is common in the tails of the data.
"""

import collections
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._compiler import differentiate_as, together
from .._numerics import product

# The names of the columns to multiply.
Term = tuple[Hashable, ...]
Inputs = PyTree[Float[Array, " n"]]
Column = Callable[[Inputs, Any], Float[Array, " n"]]

# Sorted column numbers. The column that must come last, c, is written ~c, and so stands first.
_Part = tuple[int, ...]
_Sums = dict[_Part, Array]

# Up to this many products in a merge, it is compiled as straight-line code. Its derivative takes many times
# as long to compile, and so has a lower limit.
_MOST_UNROLLED, _MOST_DIFFERENTIATED = 120, 20
# Such code merges this many groups at a time.
_RADIX = 8
# Up to this many parts, a single row joins a group in such code. A table's derivative is far slower.
_MOST_SPELLED_OUT = 48


class _Semiring(NamedTuple):
    add: Callable[[Array, Array], Array]
    multiply: Callable[[Array, Array], Array]
    repeat: Callable[[Array, Any], Array]
    zero: float
    one: float


_SUM = _Semiring(jnp.add, jnp.multiply, jnp.multiply, 0.0, 1.0)
_MAX = _Semiring(jnp.maximum, jnp.add, lambda value, ways: value, -np.inf, 0.0)


@dataclasses.dataclass(frozen=True)
class Last:
    """In a term, a column whose row must come after the rows of all the others."""

    name: Hashable


def fold(inputs: Inputs, terms: Sequence[Term], column: Column = operator.getitem) -> list[Float[Array, ""]]:
    """For each term, the sum over distinct rows of the product of its columns.

    `column(inputs, name)` makes a column. It must be elementwise, and 0 where all the inputs are: it is
    applied to a slice of the rows at a time, so that whole columns are never stored.
    """
    names, wanted, parts = _index(terms)

    def columns(inputs: Inputs) -> list[Array]:
        return [column(inputs, name) for name in names]

    products = sum(len(_splits(part)) - 2 for part in parts)

    def run(most: int = _MOST_UNROLLED) -> list[Array]:
        sums = (
            _fold_unrolled(inputs, columns, parts)
            if products <= most
            else _fold_stacked(columns(inputs), parts, _SUM)
        )
        return [sums[part] for part in wanted]

    if max(map(len, wanted)) <= 2:
        # Stacked, the sums share any batch axis, as those of `run` do.
        return differentiate_as(run, lambda: list(jnp.stack(_fold_pairs(columns(inputs), tuple(wanted)))))
    if _MOST_DIFFERENTIATED < products <= _MOST_UNROLLED:
        return differentiate_as(run, lambda: run(_MOST_DIFFERENTIATED))
    return run()


def heaviest(log_columns: Sequence[Float[Array, " n"]], terms: Sequence[Term]) -> list[Float[Array, ""]]:
    """For each term, the largest sum of its columns over distinct rows."""
    names, wanted, parts = _index(terms)
    sums = _fold_stacked(tuple(log_columns[name] for name in names), parts, _MAX)
    return [sums[part] for part in wanted]


def padded_length(n: int) -> int:
    """A length that the fold can divide into groups while the arrays are still long."""
    multiple = 64 if n > 512 else 8 if n > 32 else 1
    return -(-n // multiple) * multiple


def state_size(terms: Sequence[Term]) -> int:
    """How many sums a group of rows keeps."""
    return len(_index(terms)[2])


def _index(terms: Sequence[Term]) -> tuple[list[Any], list[_Part], tuple[_Part, ...]]:
    """The columns' names, the terms as parts, and every part of them."""
    names = list(dict.fromkeys(key.name if isinstance(key, Last) else key for term in terms for key in term))
    numbered = (
        [~names.index(key.name) if isinstance(key, Last) else names.index(key) for key in term] for term in terms
    )
    wanted = [_part(sorted(term)) for term in numbered]
    parts = {side for part in wanted for split in _splits(part) for side in split}
    return names, wanted, tuple(sorted(parts - {()}))


def _part(numbers: Sequence[int]) -> _Part:
    """A column on its own is last whether or not it has to be."""
    return (max(numbers[0], ~numbers[0]),) if len(numbers) == 1 else tuple(numbers)


@functools.cache
def _splits(part: _Part) -> dict[tuple[_Part, _Part], int]:
    """The ways to deal a part's columns to an earlier and a later group, and how often each arises."""
    splits: dict[tuple[_Part, _Part], int] = collections.Counter()
    for sides in itertools.product((0, 1), repeat=len(part)):
        early, late = ([number for number, side in zip(part, sides) if side == group] for group in (0, 1))
        if not (early and late and early[0] < 0):
            splits[_part(early), _part(late)] += 1
    return splits


def _merge(parts: tuple[_Part, ...], ring: _Semiring, early: _Sums, late: _Sums) -> _Sums:
    """Two groups as one, in straight-line code. A part with more columns than the group has rows is left out."""
    merged = {}
    for part in parts:
        products = [side[part] for side in (early, late) if part in side]
        for (a, b), ways in _splits(part).items():
            if a in early and b in late:
                products.append(ring.multiply(early[a], late[b] if ways == 1 else ring.repeat(late[b], ways)))
        if products:
            merged[part] = functools.reduce(ring.add, products)
    return merged


def _fold_unrolled(inputs: Inputs, columns: Callable[[Inputs], list[Array]], parts: tuple[_Part, ...]) -> _Sums:
    """Merge a few groups at a time, as elementwise code over all the groups of a level."""
    ordered = parts[0][0] < 0

    merge = functools.partial(_merge, parts, _SUM)

    def deal(tree: PyTree, radix: int) -> list[PyTree]:
        leaves, structure = jax.tree.flatten(tree)
        padded = (jnp.pad(leaf, (0, -len(leaf) % radix)) for leaf in leaves)
        slices = (
            jnp.unstack(leaf.reshape(-1, radix), axis=1) if ordered else jnp.split(leaf, radix) for leaf in padded
        )
        return [jax.tree.unflatten(structure, group) for group in zip(*slices)]

    def single(rows: Inputs) -> _Sums:
        return {(number,): column for number, column in enumerate(columns(rows))}

    length = len(jax.tree.leaves(inputs)[0])
    state = together(functools.reduce(merge, map(single, deal(inputs, min(_RADIX, length)))))
    while (length := len(state[0,])) > 1:
        state = together(functools.reduce(merge, deal(state, min(_RADIX, length))))
    return {part: state[part][0] for part in parts}


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _fold_pairs(data: list[Array], wanted: tuple[_Part, ...]) -> list[Array]:
    """The fold for terms of one or two columns. It is slower than the merges, but far easier to differentiate."""
    return [next(_linearised(part, data, data)) for part in wanted]


@_fold_pairs.defjvp
def _(wanted: tuple[_Part, ...], primals: tuple, tangents: tuple) -> tuple[list, list]:
    return _fold_pairs(*primals, wanted), [sum(_linearised(part, *primals, *tangents)) for part in wanted]


def _linearised(part: _Part, data: list[Array], replacements: list[Array]) -> Iterator[Array]:
    """The part's sum with each of its columns replaced in turn."""
    if len(part) == 1:
        yield replacements[part[0]].sum()
    elif part[0] < 0:
        last, other = ~part[0], part[1]
        yield (replacements[last] * before(data[other])).sum()
        yield (replacements[other] * before(data[last][::-1])[::-1]).sum()
    else:
        yield from ((replacements[a] * _others(data[b])).sum() for a, b in (part, part[::-1]))


def before(column: Float[Array, " n"]) -> Float[Array, " n"]:
    """At each row, the sum of the earlier ones. Small triangular products are quicker than a running sum."""
    n, size = len(column), min(len(column), 32)
    blocks = jnp.pad(column, (0, -n % size)).reshape(-1, size)
    within = product("bi,ij->bj", blocks, jnp.triu(jnp.ones((size, size), column.dtype), 1))
    return (within + (before(within[:, -1] + blocks[:, -1])[:, None] if n > size else 0)).ravel()[:n]


def _others(column: Float[Array, " n"]) -> Float[Array, " n"]:
    """At each row, the sum of the other rows. Subtracting is safe for all but a row that dominates."""
    dominant = abs(column) > 0.75 * abs(column).sum()
    return jnp.where(dominant, column.sum(where=~dominant), column.sum() - column)


def _fold_stacked(data: Sequence[Array], parts: tuple[_Part, ...], ring: _Semiring) -> _Sums:
    """Merge in loops and by index tables, so that the program stays small however many parts there are.

    The rows are cut into runs. Rows join their run one at a time, and then the runs join each other.
    """
    names = [*parts, (), None]  # the empty part is always one, and None always zero
    singles = [name for name in names if name is None or len(name) < 2]

    def merger(known: Sequence[_Part | None]) -> Callable[[Array, Array], tuple[Array, None]]:
        """A scan step that takes in a group whose sums are zero but for the `known` parts."""
        early, late = ({name: index for index, name in enumerate(side)} for side in (names, known))
        rows = [
            [(early[a], late[b], ways) for (a, b), ways in _splits(part).items() if b in late]
            for part in [*parts, ()]
        ]
        table = np.array(list(itertools.zip_longest(*rows, [], fillvalue=(early[None], late[None], 1))))

        def merge(a: Array, b: Array) -> tuple[Array, None]:
            products = (ring.repeat(ring.multiply(a[i], b[j]), ways[:, None]) for i, j, ways in table.mT)
            return functools.reduce(ring.add, products), None

        return merge

    n, few = len(data[0]), len(parts) <= _MOST_SPELLED_OUT
    runs = min(math.isqrt(n), 32 if few else n)
    empty = jnp.full((len(names), runs), ring.zero, data[0].dtype).at[-2].set(ring.one)

    def dealt(column: Array) -> Float[Array, "steps 2 runs"]:
        padded = jnp.pad(column, (0, -n % (2 * runs)), constant_values=ring.zero)
        return padded.reshape(runs, -1, 2).transpose(1, 2, 0) if parts[0][0] < 0 else padded.reshape(-1, 2, runs)

    @jax.checkpoint
    def spelled_out(state: _Sums, columns: list[Array]) -> tuple[_Sums, None]:
        for row in zip(*columns):
            state = _merge(parts, ring, state, {(number,): value for number, value in enumerate(row)})
        return together(state), None

    def by_table(state: Array, row: list[Array]) -> tuple[Array, None]:
        return merger(singles)(state, jnp.vstack([*row, empty[-2:]]))

    if few:
        grown, _ = jax.lax.scan(spelled_out, dict(zip(parts, empty)), list(map(dealt, data)))
        state = jnp.vstack([*(grown[part] for part in parts), empty[-2:]])
    else:
        state, _ = jax.lax.scan(by_table, empty, [dealt(column).reshape(-1, runs) for column in data])
    total, _ = jax.lax.scan(merger(names), empty[:, :1], state.T[..., None])
    return dict(zip([*parts, ()], total[:, 0]))
