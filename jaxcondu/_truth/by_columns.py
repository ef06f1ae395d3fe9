"""A posterior whose likelihood is a product over its columns, integrated one column at a time.

Only the likelihood is narrow or rough. The prior and h are smooth, so polynomials stand in for them in each cell of
a coarse grid, and a fine grid along each column gives the weights of the cells' nodes. The same sum without the
polynomials' two highest degrees shows the error.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.polynomial.legendre import leggauss, legvander

from .._compiler import stored
from .._contraction.fold import before
from .._numerics import largest, product
from ..laws._base import Continuous, Factorised
from ..statistics import Elementary, KendallTau, SumOfProducts
from .integrals import once_each
from .rules import Grid, at_nodes
from .sums import FlatFactors, untied

# The nodes in a cell that runs from −1 to 1, and the Legendre polynomials there.
_NODES = leggauss(8)[0]
_BASIS = legvander(_NODES, len(_NODES) - 1)
# Takes a polynomial's values at the nodes to those without its two highest degrees.
_LOWERING = _BASIS[:, :-2] @ np.linalg.inv(_BASIS)[:-2]

# Comparing two laws takes longer than weighing one, so for that this many steps are reduced to two.
_RUN = 16

# One column's weights on the fine grid, and at the cells' nodes.
Fine = Float[Array, "cells steps"]
Weights = Float[Array, " side"]
# With an axis of nodes for each column.
Table = Float[Array, "*sides"]


class Cells(NamedTuple):
    # Along each column.
    count: int
    # Of the fine grid, in each cell.
    steps: int
    # Whether only the mean error over many points matters, and so the points are seldom far out.
    on_average: bool

    def floats(self, part: Elementary, dimension: int, outputs: int) -> tuple[int, int]:
        """As in `Method`. A table that the queries share meets their weights in a quick matrix product."""
        fine, table = dimension * self.count * self.steps, self._side**dimension
        if not isinstance(part, SumOfProducts):
            held = 4 * fine + 12 * (2 * fine // _RUN + table)
            return 3 * held, held
        own = part.shift_invariant is True and not self.on_average
        held = 4 * fine + 6 * (1 + outputs) * (table if own else table // self._side)
        return 4 * held + (1 + outputs) * table // 2, held

    def polynomial(self, part: SumOfProducts, laws: Sequence[Continuous]) -> tuple[Array, Float[Array, ""]]:
        """The mean of h, and the largest relative error in those of its factors."""
        values, coupling = self._prior(laws[0])
        y, astray = part.prepare(values), abs(self._lowered(coupling) - coupling)
        flat = FlatFactors(part, y.shape[1:])

        def means(values: Float[Array, "nodes outputs"], weights: Sequence[Weights]) -> Float[Array, " outputs"]:
            rows = jnp.pad(values, ((0, 0), (1, 0)), constant_values=1).reshape(*coupling.shape, -1)
            totals = _contracted(stored(rows * coupling[..., None]), weights)
            return totals[1:] / totals[0]

        slots, centre = once_each(self._columns, laws), 0
        if part.shift_invariant is True:
            # With one centre for all queries, they share their table.
            centre = y.mean(0) if self.on_average else means(y, list(map(_weights, slots[0][0])))
        factors = jax.vmap(flat.at)(y - centre)

        def integrate(slot: tuple[list[Fine], Array]) -> tuple[Array, Array]:
            weights, of_steps = list(map(_weights, slot[0])), slot[1]
            ways = [jnp.stack([each, product("n,nm->m", each, self._lowering), abs(each)]) for each in weights]
            results = jax.vmap(functools.partial(means, jnp.hstack([factors, abs(factors)])))(ways)
            (value, rough, _), (size, _, unsigned) = jnp.split(results, 2, 1)
            gaps = (abs(rough - value) + 4 * jnp.finfo(value.dtype).eps * unsigned) / jnp.maximum(abs(size), 1e-30)
            return value, largest(gaps) + of_steps + _unresolved(coupling, astray, weights)

        slot_means, errors = zip(*once_each(integrate, slots))
        return flat.mean_of_h(slot_means), largest(jnp.stack(errors))

    def concordance(self, part: Elementary, laws: Sequence[Continuous]) -> tuple[Array, Float[Array, ""]]:
        """Kendall's tau or Spearman's rho, and its error."""
        y, coupling = self._prior(laws[0])
        lowered = self._lowered(coupling)
        astray = abs(lowered - coupling)

        def prepare(law: Continuous) -> tuple[list[_Runs], list[Weights], Array]:
            fine, of_steps = self._columns(law)
            columns = list(map(_Runs.of, fine))
            weights = [each.sums.sum(2).ravel() for each in columns]
            # A mean sign seldom moves by as much as the mass that the steps misplace.
            of_steps /= 3 if self.on_average else 1
            return columns, weights, of_steps + _unresolved(coupling, astray, weights)

        slots, weights, errors = zip(*once_each(prepare, laws))
        # Kendall's tau needs the second column's matrix transposed, which is minus that of the slots swapped.
        first, second = (1, 0) if isinstance(part, KendallTau) else (0, 2)
        (across, along), of_runs = zip(slots[0][0].signs(slots[1][0]), slots[first][1].signs(slots[second][1]))

        def under(coupling: Float[Array, "side side"]) -> Float[Array, ""]:
            masses = [_contracted(coupling, each) for each in weights]
            if isinstance(part, KendallTau):
                return -stored(across(coupling) * along(coupling.T).T).sum() / masses[0] / masses[1]
            u = across(_contracted(coupling.T, weights[1][1:]) / masses[1])
            v = along(_contracted(coupling, weights[2][:1]) / masses[2])
            return 3 * _contracted(coupling, [u, v]) / masses[0]

        value, rough = under(coupling), under(lowered)
        error = abs(rough - value) + sum(of_runs) + largest(jnp.stack(errors))
        return untied(part, value), jnp.where(_rises_by_columns(y.reshape(*coupling.shape, 2)), error, jnp.inf)

    def _prior(self, law: Continuous) -> tuple[Float[Array, "nodes ..."], Table]:
        """Its values at the cells' nodes, and its density there over that of independent columns."""
        axis = self._reach * (_centres(self.count)[:, None] + _NODES / self.count).ravel()
        z = jnp.stack(jnp.meshgrid(*[jnp.asarray(axis, float)] * law.dimension, indexing="ij"))
        y, log_ratio, _ = at_nodes(_factors(law).prior, z.reshape(law.dimension, -1), 0)
        return y, jnp.exp(log_ratio).reshape(z.shape[1:])

    def _columns(self, law: Continuous) -> tuple[list[Fine], Float[Array, ""]]:
        """With the fine grid's error."""
        grid, (_, columns, exists) = Grid(self.count * self.steps, 1, self._reach), _factors(law)
        nodes, probed = zip(*map(grid.probed, columns))
        errors = jnp.stack([grid.error(each.weights, law.blurred, self.on_average) for each in probed])
        return [each.weights.reshape(self.count, -1) for each in nodes], jnp.where(exists, largest(errors), jnp.inf)

    def _lowered(self, table: Table) -> Table:
        for _ in range(table.ndim):
            table = product("n...,mn->...m", table, self._lowering)
        return table

    @property
    def _side(self) -> int:
        return self.count * len(_NODES)

    @property
    def _reach(self) -> int:
        return 6 if self.on_average else 8

    @property
    def _lowering(self) -> Float[Array, "side side"]:
        return jnp.asarray(np.kron(np.eye(self.count), _LOWERING), float)


