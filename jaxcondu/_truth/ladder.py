"""The mean of one h at many queries. Each way to it takes the queries that the one before left in doubt."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._budget import Budget
from .._compiler import differentiate_as
from .._contraction.batching import choose, map_pending, map_tiles, take, unless_idle
from .._contraction.engines.base import slot_indices
from .._numerics import largest
from ..laws import Finite, Law
from ..laws._base import Continuous
from ..statistics import Elementary, Mean, SumOfProducts
from .methods import POLYNOMIAL, Accuracy, Integral, Method, Problem
from .sums import sum_of_products
from .table import Table, tabulate

# A covariate for each slot, or one for all of them. They may have a first axis of queries.
Points = Sequence[Array]
Pending = Bool[Array, " queries"] | None

# Quadrature that holds fewer floats than this, over all the queries, takes less time than compiling a table.
_WORTH_A_TABLE = 2**28
# A method that holds more than this for one query can afford only a coarse table.
_COSTLY = 50_000
# The knots along an axis, by whether the method is costly and by the number of axes.
_SIDES = {False: {1: 512, 2: 112, 3: 72}, True: {1: 512, 2: 72}}


class Ladder:
    """For queries shaped like `points`.

    Args:
        laws: one query's law for each slot, or one for all of them.
        witness: as in `Model`.
    """

    def __init__(
        self,
        part: Elementary,
        laws: Callable[[Points], Sequence[Law]],
        witness: Callable[[Array], Array | None],
        points: Points,
        accuracy: Accuracy,
        budget: Budget,
    ):
        self.part, self.laws, self.witness, self.points = part, laws, witness, points
        self.accuracy, self.budget = accuracy, budget
        self.example = [jnp.zeros_like(slot, shape=slot.shape[1:]) for slot in points]
        shared = _nodes_are_shared(lambda points: laws(points)[0], points)
        self.problem = Problem(part, laws(self.example)[0], shared, accuracy)
        self.methods = self.problem.methods()

    def integrate(self, table: Table | None) -> Integral:
        if table is None:
            return self._climb(self.methods, self.points, None)
        value, doubt = jax.lax.stop_gradient(self._read(table))

        @jax.jit
        def completed(pending: Array) -> Integral:
            fresh = unless_idle(pending, lambda: self._climb(self.methods, self.points, pending))
            held = jax.tree.map(jnp.ones_like, fresh)
            mean = value.reshape(held.mean[0].shape), held.mean[1]
            return choose(pending, fresh, Integral(mean, doubt, held.requirements))

        # The table has no derivative: a knot that the model cannot give would fill it with NaN.
        pending = ~(doubt <= 1)
        return differentiate_as(lambda: completed(pending), lambda: completed(pending | True))

    def tabulate(self, queries: int) -> Table | None:
        """For this many queries that are distributed like ours, if a table can be had and would save time."""
        if not self.problem.takes_quadrature or queries * self.methods[0].floats < _WORTH_A_TABLE:
            return None
        if self.accuracy.nodes or self.witness(self.example[0]) is None:
            return None
        return (self._for_factors() if self._by_slot else self)._table(queries)

    def _table(self, queries: int) -> Table | None:
        likely, costly = _flat(self.points), self.methods[0].floats > _COSTLY
        if (axes := likely.shape[1]) not in _SIDES[costly] or not jnp.issubdtype(likely.dtype, jnp.floating):
            return None
        side = _SIDES[costly][axes]
        columns = self.problem.outputs + self._witnesses(take(self.points, slice(1))).size
        if max(side**axes, 2**14) > queries or side**axes > self.budget.capacity(32 + 4 * columns):
            return None

        def evaluate(knots: Float[Array, "knots axes"], wanted: Array) -> tuple[Array, Array]:
            points = [slot.reshape(-1, *self.example[0].shape) for slot in jnp.split(knots, len(self.points), 1)]
            # Knots get more accuracy than is asked for, as their errors would pass for roughness.
            result = self._climb(self.methods[:2], points, wanted, enough=1 if costly else 0.2)
            # The largest rules are not spent on knots that seem to be out of the model's reach.
            for method in self.methods[2:]:
                result = self._refine(result, method, points, wanted & (result.doubt > 1))
            (value, defined), doubt, requirements = result
            conditions = [wanted, doubt <= 1, defined, *requirements.values()]
            sound = jnp.hstack([each.reshape(len(knots), -1) for each in conditions]).all(1, keepdims=True)
            return jnp.where(sound, value.reshape(len(knots), -1), jnp.nan), self._witnesses(points)

        return jax.lax.stop_gradient(tabulate(evaluate, likely, side, self.accuracy.tolerance))

    @property
    def _by_slot(self) -> bool:
        """Whether to tabulate the means of h's factors, each of which depends on one point alone."""
        return len(self.points) > 1 and isinstance(self.part, POLYNOMIAL) and _flat(self.points).shape[1] > 2

    def _for_factors(self) -> "Ladder":
        part, typical = self.part, self.laws([slot[0] for slot in self.points])[0]
        assert isinstance(part, SumOfProducts) and isinstance(typical, Continuous)
        centre = typical.transport(jnp.zeros(typical.dimension))[0] if part.shift_invariant is True else 0

        def factors(y: Array) -> Array:
            return jnp.stack(part.factors(jnp.squeeze(y - centre)))

        def laws(points: Points) -> list[Law]:
            return [self.laws(points)[0].image(factors)]

        accuracy = Accuracy(None, self.accuracy.tolerance / self.part.order)
        return Ladder(Mean(), laws, self.witness, self.points[:1], accuracy, self.budget)

    def _read(self, table: Table) -> tuple[Array, Float[Array, " queries"]]:
        def read(points: Points) -> tuple[Array, Array]:
            return jax.vmap(table.at)(_flat(points), self._witnesses(points))

        if not self._by_slot:
            return read(self.points)
        part = self.part
        assert isinstance(part, SumOfProducts)
        means, doubts = jax.vmap(lambda slot: read([slot]))(jnp.stack(self.points))
        value = jax.vmap(lambda slots: sum_of_products(part, list(map(list, slots))), 1)(means[..., None])
        return value, largest(doubts)

    def _witnesses(self, points: Points) -> Float[Array, "queries size"]:
        return _flat([jax.vmap(self.witness)(slot) for slot in points])

    def _climb(self, methods: Sequence[Method], points: Points, pending: Pending, enough: float = 1) -> Integral:
        result = self._apply(methods[0], points, pending)
        for method in methods[1:]:
            pending = ~(result.doubt <= enough) & (True if pending is None else pending)
            result = self._refine(result, method, points, pending)
        return result

    def _refine(self, result: Integral, method: Method, points: Points, pending: Array) -> Integral:
        return choose(pending, unless_idle(pending, lambda: self._apply(method, points, pending)), result)

    def _apply(self, method: Method, points: Points, pending: Pending) -> Integral:
        def one(points: Points) -> Integral:
            laws = self.laws(points)
            slots = [laws[slot] for slot in slot_indices(len(laws), self.part.order)]
            mean, doubt, requirements = method.integrate(slots)
            return Integral(mean, jnp.where(jnp.isfinite(mean[0]).all(), doubt, jnp.nan), requirements)

        most = self.budget.capacity(method.floats, method.tile)
        if pending is None:
            return map_tiles(one, points, most)
        # A few hard queries must not cost as much as all of them would.
        few = most if method.shares_work else max(8, len(pending) // 32)
        return map_pending(one, points, pending, min(most, few))


def _flat(slots: Sequence[Any]) -> Float[Array, "queries size"]:
    return jnp.hstack([slot.reshape(len(slot), math.prod(slot.shape[1:])) for slot in slots])


def _nodes_are_shared(law_at: Callable[[Points], Law], points: Points) -> bool:
    """Whether the point changes only the nodes' weights, as it does in a posterior."""

    def node(point: Points) -> tuple[Any, Any]:
        law = law_at(point)
        if isinstance(law, Continuous):
            return law.transport(jnp.zeros(law.dimension))
        return (law.values, law.probabilities) if isinstance(law, Finite) else (None, None)

    def varies(index: int) -> bool:
        try:
            jax.eval_shape(jax.vmap(lambda point: node(point)[index], out_axes=None), points)
        except ValueError:  # it has an axis of points
            return True
        return False

    return varies(1) and not varies(0)
