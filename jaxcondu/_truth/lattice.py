"""Quadrature by lattice rules.

Gauss-Hermite rules converge slowly where h jumps, and a grid lines its nodes up along y_1 = y_2, which is where
it usually does. A rank-1 lattice has neither fault, and is still very accurate for a smooth h.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..processes._marginals import Marginal


def rule(
    marginal: Marginal, count: int, shape: tuple[int, ...], offset: float = 0.5
) -> tuple[Float[Array, "count ..."], Float[Array, " count"]]:
    """Nodes and log-weights for an array of independent draws. `offset`, in (0, 1), moves them within a cell."""
    dimensions = math.prod(shape)
    cells = np.outer(np.arange(count), _generator(count, dimensions)) % count
    # Each coordinate gets an offset of its own, so that no two are ever equal.
    offsets = (offset + np.arange(dimensions)) / dimensions
    u = jnp.minimum(jnp.asarray((cells + offsets) / count), 1 - 2**-24)
    # In many dimensions a product of fading weights would leave few nodes that count.
    nodes, log_weights = marginal.from_unit(u) if dimensions <= 4 else (marginal.quantile(u), jnp.zeros_like(u))
    return nodes.reshape(count, *shape), log_weights.sum(1)


@functools.cache
def _generator(count: int, dimensions: int) -> tuple[int, ...]:
    """Choose one coordinate at a time, to minimise the worst error over smooth periodic functions."""
    steps = np.arange(count)
    error = 1 + 2 * np.pi**2 * ((steps / count) ** 2 - steps / count + 1 / 6) * min(1, 4 / dimensions**2)
    units = steps[np.gcd(steps, count) == 1]
    candidates = np.random.default_rng(0).permutation(units)[: max(64, 2**24 // count)]
    chosen, so_far = [1], error
    for _ in range(1, dimensions):
        chosen.append(int(min(candidates, key=lambda step: so_far @ error[steps * step % count])))
        so_far = so_far * error[steps * chosen[-1] % count]
    return tuple(chosen)
