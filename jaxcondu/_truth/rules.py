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
from jax.scipy.stats import logistic, norm
from jaxtyping import Array, ArrayLike, Float
from scipy.special import ndtri

from .._compiler import stored
from .._numerics import product
from ..laws import Finite, Law
from ..laws._base import Continuous, normalised

# Further out, float32 holds neither the normal tail nor the powers of a heavy-tailed value.
REACH = 12
# An edge that is blurred over this many cells has next to no spectrum where a grid looks for jumps.
WIDE = 2.25


class Nodes(NamedTuple):
    y: Float[Array, "count ..."]
    # They sum to 1. Just beyond a blurred edge they are negative.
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
    def step(self) -> float:
        return 2 * self.reach / self.side

    @property
    def axis(self) -> Float[Array, " side"]:
        return (jnp.arange(self.side) - self.side / 2 + self.offset) * self.step

    @property
    def places(self) -> Float[Array, "dimension count"]:
        return jnp.stack(jnp.meshgrid(*[self.axis] * self.dimension, indexing="ij")).reshape(self.dimension, -1)

    def nodes(self, law: Law, blur: float = 1) -> Nodes:
        z = self.places
        return transported(law, z, -(z**2).sum(0) / 2, blur * self.step)

    def probed(self, law: Continuous) -> tuple[Nodes, Nodes]:
        """The nodes, and the same with the weights that show their `error`."""
        nodes = self.nodes(law)
        return nodes, nodes._replace(weights=self.nodes(law, WIDE).weights) if law.blurred else nodes

    def error(self, terms: Float[Array, " count"], blurred: bool, on_average: bool) -> Float[Array, ""]:
        """A bound, in practice, on the error of a sum over the grid.

        The error is the integrand's spectrum at the grid's frequency. That cannot be seen, but the spectrum at
        almost half of it can, and is larger. Mass at the ends shows that the grid is too short.

        The terms must have the weights from `probed`. A `blurred` law's edges then show only at lower frequencies,
        apart from any jump that the blur missed. On average, an edge across many lines errs less than its bound.
        """
        # One period of the probes, so that a long axis puts no large constant in the program.
        phases = np.outer(np.arange(800 * WIDE), np.outer([1, 1 / WIDE][: 1 + blurred], [0.83, 0.96])) * np.pi
        probes = jnp.resize(np.column_stack([np.cos(phases), np.sin(phases)]), (self.side, 2 * phases.shape[1]))
        probes = stored(jnp.column_stack([probes, abs(self.axis) > self.reach - 0.25]))

        def spectrum(axis: int) -> Float[Array, "probes lines"]:
            """Each form is the one that XLA:CPU multiplies without transposing the terms."""
            if axis == self.dimension - 1:
                return stored(product("ls,sp->lp", terms.reshape(-1, self.side), probes)).T
            slabs = terms.reshape(self.side**axis, self.side, -1)
            copies = probes.T + 0 * slabs[:, :1, :1]
            return product("aps,asl->apl", copies, slabs).swapaxes(0, 1).reshape(len(probes.T), -1)

        # On a line, a jump has no others for its error to cancel against.
        errors, for_jumps = [], 2 if self.dimension == 1 and not on_average else 0.5
        for_edges = 12 if on_average and self.dimension > 1 else 100
        for seen in map(spectrum, range(self.dimension)):
            cosines, sines = jnp.split(seen[:-1], 2)
            ripple, *edges = jnp.sqrt(cosines**2 + sines**2).sum(1).reshape(-1, 2).max(1)
            of_edges = sum(for_edges * (each / WIDE) ** 3 for each in edges)
            errors.append(for_jumps * ripple + of_edges + abs(seen[-1]).sum())
        return jnp.stack(errors).max()


def lattice(count: int, dimension: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Standard normal nodes, their log-weights, and the width over which to blur a jump in a density."""
    cells = np.outer(_generator(count, dimension), np.arange(count)) % count
    # Each coordinate gets an offset of its own, so that no two are ever equal.
    u = (cells + (0.5 + np.arange(dimension)[:, None]) / dimension) / count
    # The spacing at the centre, with room on a line for that in the tails. A wider blur's bias would go unseen.
    cell = min(4 / count ** (1 / dimension) + 32 / count, 1 / 8)
    if not _fades(count, dimension):
        return ndtri(u), np.zeros(count), cell
    # These weights fade towards 0 and 1, which makes the integrand periodic.
    z = np.log(u / (1 - u))
    return z.clip(-REACH, REACH), (-(z**2) / 2 - np.log(u * (1 - u))).sum(0), cell


def log_node_density(count: int, z: Float[Array, "dimension places"]) -> Float[Array, " places"]:
    """The logarithm of a lattice's nodes to the unit of volume."""
    return np.log(count) + (logistic if _fades(count, len(z)) else norm).logpdf(z).sum(0)


def _fades(count: int, dimension: int) -> bool:
    """In many dimensions, a product of fading weights would leave too few of a small lattice's nodes that count."""
    return dimension <= 4 or count >= 10**dimension


def transported(law: Law, z: Float[ArrayLike, "dimension count"], log_weights: ArrayLike, cell: float) -> Nodes:
    y, log_ratio, inside = at_nodes(law, z, cell)
    return Nodes(y, normalised(stored(log_weights + log_ratio), inside)[0])


def at_nodes(law: Law, z: Float[ArrayLike, "dimension count"], cell: ArrayLike) -> tuple[Array, Array, ArrayLike]:
    """The law's values, the logarithms of its weights for them, and those weights' factors from its edges."""
    assert isinstance(law, Continuous)
    y, log_ratio = jax.vmap(law.transport, 1)(z := jnp.asarray(z, float))
    inside = jax.vmap(lambda z: law.inside(z, cell), 1)(z) if law.blurred else 1
    return jnp.asarray(y, float), jnp.asarray(log_ratio), inside


def listed(law: Law) -> Nodes:
    assert isinstance(law, Finite)
    return Nodes(law.values.astype(float), law.probabilities)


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
