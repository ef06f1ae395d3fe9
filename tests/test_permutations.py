"""Every statistic and weighting against a loop over permutations, on small data full of ties."""

import itertools

import numpy as np
import pytest
from catalogue import STATISTICS, WEIGHTS, lattice, responses, tiered
from reference import assert_exact

pytestmark = pytest.mark.usefixtures("quick_compiler")

KINDS = ["diagonal", "tuples", "grid"]


def check(precision, statistic, weights, n, d, kind, weighted, draws=8):
    rng = np.random.default_rng([n, d, statistic.order])
    shape = () if d == 1 else (d,)
    queries = 4 if kind != "grid" else 3 if statistic.order < 3 else 2
    for draw in range(draws if statistic.order < 4 else 2):
        x, y = lattice(rng, (n, *shape)), responses(rng, statistic, n)
        if draw % 2:
            x[-1], y[-1] = x[0], y[0]
        slots = [lattice(rng, (queries, *shape), reach=2) for _ in range(statistic.order)]
        for slot in slots:
            slot[0] = x[0]
        sample_weight = rng.choice([0, 0.25, 1, 3], n, p=[0.1, 0.3, 0.3, 0.3]) if weighted else None
        if weighted:
            x[sample_weight == 0] = y[sample_weight == 0] = np.nan
        assert_exact(precision, statistic, weights, x, y, slots, sample_weight, kind)


def rotate(first, *others):
    """Each of `first`, with the other options taken in turn. Their lengths differ, so the pairings vary."""
    return list(zip(first, *map(itertools.cycle, others)))


OTHERS = rotate(STATISTICS, list(WEIGHTS)[1:6], ["tuples", "grid", "diagonal", "tuples"])


@pytest.mark.parametrize(("name", "kind", "weighted"), rotate(STATISTICS, KINDS, [False, True]))
@pytest.mark.every(2)
def test_statistics_under_gaussian_weights(precision, name, kind, weighted):
    check(precision, STATISTICS[name], WEIGHTS["gaussian"], 6, 1, kind, weighted)


@pytest.mark.parametrize(("name", "weights", "kind"), tiered(OTHERS, OTHERS[::3]))
def test_statistics_under_other_weights(precision, name, weights, kind):
    check(precision, STATISTICS[name], WEIGHTS[weights], 6, 2, kind, weighted=False)


@pytest.mark.parametrize(
    ("weights", "name", "kind"),
    rotate(WEIGHTS, ["custom1", "variance", "custom3", "product4", "gini"], KINDS),
)
@pytest.mark.every(2)
def test_weightings(precision, weights, name, kind):
    check(precision, STATISTICS[name], WEIGHTS[weights], 6, 2, kind, weighted=True)


@pytest.mark.parametrize(
    "name", ["mean", "greater", "tau-a", "spearman", "moment3", "custom4", "custom3-symmetric"]
)
@pytest.mark.every(3)
def test_as_many_rows_as_slots(precision, name):
    statistic = STATISTICS[name]
    kind = "diagonal" if statistic.symmetric else "tuples"
    check(precision, statistic, WEIGHTS["gaussian"], statistic.order, 1, kind, weighted=False)