def _centres(count: int) -> np.ndarray:
    """Of equal parts of the interval from −1 to 1."""
    return np.arange(1 - count, count, 2) / count


def _lagrange(places: np.ndarray) -> Float[Array, "nodes places"]:
    return jnp.asarray(np.linalg.solve(_BASIS.T, legvander(places, len(_NODES) - 1).T), float)


def _weights(column: Fine) -> Weights:
    return product("cs,ns->cn", column, _lagrange(_centres(column.shape[1]))).ravel()


class _Runs(NamedTuple):
    """A column, with each run of steps moved to its two Gauss points. That keeps the run's mass and its mean."""

    low: Float[Array, "cells runs"]
    high: Float[Array, "cells runs"]
    # The sum of the two and their difference, shared out among the cell's nodes.
    sums: Float[Array, "cells nodes runs"]
    tilts: Float[Array, "cells nodes runs"]

    @classmethod
    def of(cls, column: Fine) -> "_Runs":
        count, gauss = column.shape[1] // _RUN, np.array([-1, 1]) / 3**0.5
        shares = jnp.asarray((1 + np.outer(_centres(_RUN), 1 / gauss)) / 2, float)
        masses = stored(jnp.unstack(product("crs,sp->crp", column.reshape(-1, count, _RUN), shares), axis=2))
        low, high = (mass[:, None] * _lagrange(_centres(count) + at / count) for mass, at in zip(masses, gauss))
        return cls(masses[0], masses[1], *stored((low + high, high - low)))

    def signs(self, other: "_Runs") -> tuple[Callable[[Array], Array], Float[Array, ""]]:
        """The product with a matrix that weighs each pair of nodes in the difference's mean sign. With the error.

        Between two cells the sign is fixed, so only the blocks on the diagonal are written out.
        """
        u, v = self.sums.sum(2), other.sums.sum(2)
        signed = 2 * jnp.vectorize(before, signature="(n)->(n)")(other.sums) + other.sums - v[..., None]
        # The tilts give the sign within a run. Exact for straight densities, it is out by about its square.
        pairs = (self.sums, signed - other.tilts / 3**0.5), (self.tilts, other.sums / 3**0.5)
        within = jnp.add(*(product("cnr,cmr->cnm", *each) for each in pairs))
        tie = abs((self.low + self.high) * (other.low + other.high)).sum() / 2
        error = (abs(self.high * other.low - self.low * other.high).sum() + tie**2) ** 2
        order = jnp.asarray(np.tri(len(u)) - np.tri(len(u)).T, float)

        def times(table: Float[Array, "side ..."]) -> Float[Array, "side ..."]:
            blocks = table.reshape(*v.shape, -1)
            between = product("cd,dj->cj", order, product("dm,dmj->dj", v, blocks))
            return (product("cnm,cmj->cnj", within, blocks) + u[..., None] * between[:, None]).reshape(table.shape)

        return times, error


def _unresolved(coupling: Table, astray: Table, weights: Sequence[Weights]) -> Float[Array, ""]:
    """Where the cells are too wide for the prior, two sums can agree by chance. This error cannot vanish so."""
    return (_contracted(astray, list(map(abs, weights))) / _contracted(coupling, weights) / 4) ** 2


def _rises_by_columns(y: Float[Array, "side side 2"]) -> Bool[Array, ""]:
    """The signs compare coordinates of z, which stand for the columns only then."""
    tables = jnp.stack([y[..., 0], y[..., 1].T])
    return (jnp.diff(tables, axis=1) > 0).all() & (tables == tables[..., :1]).all()


def _contracted(table: Array, weights: Sequence[Weights]) -> Array:
    """Along its first axes."""
    return functools.reduce(lambda rest, each: product("n,n...->...", each, rest), weights, table)


def _factors(law: Continuous) -> Factorised:
    factors = law.factorised()
    assert factors is not None
    return factors
