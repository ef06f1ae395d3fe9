"""The ways to integrate one h over its slots' laws, from the cheapest. Each says how far to trust it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .. import statistics as s
from .._checks import Requirements, all_of
from .._contraction.engines.base import ratio
from .._numerics import largest
from ..laws import Finite, Law, Moments
from ..laws._base import Continuous
from ..statistics import Elementary, Ranked, SumOfProducts
from ..statistics._base import Outcome
from ..statistics._concordance import Concordance
from . import sums
from .closed import closed_form
from .panels import by_panels
from .rules import Grid, Nodes, lattice, listed, transported

TOLERANCE = 1e-4

# The built-in statistics, whose truth must be within the tolerance.
POLYNOMIAL = s.Mean | s.Product | s.Variance | s.Covariance | s.Correlation | s.CentralMoment
_RANKS = s.Greater | s.GiniMeanDifference | s.Maximum | Concordance

# For each dimension, the sides of the grids to try.
_SIDES = {1: (192, 1536, 32768), 2: (80, 256, 1280), 3: (48, 128)}
# For a posterior in a long simulation, where a pilot shows how far the smaller grids can be trusted.
_CALIBRATED_SIDES = {1: (144, 1536, 32768), 2: (32, 112, 320, 1280), 3: (32, 56, 128)}
# The most values in a table of h.
_LARGEST_TABLE = 2**24
# The most weight that one tuple of a lattice may have.
_HEAVIEST = 0.02


class Accuracy(NamedTuple):
    # The user's own number of nodes, with which only a gross error is doubted.
    nodes: int | None
    tolerance: float = TOLERANCE
    # Whether the error estimates are scaled by a pilot's real errors.
    calibrated: bool = False


class Integral(NamedTuple):
    mean: Outcome
    # The error over what is allowed. Above 1, the next method is tried.
    doubt: Float[Array, ""]
    requirements: Requirements


class Method(NamedTuple):
    integrate: Callable[[Sequence[Any]], Integral]
    # Floats held for one query.
    floats: int
    # Whether its queries share a table of h, which is built once for each tile of them.
    shares_work: bool = False
    # If it uses one grid for all the queries: that grid, and the same method on any other.
    grid: Grid | None = None
    on: Callable[[Grid], "Method"] | None = None

    @property
    def tile(self) -> int:
        """How many queries a CPU should take at once."""
        return min(256, max(2 ** (23 if self.shares_work else 20) // self.floats, 2))


class Problem:
    """One h under one kind of law.

    Args:
        law: an example of the slots' laws, of which only the structure is used.
        shared: whether the law's nodes are the same at every query.
    """

    def __init__(self, part: Elementary, law: Law, shared: bool, accuracy: Accuracy):
        self.part, self.law, self.shared = part, law, shared
        self.nodes, self.tolerance, self.calibrated = accuracy
        self.row = part.prepare(jnp.zeros((1, *law.shape))).shape[1:]
        self.outputs = math.prod(part.shape_of_h(self.row))
        self.closed = jax.eval_shape(lambda: closed_form(part, [law] * part.order, self.row)) is not None
        self.takes_quadrature = not self.closed and isinstance(law, Continuous)

    def methods(self) -> list[Method]:
        part, law = self.part, self.law
        if self.closed:
            return [Method(lambda laws: _exact(closed_form(part, laws, self.row)), 64 * math.prod(self.row) ** 2)]
        if isinstance(law, Moments):
            law.refuse()
        if isinstance(law, Finite):
            return [self._listing(len(law.values))]
        assert isinstance(law, Continuous)
        if isinstance(part, POLYNOMIAL):
            if law.dimension in _SIDES:
                return [self._on_grid(self._polynomial, grid) for grid in self._grids(law.dimension)]
            counts = [self.nodes] if self.nodes else [2**16, 2**19]
            return [self._method(self._polynomial_on_lattice, count, count) for count in counts]
        ranked = isinstance(part, Concordance) or (isinstance(part, Ranked) and not self.row)
        return (self._for_ranks(law) if ranked else []) or self._for_any(law)

    def _for_ranks(self, law: Continuous) -> list[Method]:
        part, k = self.part, self.part.order
        if self.shared and law.dimension == math.prod(self.row):
            return [self._on_grid(self._ranks, grid) for grid in self._grids(law.dimension)]
        if jax.eval_shape(lambda: by_panels(part, [law] * k, 4)) is not None:
            return [self._method(self._panels, cells, 13 * k * (cells + 1)) for cells in (4, 64)]
        if isinstance(part, _RANKS) and not self.nodes:
            raise ValueError(
                f"The truth of {type(part).__name__} cannot be had to {TOLERANCE} under this law, whose columns "
                "are neither Gaussian, nor independent, nor a hidden state's. Pass `nodes=65521` to accept a "
                "lattice rule, with an error of about 3e-3."
            )
        return []

    def _for_any(self, law: Continuous) -> list[Method]:
        """For a user's h, of whose jumps nothing is known."""
        k = self.part.order
        if self.shared and law.dimension == 1 and k in (2, 3) and not isinstance(self.part, SumOfProducts):
            most = int((_LARGEST_TABLE / self.outputs) ** (1 / k))
            sides = [self.nodes] if self.nodes else sorted({min(512, most * 2 // 3), most})
            return [self._method(self._table, side, side ** (k - 1))._replace(shares_work=True) for side in sides]
        dimension = law.dimension * (1 if isinstance(self.part, SumOfProducts) else k)
        counts = [4096 if dimension < 3 else 65521]
        # Where the weights depend on the query, they can fall on a few nodes.
        counts += [8 * counts[0] - 1, 2**19 - 1][: 1 + (dimension < 3)] if self.shared else []
        return [self._method(self._on_lattice, count, count) for count in ([self.nodes] if self.nodes else counts)]

    def _method(self, integrate: Callable[..., Integral], size: Any, count: int) -> Method:
        def centred(laws: Sequence[Continuous]) -> Integral:
            moments = laws[0].moments()
            if moments and self.part.shift_invariant is True:
                laws = [law.affine(-jnp.nan_to_num(moments[0]), 1) for law in laws]
            return integrate(size, laws)

        return Method(centred, 8 * count * (self.part.order * math.prod(self.row) + self.outputs))

    def _on_grid(self, integrate: Callable[..., Integral], grid: Grid) -> Method:
        method = self._method(integrate, grid, grid.count)
        return method._replace(grid=grid, on=functools.partial(self._on_grid, integrate)) if self.shared else method

    def _grids(self, dimension: int) -> list[Grid]:
        if self.calibrated and self.shared:
            sides = _CALIBRATED_SIDES[dimension]
            return [
                Grid(side, dimension, 12 if side > 2000 else 8 if side > 144 or side == sides[-1] else 6)
                for side in sides
            ]
        sides = [round(self.nodes ** (1 / dimension))] if self.nodes else _SIDES[dimension]
        # A posterior needs its nodes close together, and a heavy tail needs them far out.
        grids = [Grid(side, dimension, 8 if self.shared and side < 2000 else 12) for side in sides]
        if self.nodes or not self.shared or self.tolerance < 5 * TOLERANCE:
            return grids
        # A simulation's test points are seldom far out, so the ends of the first grid can go.
        return [Grid(sides[0] * 3 // 4, dimension, 6), *grids[1:]]

    def _shaped(self, nodes: Nodes) -> Nodes:
        return nodes._replace(y=nodes.y.reshape(-1, *self.row))

    def _doubt(self, errors: Sequence[Array], least: float = 0) -> Array:
        return largest(jax.lax.stop_gradient(jnp.stack(errors))) / (
            0.05 if self.nodes else max(self.tolerance, least)
        )

    def _listing(self, count: int) -> Method:
        part = self.part
        size = count * self.outputs if isinstance(part, SumOfProducts) else count**part.order * self.outputs
        if size > _LARGEST_TABLE:
            raise ValueError(f"The truth needs h at {count:,}^{part.order} tuples of values, which is too many.")

        def integrate(laws: Sequence[Finite]) -> Integral:
            slots = [self._shaped(listed(law)) for law in laws]
            if isinstance(part, SumOfProducts):
                return _exact(sums.sum_of_products(part, sums.weighted_factors(part, slots)))
            return Integral(sums.over_all_tuples(part, slots), jnp.zeros(()), self._requirements(slots))

        return Method(integrate, 8 * (size // count if self.shared else size) + 8 * count * part.order, self.shared)

    def _polynomial(self, grid: Grid, laws: Sequence[Continuous]) -> Integral:
        assert isinstance(self.part, SumOfProducts)
        slots = [self._shaped(grid.nodes(law)) for law in laws]
        factors = sums.weighted_factors(self.part, slots)
        error = jax.vmap(functools.partial(grid.error, blurred=laws[0].blurred))
        # The weights count too, as a jump in them is hidden from a factor that is 0 there.
        terms = [_relative(f).reshape(-1, grid.count) for slot in factors for f in slot]
        terms += [nodes.weights[None] for nodes in slots]
        doubt = self._doubt([error(each).max() for each in terms])
        return _exact(sums.sum_of_products(self.part, factors))._replace(doubt=doubt)

    def _polynomial_on_lattice(self, count: int, laws: Sequence[Continuous]) -> Integral:
        """The even and the odd nodes are two rules of half the size, whose difference shows the error."""
        assert isinstance(self.part, SumOfProducts)
        slots = [self._shaped(transported(law, *lattice(count, law.dimension))) for law in laws]
        factors = sums.weighted_factors(self.part, slots)
        signs = 1 - 2 * (jnp.arange(count) % 2)
        errors = [abs((_relative(f) * signs).sum(-1)).max() for slot in factors for f in slot]
        return _exact(sums.sum_of_products(self.part, factors))._replace(doubt=self._doubt(errors))

    def _panels(self, cells: int, laws: Sequence[Continuous]) -> Integral:
        estimate = by_panels(self.part, laws, cells)
        assert estimate is not None
        return _exact(estimate[0])._replace(doubt=self._doubt(estimate[1:]))

    def _ranks(self, grid: Grid, laws: Sequence[Continuous]) -> Integral:
        slots, cube = [grid.nodes(law.aligned()) for law in laws], (grid.side,) * grid.dimension
        y = slots[0].y.reshape(*cube, -1)
        value, stray = sums.by_rank(self.part, y, [nodes.weights.reshape(cube) for nodes in slots])
        errors = [grid.error(nodes.weights, laws[0].blurred) for nodes in slots]
        return _exact(value)._replace(doubt=self._doubt([stray, *errors]))

    def _table(self, side: int, laws: Sequence[Continuous]) -> Integral:
        """Each slot's nodes lie between the others', so no tuple is tied.

        The grids of order 3 are coarse. With unequal steps, the errors along a kink cancel.
        """
        sides = [side] * 2 if len(laws) == 2 else [side, round(0.854 * side), round(0.764 * side)]
        grids = [Grid(side, 1, 8, (slot + 0.5) / len(laws)) for slot, side in enumerate(sides)]
        slots = [self._shaped(grid.nodes(law)) for grid, law in zip(grids, laws)]
        errors = [grid.error(nodes.weights, laws[0].blurred) for grid, nodes in zip(grids, slots)]
        return Integral(
            sums.over_all_tuples(self.part, slots), self._doubt(errors, 1e-3), self._requirements(slots)
        )

    def _on_lattice(self, count: int, laws: Sequence[Continuous]) -> Integral:
        part, k, dimension = self.part, len(laws), laws[0].dimension
        if isinstance(part, SumOfProducts):
            slots = [self._shaped(transported(law, *lattice(count, dimension))) for law in laws]
            mean = _exact(sums.sum_of_products(part, sums.weighted_factors(part, slots))).mean
            heaviest = jnp.stack([nodes.weights.max() for nodes in slots]).max()
        else:
            z, log_weights = lattice(count, k * dimension)
            slots = [self._shaped(transported(*pair, log_weights / k)) for pair in zip(laws, jnp.split(z, k))]
            mean, heaviest = sums.side_by_side(part, slots)
        return Integral(mean, self._doubt([heaviest], _HEAVIEST), self._requirements(slots))

    def _requirements(self, slots: Sequence[Nodes]) -> Requirements:
        return all_of(*(self.part.response_requirements(nodes.y) for nodes in slots))


def _exact(value: Array | None) -> Integral:
    assert value is not None
    return Integral(ratio(value, jnp.ones(())), jnp.zeros(()), {})


def _relative(terms: Float[Array, "... count"]) -> Float[Array, "... count"]:
    return terms / jnp.maximum(abs(terms).sum(-1, keepdims=True), 1e-30)
