"""Rank statistics from distribution functions, however far apart the slots' locations and scales are.

The line is cut at quantiles of every slot's law, the median and the ends of the support among them, so each
panel is smooth and short for all of them. Trapezoid sums within the panels are then extrapolated, after Romberg.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import statistics
from .._compiler import stored, together
from ..laws._base import Continuous


class Panelling(NamedTuple):
    # The cuts, in standard normal units.
    levels: tuple[float, ...]
    # In each panel.
    cells: int


ROUGH = Panelling((-6, -3.2, -1.5, 0, 1.5, 3.2, 6), 4)
PLAIN = Panelling((-9, -6, -4.5, -3.2, -2, -1, 0, 1, 2, 3.2, 4.5, 6, 9), 4)
FINE = PLAIN._replace(cells=64)

# A value and an estimate of its error.
Estimate = tuple[Array, Array]


def by_panels(statistic: statistics.Elementary, laws: Sequence[Continuous], rule: Panelling) -> Estimate | None:
    """If the statistic is a built-in one and the columns are independent."""
    split = [[law] if law.dimension == 1 and not law.shape else law.columns() for law in laws]
    if None in split:
        return None
    u, *others = zip(*(columns for columns in split if columns))

    def signs(second: int) -> Estimate:
        (a, error_a), (b, error_b) = _mean_sign(u[:2], rule), _mean_sign(others[0][::second], rule)
        return a * b, error_a + error_b

    match statistic:
        case statistics.Greater():
            sign, error = _mean_sign(u, rule)
            return (1 + sign) / 2, error / 2
        case statistics.Maximum():
            return _Panels(u, rule).maximum()
        case statistics.GiniMeanDifference():
            return _Panels(u, rule).distance()
        case statistics.KendallTau():
            tau, error = signs(1)
            untied = [_untied(column) for column in (u, others[0])]
            return tau if statistic.variant == "a" else jnp.stack([tau, *untied]), error
        case statistics.SpearmanRho():
            value, error = signs(2)
            return 3 * value, 3 * error
    return None


def _quantiles(law: Continuous, levels: np.ndarray) -> Array:
    return jnp.asarray(jax.vmap(law.transport)(jnp.asarray(levels, float)[:, None])[0], float)


def _untied(laws: Sequence[Continuous]) -> Array:
    ends = jnp.stack([_quantiles(law, np.array([-1, 1])) for law in laws])
    return ends.min() < ends.max()


class _Panels:
    def __init__(self, laws: Sequence[Continuous], rule: Panelling):
        levels, cells = np.array(rule.levels), rule.cells
        middle = jax.lax.stop_gradient(jnp.stack([_quantiles(law, np.array([-1, 0, 1])) for law in laws]))
        self.centre, spread = middle[:, 1].max(), abs(middle[:, 2] - middle[:, 0]).max()
        self.unit = jnp.where(spread > 0, spread, 1)
        laws = [law.affine(-self.centre, 1) for law in laws]
        cuts = [_quantiles(law, levels) for law in laws]
        # Evenly spaced in asinh, the nodes follow a tail that falls as a power.
        edges = stored(jnp.arcsinh(_sorted(stored(jnp.concatenate(cuts))) / self.unit))
        self.width, self.cells = jnp.diff(edges), cells
        v = edges[:-1] + self.width * np.linspace(0, 1, cells + 1)[:, None]
        growth = stored(jnp.exp(v))
        t, self.stretch = self.unit * (growth - 1 / growth) / 2, self.unit * (growth + 1 / growth) / 2
        self.positive = v[cells // 2] > 0

        def tails(law: Continuous, own: Array) -> tuple[Array, ...]:
            """A law with no spread is a step at a cut, and is constant within each panel."""
            step = v[cells // 2] > jnp.arcsinh(own[0] / self.unit)
            smooth = (side.reshape(t.shape) for side in together(jax.vmap(law.tails)(stored(t.ravel()))))
            return tuple(jnp.where(own.min() == own.max(), *pair) for pair in zip((step, ~step), smooth))

        self.tails = stored([tails(*pair) for pair in zip(laws, cuts)])

    def maximum(self) -> Estimate:
        """The centre, plus ∫ P(maximum > t) dt above it, less ∫ P(maximum ≤ t) dt below it."""
        below, above = self.tails[0]
        for own_below, own_above in self.tails[1:]:
            below, above = below * own_below, above + below * own_above
        value, error = self._integrate(jnp.where(self.positive, above, -below))
        return self.centre + value, error

    def distance(self) -> Estimate:
        """∫ P(t lies between the two) dt."""
        first, second = self.tails
        return self._integrate(first[0] * second[1] + first[1] * second[0])

    def mean_sign(self) -> Estimate:
        """∫ (2·F_2 − 1) dF_1. The step from one panel to the next counts a shared jump as half."""
        (first, _), (second, _) = self.tails

        def trapezoid(stride: int) -> Array:
            a, b = (jnp.vstack([f[::stride], jnp.append(f[0, 1:], 1)]) for f in (first, second))
            return (jnp.diff(a, axis=0) * (b[1:] + b[:-1] - 1)).sum() + a[0, 0] * (b[0, 0] - 1)

        return _extrapolate(trapezoid)

    def _integrate(self, height: Float[Array, "cells+1 panels"]) -> Estimate:
        terms = stored(height * self.stretch)

        def trapezoid(stride: int) -> Array:
            inner = terms[::stride].sum(0) - (terms[0] + terms[-1]) / 2
            return (inner * self.width).sum() * stride / self.cells

        value, error = _extrapolate(trapezoid)
        beyond = abs(terms[0, 0]) + abs(terms[-1, -1])
        return value, (error + beyond) / jnp.maximum(self.unit, abs(value))


def _mean_sign(laws: Sequence[Continuous], rule: Panelling) -> Estimate:
    return _Panels(laws, rule).mean_sign()


def _extrapolate(trapezoid: Callable[[int], Array]) -> Estimate:
    fine, middle, coarse = map(trapezoid, (1, 2, 4))
    simpson = (4 * fine - middle) / 3
    correction = (simpson - (4 * middle - coarse) / 3) / 15
    return simpson + correction, abs(correction)


def _sorted(values: Float[Array, " count"]) -> Float[Array, " count"]:
    """For a few values, comparing all pairs is quicker than XLA's sort."""
    index = np.arange(len(values))
    ranks = jnp.where(index[:, None] < index, values[:, None] <= values, values[:, None] < values).sum(0)
    return jnp.where(ranks[:, None] == index, values[:, None], 0).sum(0)
