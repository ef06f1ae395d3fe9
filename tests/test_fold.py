"""Each way to the fold's sums, against a recursion over the rows in float64."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcondu._compiler import differentiate_as
from jaxcondu._contraction.fold import Last, fold, heaviest

UNORDERED = [(0, 0, 0), (0, 1, 2), (1, 1, 2, 2)]
ORDERED = [(Last(0), 1, 2), (Last(2), 0, 0), (0, 1, 1)]


def by_loop(columns, term):
    names = [key.name if isinstance(key, Last) else key for key in term]
    tuples = itertools.permutations(range(columns.shape[1]), len(term))
    return [columns[names, rows] for rows in tuples if not isinstance(term[0], Last) or rows[0] == max(rows)]


def by_rows(columns, term):
    """Rows join one at a time. Each subset of the slots has a sum, and nothing is subtracted."""
    names, sums = [key.name if isinstance(key, Last) else key for key in term], np.eye(2 ** len(term))[0]
    for row in columns.T:
        grown = sums.copy()
        for slot, subset in itertools.product(range(len(term)), range(len(sums))):
            if not (subset >> slot & 1 or (subset & 1 and isinstance(term[0], Last))):
                grown[subset | 1 << slot] += sums[subset] * row[names[slot]]
        sums = grown
    return sums[-1]


def hard_columns(rng, n):
    """A few rows dominate, in all the columns or in some. They may be neighbours, or evenly spaced."""
    plain = rng.uniform(0.5, 1, (3, n))
    yield from (plain, np.ones((3, n)), plain * (np.arange(n) < 2), plain * (np.arange(n) >= n - 3))
    for step in (1, 2, n // 8, n // 5) * 2:
        columns, rows = plain * 1e-7, (rng.integers(n) + max(step, 1) * np.arange(3)) % n
        columns[:, rows[: rng.integers(1, 4)]] *= 1e7
        yield columns * rng.choice([-1, 1], (3, n))
        columns[:, rows] *= rng.choice([1, 1e3], (3, 3))
        yield columns


@pytest.mark.parametrize("term", UNORDERED + ORDERED)
def test_the_reference(term, rng):
    columns = rng.normal(size=(3, 6))
    assert by_rows(columns, term) == pytest.approx(sum(map(math.prod, by_loop(columns, term))))


@pytest.mark.parametrize(("terms", "n"), [(UNORDERED, 5), (UNORDERED, 203), (ORDERED, 77)])
def test_sums_and_their_derivatives_keep_their_digits(terms, n, rng):
    @jax.jit
    def both(columns, scaling):
        return jax.jvp(lambda columns: jnp.stack(fold(list(columns), terms)), (columns,), (columns * scaling,))

    for columns in hard_columns(rng, n):
        columns, scaling = np.float32(columns), np.float32(rng.normal(size=columns.shape))
        for term, value, change in zip(terms, *both(columns, scaling)):
            moved = columns * (1 + 1e-5 * scaling.astype(float)), columns * (1 - 1e-5 * scaling.astype(float))
            allowed = 1e-5 * by_rows(abs(columns), term)
            assert abs(value - by_rows(columns, term)) <= allowed
            assert abs(change - (by_rows(moved[0], term) - by_rows(moved[1], term)) / 2e-5) <= 4 * allowed


@pytest.mark.parametrize(("n", "more"), [(3, []), (59, []), (59, [(0, 0, 1, 1, 2, 2)])])
def test_heaviest(n, more, rng):
    terms, run = [(0, 0, 1), (1, 2), (2,), *more], jax.jit(lambda logs: heaviest(list(logs), terms))
    for columns in itertools.islice(hard_columns(rng, n), 8):
        with np.errstate(divide="ignore"):
            logs = np.float32(np.log(abs(columns)))
        index = np.indices((n, n, n))
        distinct = (index[0] != index[1]) & (index[0] != index[2]) & (index[1] != index[2])
        triples = (logs[0][index[0]] + logs[0][index[1]] + logs[1][index[2]])[distinct]
        expected = [triples.max(), max(map(sum, by_loop(logs, terms[1]))), logs[2].max()]
        np.testing.assert_allclose(run(logs)[:3], expected, atol=1e-4)


def test_a_surrogate_may_depend_on_the_batch_in_other_ways():
    @jax.jit
    def function(a, b):
        return differentiate_as(lambda: (a * b, 2 * b + 0 * a), lambda: ((b[:, None] * a).T.diagonal(), 2 * b))

    def total(a, b):
        return sum(map(jnp.sum, jax.jit(jax.vmap(function, (1, None)))(a, b)))

    np.testing.assert_allclose(jax.grad(total, 1)(jnp.ones((2, 3)), jnp.ones(2)), [9, 9])
