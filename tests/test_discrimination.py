"""The discrimination rule and its error."""

import jax
import numpy as np
import pytest
from catalogue import lattice, slow
from reference import loop

import jaxcondu as cu
from jaxcondu import processes as p
from jaxcondu import weights as w
from jaxcondu.models import HiddenMarkov, Latent, Regression
from jaxcondu.statistics import Label

pytestmark = pytest.mark.usefixtures("quick_compiler")

KEY = jax.random.key(0)
GREATER = Label(lambda a, b: a > b, 2, 2)
POSITIVE = Label(lambda y: y > 0, 1, 2)
URNS = HiddenMarkov([[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]])
# Its state has variance 1 / (1 − 0.8²).
HIDDEN = Latent(p.AR1(0.8), 1)


def bayes(signal):
    return np.arccos(np.sqrt(signal / (signal + 1))) / np.pi


@pytest.mark.parametrize(("order", "weights"), [(1, w.Hilbert()), (2, w.Window(0.5)), (3, w.Kernel(0.5))])
def test_against_a_loop(order, weights, rng):
    def label(*y):
        return sum(1 * (each > 0) for each in y) % 3

    x, y, slots = lattice(rng, 7), lattice(rng, 7), lattice(rng, (order, 12))
    got = cu.classify(Label(label, order, 3), weights, x, y, cu.tuples(*slots))
    for probabilities, decision, points in zip(*got, slots.T):
        expected = loop(lambda *y: np.eye(3)[label(*y)], weights, x, y, points).value
        np.testing.assert_allclose(probabilities, expected, atol=1e-5)
        assert decision == (-1 if np.isnan(expected).all() else np.argmax(expected.round(9)))


def test_labels_outside_the_classes_are_refused():
    with pytest.raises(ValueError, match="whole number from 0"):
        cu.classify(Label(lambda y: y, 1, 2), w.Kernel(1), [0, 1], [0, 2], 0.5)
    with pytest.raises(ValueError, match="`label` must be"):
        cu.classify(cu.statistics.Mean(), w.Kernel(1), [0, 1], [0, 2], 0.5)


@pytest.mark.parametrize(
    ("model", "label", "measure", "least", "limit"),
    [
        (HIDDEN, POSITIVE, None, bayes(1 / 0.36), None),
        (HIDDEN, GREATER, "product", bayes(1 / 0.36), None),
        slow(HIDDEN, GREATER, "joint", bayes(0.2 / 0.36), None),
        (URNS, GREATER, "joint", 0.050, 0.164),
    ],
)
@pytest.mark.every(2)
def test_the_error_approaches_its_limit(model, label, measure, least, limit):
    options = {"replicates": 60, "measure": measure, "reference_points": 8192}
    small, large = (cu.error_rate(KEY, model, label, w.Kernel(0.25), n=n, **options) for n in (8, 1000))
    error = 4 * float(large.reference_error) + 5e-4
    assert error < 0.02
    assert [large.bayes, large.limit] == pytest.approx([least, limit or least], abs=error)
    # Under "joint" in the urns a wrong rule can beat the limit, so the distance is what falls.
    assert abs(large.mean - (limit or least)) < abs(small.mean - (limit or least)) / 2
    assert abs(large.mean - (limit or least)) < 4 * large.standard_error + (0.02 if measure == "joint" else 0.003)


@pytest.mark.exhaustive
def test_the_hilbert_rule_improves_and_undefined_labels_are_errors():
    model = Regression(p.Uniform(1, -2, 2), lambda x: x)
    small, large = (cu.error_rate(KEY, model, POSITIVE, w.Hilbert(), n=n, replicates=60) for n in (10, 3000))
    assert 0 < large.mean - large.bayes < (small.mean - small.bayes) * 0.6
    empty = cu.error_rate(KEY, model, POSITIVE, w.Window(1e-30), n=10, replicates=2)
    assert empty.mean == empty.undefined == 1
