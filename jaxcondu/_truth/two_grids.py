"""A rank correlation in a simulation, checked on a second grid whose nodes lie between the first one's.

`Grid.error` cannot tell a narrow law from one with a jump, so it gives a narrow one about twice the steps that it
needs. The gap between two grids is about as large as the error in either case. It can be small by chance, so it
serves only where the mean error over many points is what matters.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._compiler import stored
from .._numerics import largest, product
from ..laws._base import Continuous, normalised
from ..statistics import Elementary
from . import sums
from .integrals import once_each
from .rules import Grid, at_nodes

# In steps. With equal shifts, a jump along a diagonal would cut both grids alike.
_SHIFTS = np.array([[0, 0], [0.5, 0.25]])
# The errors of a blur and of an end correction do not depend on the shift, so the second grid's are worse ones.
_BLURS = np.array([1, 1.3])
_CORRECTIONS = np.stack([sums.END_CORRECTION, np.array([-82, 11, 0, 0]) / 1440])


def concordance(grid: Grid, part: Elementary, laws: Sequence[Continuous]) -> tuple[Array, Float[Array, ""]]:
    """Kendall's tau or Spearman's rho, and its error."""
    square = grid.side, grid.side

    def on(shift: Float[Array, "2"], blur: Array, correction: Array) -> tuple[Array, Array, Array]:
        z = grid.places + grid.step * shift[:, None]

        def weigh(law: Continuous) -> tuple[Array, Array, Array, Array]:
            y, log_ratio, inside = at_nodes(law.aligned(), z, blur * grid.step)
            weights, log_mass = normalised(stored(log_ratio - (z**2).sum(0) / 2), inside)
            masses, ends = weights.reshape(square), math.ceil(0.25 / grid.step)
            at_ends = sum(each[:ends].sum() + each[-ends:].sum() for each in (masses, masses.T))
            # A law that falls on one node of each grid would pass for tied with itself on both.
            error = abs(at_ends) + product("n,n->", weights, weights) ** 4
            return y.reshape(*square, 2), masses, log_mass, error

        ys, weights, log_masses, errors = zip(*once_each(weigh, laws))
        value, stray = sums.by_rank(part, ys[0], weights, correction)
        return value, jnp.stack(log_masses), largest(jnp.stack([stray, *errors]))

    ways = [jnp.asarray(each, float) for each in (_SHIFTS, _BLURS, _CORRECTIONS)]
    (value, other), log_masses, errors = jax.lax.map(jax.checkpoint(lambda way: on(*way)), ways)
    # The masses differ by several times the error, and seldom agree by chance when the values do.
    of_masses = abs(log_masses[0] - log_masses[1]).sum() / 20
    return value, abs(value - other).sum() + of_masses + largest(errors)
