"""Quadrature rules for standard normal coordinates, and the nodes that they give a law.

Gauss-Hermite rules converge slowly where an integrand jumps or has a kink. An even grid is as fast on smooth
ones, and shows when it is too coarse. A rank-1 lattice serves more dimensions, and unlike a grid does not line its
nodes up along y_1 = y_2, which is where an h usually jumps.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.special import ndtri

from .._compiler import stored
from .._numerics import product
from ..laws import Finite, Law
from ..laws._base import Continuous

# Further out, float32 holds neither the normal tail nor the powers of a heavy-tailed value.
REACH = 12


class Nodes(NamedTuple):
    y: Float[Array, "count ..."]
    # They sum to 1.
    weights: Float[Array, " count"]


class Grid(NamedTuple):
    """Even steps from −reach to reach in each coordinate. `offset`, in (0, 1), is their place in a cell."""

    side: int
    dimension: int
    reach: float
    offset: Float[ArrayLike, ""] = 0.5

    @property
    def count(self) -> int:
        return self.side**self.dimension

    @property
    def axis(self) -> Float[Array, " side"]:
        return (jnp.arange(self.side) - self.side / 2 + self.offset) * (2 * self.reach / self.side)

    def nodes(self, law: Law) -> Nodes:
        z = jnp.stack(jnp.meshgrid(*[self.axis] * self.dimension, indexing="ij")).reshape(self.dimension, -1)
        return transported(law, z, -(z**2).sum(0) / 2, 2 * self.reach / self.side)

    def error(self, terms: Float[Array, " count"], blurred: bool, on_average: bool) -> Float[Array, ""]:
        """A bound, in practice, on the error of a sum over the grid.

        The error is the integrand's spectrum at the grid's frequency. That cannot be seen, but the spectrum at
        almost half of it can, and is larger. Mass at the ends shows that the grid is too short. A blurred jump that
        cuts across many lines of a grid has a far smaller error than its bound, on average.
        """
        phases = np.outer(np.arange(self.side), [0.83, 0.96]) * np.pi
        probes = np.column_stack([np.cos(phases), np.sin(phases)])
        probes = jnp.column_stack([probes, abs(self.axis) > self.reach - 0.25])

        def spectrum(axis: int) -> Float[Array, "probes lines"]:
            """Each form is the one that XLA:CPU multiplies without transposing the terms."""
            if axis == self.dimension - 1:
                return stored(product("ls,sp->lp", terms.reshape(-1, self.side), probes)).T
            slabs = terms.reshape(self.side**axis, self.side, -1)
            copies = probes.T + 0 * slabs[:, :1, :1]
            return product("aps,asl->apl", copies, slabs).swapaxes(0, 1).reshape(len(probes.T), -1)

        errors, factor = [], 1 if on_average and self.dimension > 1 else 8
        for seen in map(spectrum, range(self.dimension)):
            ripple = jnp.sqrt(seen[:2] ** 2 + seen[2:4] ** 2).sum(1).max()
            errors.append((factor * ripple**2 if blurred else ripple / 2) + abs(seen[4]).sum())
        return jnp.stack(errors).max()


def lattice(count: int, dimension: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Standard normal nodes, their log-weights, and the width over which to average a jump in a density."""
    cells = np.outer(_generator(count, dimension), np.arange(count)) % count
    # Each coordinate gets an offset of its own, so that no two are ever equal.
    u, cell = (cells + (0.5 + np.arange(dimension)[:, None]) / dimension) / count, 2 / count**0.5
    if dimension > 4:  # a product of fading weights would leave few nodes that count
        return ndtri(u), np.zeros(count), cell
    # These weights fade towards 0 and 1, which makes the integrand periodic.
    z = np.log(u / (1 - u))
    return z.clip(-REACH, REACH), (-(z**2) / 2 - np.log(u * (1 - u))).sum(0), cell


def transported(law: Law, z: Float[ArrayLike, "dimension count"], log_weights: ArrayLike, cell: float = 0) -> Nodes:
    y, log_ratio = at_nodes(law, z, cell)
    return Nodes(y, jax.nn.softmax(stored(log_weights + log_ratio)))


def at_nodes(law: Law, z: Float[ArrayLike, "dimension count"], cell: float) -> tuple[Array, Float[Array, " count"]]:
    """The law's values, and the logarithms of its weights for them."""
    assert isinstance(law, Continuous)
    y, log_ratio = jax.vmap(lambda z: law.transport(z, cell), 1)(jnp.asarray(z, float))
    return jnp.asarray(y, float), jnp.asarray(log_ratio)


def listed(law: Law) -> Nodes:
    assert isinstance(law, Finite)
    return Nodes(law.values.astype(float), law.probabilities)


def extent(y: Float[Array, " nodes"], weights: Float[Array, " nodes"], mass: float) -> tuple[Array, Array]:
    """The mean, and by Markov's inequality a radius about it beyond which less than this mass lies."""
    centre = product("n,n->", weights, y)
    gaps = jnp.where(weights > 0, y - centre, 0)
    scale = product("n,n->", weights, abs(gaps))
    return centre, scale * (stored(weights * (gaps / scale) ** 8).sum() / mass) ** (1 / 8)


def has_no_atoms(law: Continuous) -> Array:
    """Far out, rounding makes ties that do not matter."""
    y = jnp.sort(transported(law, *lattice(4096, law.dimension)).y, 0)[64:-64:16]
    return (jnp.diff(y, axis=0) > 0).all()


@functools.cache
def _generator(count: int, dimensions: int) -> tuple[int, ...]:
    """Choose one coordinate at a time, to minimise the worst error over smooth periodic functions."""
    steps = np.arange(count)
    error = 1 + 2 * np.pi**2 * ((steps / count) ** 2 - steps / count + 1 / 6) * min(1, 4 / dimensions**2)
    units = steps[np.gcd(steps, count) == 1]
    candidates = np.random.default_rng(0).permutation(units)[: max(32, 2**24 // count)]
    chosen, so_far = [1], error
    for _ in range(1, dimensions):
        chosen.append(int(min(candidates, key=lambda step: so_far @ error[steps * step % count])))
        so_far = so_far * error[steps * chosen[-1] % count]
    return tuple(chosen)
