"""What `estimate` accepts, what it returns, and what it refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from catalogue import STATISTICS

import jaxcondu as cu
from jaxcondu import statistics as s
from jaxcondu import weights as w

pytestmark = pytest.mark.usefixtures("quick_compiler")

X, Y = np.array([0.0, 1, 2, 9]), np.array([1.0, 3, 5, 100])
PLANE = np.stack([X, X], 1)


def call(statistic=None, weights=None, x=X, y=Y, at=1, **options):
    return cu.estimate(statistic or s.Variance(), weights or w.Window(1), x, y, at, **options)


@pytest.mark.parametrize(
    ("x", "at", "shape"),
    [
        (X, 1, ()),
        (X, [1], (1,)),
        (X, [], (0,)),
        (X, [[1], [1]], (2,)),
        (X[:, None], [1, 1, 1], (3,)),
        (X, cu.tuples(1, 1), ()),
        (X, cu.tuples([1, 1, 1], 1), (3,)),
        (X, cu.grid([1, 1, 1], [1, 1]), (3, 2)),
        (X, cu.grid(1, [1, 1]), (2,)),
        (X, cu.grid([], [1, 1]), (0, 2)),
        (PLANE, [1, 1], ()),
        (PLANE, [[1, 1]], (1,)),
        (PLANE, cu.grid(np.ones((3, 2)), [1, 1]), (3,)),
    ],
)
def test_shapes(x, at, shape):
    value = call(x=x, at=at)
    assert value.shape == shape
    np.testing.assert_allclose(value, 4)


@pytest.mark.parametrize(
    "convert",
    [list, jnp.asarray, pd.Series, pd.DataFrame, np.int8, np.float16, lambda a: pd.Series(a, dtype="Int64")],
)
def test_containers(convert):
    assert call(x=convert(X), y=convert(Y)) == 4


def test_booleans():
    assert call(s.Mean(), w.Window(0.5), X > 0, Y > 3, True, sample_weight=X < 9) == 0.5


def test_functions_get_scalars_where_arrays_have_one_axis():
    shapes = set()

    def record(*arguments):
        shapes.add(tuple(argument.shape for argument in arguments))
        return 1

    call(s.Custom(record, 3), w.Joint(record))
    call(s.Custom(record, 3), w.Joint(record), PLANE, Y[:, None], [0, 0])
    assert shapes == {((), (), ()), ((3,), (3,)), ((1,), (1,), (1,)), ((3, 2), (3, 2))}


def test_fill():
    np.testing.assert_array_equal(call(at=[1, 9, 50], fill=-1), [4, -1, -1])
    assert call(fill=-1, sample_weight=np.zeros(4)) == -1


def test_combined_statistics():
    variation = s.Combined(lambda variance, mean: jnp.sqrt(variance) / mean, s.Variance(), s.Mean())
    np.testing.assert_allclose(call(variation, at=[1, 9], fill=-1), [2 / 3, -1])
    assert call(variation, y=Y - 3, fill=-1) == -1
    nested = s.Combined(jnp.add, variation, s.Maximum(3))
    assert call(nested) == pytest.approx(2 / 3 + 5)
    # A part of lower order reads the first slots.
    first = s.Combined(lambda mean, product: jnp.stack([mean, product]), s.Mean(), s.Product(2))
    np.testing.assert_allclose(call(first, at=cu.grid([9], [1])), [[[100, 300]]])


def test_fill_does_not_hide_a_statistic_that_is_not_a_number():
    broken = s.Custom(lambda a, b: jnp.log(a - b), 2)
    assert jnp.isnan(call(broken, fill=0))
    assert jnp.isnan(call(s.Combined(jnp.sin, broken), fill=0))


LONG = np.linspace(0, 1, 100_000)

BAD = {
    "`x` has 3 rows and `y` has 4": lambda: call(x=X[:3]),
    r"`x` must have shape \(n,\)": lambda: call(x=np.zeros((4, 1, 1))),
    "`x` must be a rectangular": lambda: call(x=[[0], [1, 2], [3], [4]]),
    "`x` must hold real numbers": lambda: call(x=list("abcd")),
    "`y` must hold real numbers": lambda: call(y=Y * 1j),
    "`x` holds dates.*timedelta64": lambda: call(x=pd.date_range("2020-01-01", periods=4)),
    "`at` holds dates": lambda: call(at=np.datetime64("2020-01-01")),
    "`x` holds NaN": lambda: call(x=[0, np.nan, 2, 3]),
    "`x` holds NaN, infinity": lambda: call(x=np.ma.array(X, mask=[0, 1, 0, 0])),
    "`y` holds NaN": lambda: call(y=[0, np.inf, 2, 3]),
    "`y` holds .* too large": lambda: call(y=[0, 1e300, 2, 3]),
    "`at` holds NaN": lambda: call(at=[np.nan]),
    "`at` is a Python tuple": lambda: call(at=(0, 1)),
    "`at` has 3 slots": lambda: call(at=cu.tuples(0, 1, 2)),
    "slots of `at` have shapes": lambda: call(at=cu.tuples([0, 1], [0, 1, 2])),
    "`at` has shape .* d = 2": lambda: call(x=PLANE, at=[0, 1, 2]),
    "order 2 needs .* n = 1": lambda: call(x=[0], y=[0]),
    "order 2 needs .* n = 0": lambda: call(x=[], y=[]),
    r"KendallTau needs .* \(n, 2\), not \(4,\)": lambda: call(s.KendallTau()),
    r"Greater needs .* \(n,\)": lambda: call(s.Greater(), y=PLANE),
    "labels 0 or 1": lambda: call(s.AUC(), y=np.stack([Y, [1, 2, 1, 2]], 1)),
    "pandas index": lambda: call(x=pd.Series(X), y=pd.Series(Y, index=[3, 2, 1, 0])),
    "pandas columns": lambda: call(x=pd.DataFrame({"a": X, "b": X}), at=pd.DataFrame({"b": X, "a": X})),
    "`sample_weight` must have shape": lambda: call(sample_weight=[1, 1]),
    "`sample_weight` must be finite and at least 0": lambda: call(sample_weight=[1, -1, 1, 1]),
    "`sample_weight` must be finite": lambda: call(sample_weight=[1, np.nan, 1, 1]),
    "`statistic` must be an object": lambda: call(s.Variance),
    "`weights` must be an object": lambda: call(weights=0.3),
    "`fill` must be a single number": lambda: call(fill=[0, 1]),
    "`bandwidth` must be positive": lambda: w.Kernel([1, 0]),
    "`bandwidth` must be positive and finite": lambda: call(weights=jax.tree.map(np.negative, w.Kernel(1))),
    "`bandwidth` has shape": lambda: call(weights=w.Kernel([1, 2])),
    "`shape` must be a function or one of": lambda: w.Kernel(1, "normal"),
    "function in `weights` must return finite": lambda: call(weights=w.Kernel(1, jnp.cos)),
    "function in `weights`": lambda: call(weights=w.Joint(lambda at, rows: rows[0] - 1)),
    "Joint's `fn` must return a scalar": lambda: call(weights=w.Joint(lambda at, rows: rows)),
    "`radius` must be positive": lambda: w.Window(np.nan),
    "`count` must be a whole number": lambda: w.Nearest(2.5),
    "`count` is 5": lambda: call(weights=w.Nearest(5)),
    "`norm` must be": lambda: w.Nearest(2, "manhattan"),
    "`exponent` must be positive": lambda: w.Hilbert(0),
    "`outside` needs a `radius`": lambda: w.Hilbert(outside=1),
    "`order` must be a whole number": lambda: s.Custom(abs, 0),
    "`fn` must be a function": lambda: s.Custom(3, 1),
    "`variant` must be": lambda: s.KendallTau("c"),
    "`terms` must be a list": lambda: s.Separable([(abs,), (abs, abs)]),
    "`statistics` must be an object": lambda: s.Combined(abs),
    "`memory` must be a positive": lambda: cu.Budget(memory=0),
    r"100,000\^3 tuples.*Nearest.*Budget": lambda: call(STATISTICS["custom3"], w.Kernel(1), LONG, LONG),
    r"1,000\^4 tuples": lambda: call(STATISTICS["custom4"], w.Nearest(1000), LONG, LONG),
    r"more than 562\^4 tuples": lambda: call(STATISTICS["custom4"], w.Window(0.1), LONG, LONG, [0.5, 7]),
    r"4\^2 × 1 queries": lambda: call(weights=w.Joint(abs), budget=cu.Budget(tuples=15)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()


def test_the_limit_on_work_can_be_raised():
    arguments = STATISTICS["custom2-symmetric"], w.Kernel(1e6), X[:2], Y[:2]
    with pytest.raises(ValueError, match="limit"):
        call(*arguments, budget=cu.Budget(tuples=3))
    assert call(*arguments, budget=cu.Budget(tuples=4)) == pytest.approx(4)


def test_under_a_trace_bad_values_give_nan_and_are_not_filled():
    def curve(radius, x):
        return call(weights=w.Kernel(radius, "biweight"), x=x, at=[1, 50], fill=0)

    values = jax.vmap(curve)(jnp.array([2, -2, 2.0]), jnp.stack([X, X, X * jnp.inf]))
    np.testing.assert_array_equal(jnp.isnan(values), [[0, 0], [1, 1], [1, 1]])
    assert jnp.isnan(jax.grad(lambda radius: curve(radius, X)[0])(-2.0))
