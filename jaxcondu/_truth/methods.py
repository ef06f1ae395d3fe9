"""The ways to integrate one h over its slots' laws, from the cheapest. Each says how far to trust it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .. import statistics as s
from .._checks import Requirements, all_of
from .._numerics import largest
from ..laws import Finite, Law, Moments
from ..laws._base import Continuous
from ..statistics import Elementary, Ranked, SumOfProducts
from ..statistics._concordance import Concordance
from . import sums, two_grids
from .by_columns import Cells
from .closed import closed_form
from .integrals import TOLERANCE, Accuracy, Integral, Method, once_each
from .panels import FINE, PLAIN, ROUGH, Panelling, by_panels
from .rules import REACH, Grid, Nodes, lattice, listed, transported
from .zoom import SURVEYED, zoomed

# The built-in statistics, whose truth must be within the tolerance.
POLYNOMIAL = s.Mean | s.Product | s.Variance | s.Covariance | s.Correlation | s.CentralMoment
_RANKS = s.Greater | s.GiniMeanDifference | s.Maximum | Concordance

# For each dimension, the sides of the grids to try.
_SIDES = {1: (192, 4096, 2**16, 2**21), 2: (80, 256, 1280), 3: (48, 128)}
# For a posterior in a simulation, whose test points are seldom far out.
_SIMULATION_SIDES = {1: (144, 1536, 32768), 2: (64, 128, 320, 1280)}
# For each dimension, the sizes of the `Cells` to try.
_CELLS = {2: [(12, 2048), (24, 2**15)], 3: [(16, 2**15)]}
_SIMULATION_CELLS = {2: [(6, 768), (12, 2048)], 3: [(6, 1024)], 4: [(4, 1024)]}
# For a rank correlation. With up to 512 steps, one small matrix product gives a cell's running sums.
_SIMULATION_RANK_CELLS = {2: [(6, 512), (10, 512), (12, 2048)]}
# The most values in a table of h.
_LARGEST_TABLE = 2**24


class Problem:
    """One h under one kind of law.

    Args:
        law: an example of the slots' laws, of which only the structure is used.
        shared: whether the law's nodes are the same at every query.
    """

    def __init__(self, part: Elementary, law: Law, shared: bool, accuracy: Accuracy):
        self.part, self.law, self.shared = part, law, shared
        self.nodes, self.tolerance, self.on_average, self.for_anchors = accuracy
        self.row = part.prepare(jnp.zeros((1, *law.shape))).shape[1:]
        self.outputs = math.prod(part.shape_of_h(self.row))
        self.closed = jax.eval_shape(lambda: closed_form(part, [law] * part.order, self.row)) is not None
        self.takes_quadrature = not self.closed and isinstance(law, Continuous)
        self.estimates_error = isinstance(part, POLYNOMIAL | _RANKS)
        self.dimension, self.blurred = (law.dimension, law.blurred) if isinstance(law, Continuous) else (0, False)
        factors = law.factorised() if isinstance(law, Continuous) and self.estimates_error else None
        by_columns = factors and len(factors.columns) == self.dimension and shared and not self.nodes
        simulated = _SIMULATION_RANK_CELLS if isinstance(part, Concordance) else _SIMULATION_CELLS
        sizes = (simulated if self.on_average else _CELLS).get(self.dimension, []) if by_columns else []
        self.cells = [Cells(*size, self.on_average) for size in sizes]
        self.paired = isinstance(part, Concordance) and shared and self.on_average and not self.nodes
        # The most doubt to put up with at rare points. Two grids give the error itself, and other rules a bound.
        self.most_excess = 32 if self.estimates_error and not self.paired else 4
        # A posterior's first rule is often too small, unless it takes a pair's columns one at a time.
        self.often_short = shared and not (self.cells and self.dimension == 2)
        # Zooming takes too long for a simulation's many points.
        self.zooms = shared and self.dimension > 1 and not (self.nodes or self.on_average)
        # The most weight that one tuple of a lattice may have.
        self.heaviest = 2e-3 if self.zooms else 0.02

    def methods(self) -> list[Method]:
        part, law = self.part, self.law
        if self.closed:
            return [
                Method(lambda laws: Integral.of(closed_form(part, laws, self.row)), 64 * math.prod(self.row) ** 2)
            ]
        if isinstance(law, Moments):
            law.refuse()
        if isinstance(law, Finite):
            return [self._listing(len(law.values))]
        assert isinstance(law, Continuous)
        if isinstance(part, POLYNOMIAL):
            return self._for_polynomials()
        ranked = isinstance(part, Concordance) or (isinstance(part, Ranked) and not self.row)
        return (self._for_ranks(law) if ranked else []) or self._for_any(law)

    def _for_polynomials(self) -> list[Method]:
        """A lattice needs fewer nodes than a grid, but its estimate of the error is right only on average."""
        simulated = self.on_average and self.shared and self.dimension > 1 and not self.nodes
        # Between edges in several dimensions, a grid would need too many nodes.
        if self.dimension <= (1 if self.blurred else 3) and not simulated:
            methods = [self._method(self._polynomial, grid, grid.count) for grid in self._grids()]
        else:
            powers = [12, 15, 18, 20][self.dimension > 3 :] if simulated else [19] if self.blurred else [16, 19]
            held = (4 if self.shared else 16 * math.prod(self.row) + 8 * self.outputs) * sums.CHUNK
            methods = [
                self._method(self._polynomial_on_lattice, count, count)._replace(floats=8 * count, held=held)
                for count in ([self.nodes] if self.nodes else [2**power for power in powers])
            ]
        return self._with_cells(Cells.polynomial, methods) + self._zooming(self._polynomial_on_lattice, 2**20)

    def _with_cells(self, rule: Callable[..., tuple[Array, Array]], general: list[Method]) -> list[Method]:
        """These rules, and those for columns that are observed separately."""
        if not self.cells:
            return general

        def method(cells: Cells) -> Method:
            def integrate(laws: Sequence[Continuous]) -> Integral:
                value, error = rule(cells, self.part, laws)
                return Integral.of(value, self._doubt([error]))

            return Method(integrate, *cells.floats(self.part, self.dimension, self.outputs), shares_work=True)

        own = list(map(method, self.cells))
        # In the plane, a smaller general rule serves only a state that is nearly singular.
        smaller = general[:-1] if self.dimension > 2 else general[1:2] if self.on_average else []
        return [*sorted(smaller + own, key=lambda each: each.floats), general[-1]]

    def _zooming(self, integrate: Callable[..., Integral], count: int) -> list[Method]:
        """The last resort for a posterior that fills little of its prior's space."""

        def zooming(count: int, laws: Sequence[Continuous]) -> Integral:
            closer, overlooked = zip(*once_each(lambda law: zoomed(law, count), laws))
            result = integrate(count, closer)
            return result._replace(doubt=result.doubt + self._doubt(overlooked))

        return [self._method(zooming, count, SURVEYED)] if self.zooms else []

    def _for_ranks(self, law: Continuous) -> list[Method]:
        part, k = self.part, self.part.order
        if self.shared and law.dimension == math.prod(self.row):
            grids = map(self._on_two_grids if self.paired else self._on_one_grid, self._grids())
            return self._with_cells(Cells.concordance, list(grids))
        if jax.eval_shape(lambda: by_panels(part, [law] * k, PLAIN)) is not None:
            rules = [ROUGH, PLAIN, FINE] if self.on_average else [PLAIN, FINE]
            return [self._method(self._panels, rule, len(rule.levels) * k * (rule.cells + 1)) for rule in rules]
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
        # The gradient at a blurred jump comes from the few nodes on its ramp.
        counts = [4096 if dimension < 3 and not (self.for_anchors or self.blurred) else 65521]
        # Where the weights depend on the query, they can fall on a few nodes.
        counts += [8 * counts[0] - 1, 2**19 - 1][: 1 + (counts == [4096])] if self.shared else []
        counts = [self.nodes] if self.nodes else counts
        if isinstance(self.part, SumOfProducts):
            methods = [self._method(self._separately, count, count) for count in counts]
            return methods + self._zooming(self._separately, 65521)
        held = (2 + self.outputs) * sums.CHUNK
        methods = [self._method(self._side_by_side, count, count)._replace(held=held) for count in counts]
        return methods + self._zooming(self._side_by_side, 2**19 - 1)

    def _method(self, integrate: Callable[..., Integral], size: Any, count: int) -> Method:
        def centred(laws: Sequence[Continuous]) -> Integral:
            moments = laws[0].moments()
            if moments and self.part.shift_invariant is True:
                laws = once_each(lambda law: law.affine(-jnp.nan_to_num(moments[0]), 1), laws)
            return integrate(size, laws)

        return Method(centred, 8 * count * (self.part.order * math.prod(self.row) + self.outputs))

    def _grids(self) -> list[Grid]:
        dimension = self.dimension
        if self.on_average and self.shared and not self.nodes:
            sides = _SIMULATION_SIDES[dimension]
            return [Grid(n, dimension, REACH if n > 2000 else 8 if n > 144 else 6) for n in sides]
        sides = [round(self.nodes ** (1 / dimension))] if self.nodes else _SIDES[dimension]
        # A posterior needs its nodes close together, and a heavy tail needs them far out.
        return [Grid(side, dimension, 8 if self.shared and side < 5000 else REACH) for side in sides]

    def _shaped(self, nodes: Nodes) -> Nodes:
        return nodes._replace(y=nodes.y.reshape(-1, *self.row))

    def _on_grid(self, grid: Grid, law: Continuous) -> list[Nodes]:
        return list(map(self._shaped, grid.probed(law)))

    def _error(self, grid: Grid, terms: Array) -> Array:
        return grid.error(terms, self.blurred, self.on_average)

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
                return Integral.of(sums.by_factors(part, slots))
            return Integral(sums.over_all_tuples(part, slots), jnp.zeros(()), self._requirements(slots))

        floats = 8 * (size // count if self.shared else size) + 8 * count * part.order
        return Method(integrate, floats, shares_work=self.shared)

    def _polynomial(self, grid: Grid, laws: Sequence[Continuous]) -> Integral:
        assert isinstance(self.part, SumOfProducts)
        slots, probed = zip(*once_each(functools.partial(self._on_grid, grid), laws))
        factors = sums.weighted_factors(self.part, probed)
        error = jax.vmap(functools.partial(self._error, grid))
        # The weights count too, as a jump in them is hidden from a factor that is 0 there.
        terms = [_relative(f).reshape(-1, grid.count) for slot in factors for f in slot]
        terms += [nodes.weights[None] for nodes in probed]
        doubt = self._doubt([error(each).max() for each in terms])
        return Integral.of(sums.by_factors(self.part, slots), doubt)

    def _polynomial_on_lattice(self, count: int, laws: Sequence[Continuous]) -> Integral:
        part = self.part
        assert isinstance(part, SumOfProducts)
        flat = sums.FlatFactors(part, self.row)
        centre = flat.centre(laws[0])

        def with_sizes(y: Array) -> Array:
            factors = jax.vmap(flat.at)(y - centre)
            return jnp.hstack([factors, abs(factors)])

        def integrate(law: Continuous) -> tuple[Array, Array]:
            halves, masses = sums.by_halves(law, with_sizes, count)
            (even, odd), sizes = jnp.split(halves, 2, 1)
            gaps = [even - odd]
            if not (self.on_average or self.nodes):  # the halves can agree by chance, and share an error
                gaps.append(even + odd - sums.by_halves(law, with_sizes, count // 2)[0].sum(0)[: len(even)])
            errors = jnp.append(jnp.stack(gaps) / jnp.maximum(sizes.sum(0), 1e-30), masses[0] - masses[1])
            return even + odd, largest(abs(errors))

        means, errors = zip(*once_each(integrate, laws))
        # At edges the halves differ by several times the error, which is noise that an anchor's neighbours show.
        doubt = self._doubt(errors) / (4 if self.for_anchors and self.blurred else 1)
        return Integral.of(flat.mean_of_h(means), doubt)

    def _panels(self, rule: Panelling, laws: Sequence[Continuous]) -> Integral:
        estimate = by_panels(self.part, laws, rule)
        assert estimate is not None
        return Integral.of(estimate[0], self._doubt(estimate[1:]))

    def _ranks(self, grid: Grid, laws: Sequence[Continuous]) -> Integral:
        slots, probed = zip(*once_each(lambda law: self._on_grid(grid, law.aligned()), laws))
        cube = (grid.side,) * grid.dimension
        y = slots[0].y.reshape(*cube, -1)
        value, stray = sums.by_rank(self.part, y, [nodes.weights.reshape(cube) for nodes in slots])
        errors = [self._error(grid, nodes.weights) for nodes in probed]
        return Integral.of(value, self._doubt([stray, *errors]))

    def _on_one_grid(self, grid: Grid) -> Method:
        return self._method(self._ranks, grid, grid.count)

    def _on_two_grids(self, grid: Grid) -> Method:
        def integrate(grid: Grid, laws: Sequence[Continuous]) -> Integral:
            value, error = two_grids.concordance(grid, self.part, laws)
            return Integral.of(value, self._doubt([error]))

        return self._method(integrate, grid, 2 * grid.count)._replace(held=16 * grid.count, shares_work=True)

    def _table(self, side: int, laws: Sequence[Continuous]) -> Integral:
        """Each slot's nodes lie between the others', so no tuple is tied.

        The grids of order 3 are coarse. With unequal steps, the errors along a kink cancel.
        """
        sides = [side] * 2 if len(laws) == 2 else [side, round(0.854 * side), round(0.764 * side)]
        grids = [Grid(side, 1, 8, (slot + 0.5) / len(laws)) for slot, side in enumerate(sides)]
        slots, probed = zip(*map(self._on_grid, grids, laws))
        errors = [self._error(grid, nodes.weights) for grid, nodes in zip(grids, probed)]
        return Integral(
            sums.over_all_tuples(self.part, slots), self._doubt(errors, 1e-3), self._requirements(slots)
        )

    def _separately(self, count: int, laws: Sequence[Continuous]) -> Integral:
        assert isinstance(self.part, SumOfProducts)
        slots = self._on_lattice(count, laws)
        doubt = self._doubt([nodes.weights.max() for nodes in slots], self.heaviest)
        return Integral.of(sums.by_factors(self.part, slots), doubt)

    def _side_by_side(self, count: int, laws: Sequence[Continuous]) -> Integral:
        mean, heaviest = sums.side_by_side(self.part, laws, self.row, count)
        return Integral(
            mean, self._doubt([heaviest], self.heaviest), self._requirements(self._on_lattice(1024, laws))
        )

    def _on_lattice(self, count: int, laws: Sequence[Continuous]) -> list[Nodes]:
        return [self._shaped(transported(law, *lattice(count, self.dimension))) for law in laws]

    def _requirements(self, slots: Sequence[Nodes]) -> Requirements:
        return all_of(*(self.part.response_requirements(nodes.y) for nodes in slots))


def _relative(terms: Float[Array, "... count"]) -> Float[Array, "... count"]:
    return terms / jnp.maximum(abs(terms).sum(-1, keepdims=True), 1e-30)
