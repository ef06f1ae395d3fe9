"""The mean of one h at many queries. Each way to it takes the queries that the one before left in doubt."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._budget import Budget
from .._compiler import differentiate_as
from .._contraction.batching import Pending, choose, map_pending, take, unless_idle
from .._contraction.engines.base import slot_indices
from .._numerics import largest
from ..laws import Finite, Law
from ..laws._base import Continuous
from ..statistics import Elementary, Mean, SumOfProducts
from .methods import POLYNOMIAL, Accuracy, Integral, Method, Problem
from .sums import sum_of_products
from .table import Table, allowed_errors, tabulate

# A covariate for each slot, or one for all of them. They may have a first axis of queries.
Points = Sequence[Array]

# Quadrature that holds fewer floats than this, over all the queries, takes less time than compiling a table.
_WORTH_A_TABLE = 2**28
# The same for a pilot, if every query were to need the largest rule.
_WORTH_A_PILOT = 2**35
# The most by which an estimate of the error is taken to overstate it.
_MOST_LENIENT = 64
# A method that holds more than this for one query can afford only a coarse table.
_COSTLY = 30_000
# The knots along an axis, by whether the method is costly and by the number of axes.
_SIDES = {False: {1: 512, 2: 112, 3: 72}, True: {1: 512, 2: 72, 3: 40}}


class Shortcuts(NamedTuple):
    """What a long simulation learns about a quadrature beforehand."""

    # The estimated error of a posterior's grid over its real one.
    leniency: Float[Array, ""] | None = None
    table: Table | None = None


@dataclasses.dataclass
class Ladder:
    """For queries shaped like `points`."""

    part: Elementary
    # One query's law for each slot, or one for all of them.
    laws: Callable[[Points], Sequence[Law]]
    # As in `Model`.
    witness: Callable[[Array], Array | None]
    points: Points
    accuracy: Accuracy
    budget: Budget
    # As in `Shortcuts`.
    leniency: Float[Array, ""] | None = None
    table: Table | None = None

    def __post_init__(self) -> None:
        self.example = [jnp.zeros_like(slot, shape=slot.shape[1:]) for slot in self.points]
        shared = _nodes_are_shared(lambda points: self.laws(points)[0], self.points)
        accuracy = self.accuracy._replace(calibrated=self.leniency is not None)
        self.problem = Problem(self.part, self.laws(self.example)[0], shared, accuracy)
        self.methods = self.problem.methods()

    def integrate(self) -> Integral:
        if self.table is None and self.leniency is None:
            return self._climb(self.points, None, 1)
        read = self.table and jax.lax.stop_gradient(self._read(self.table))

        @jax.jit
        def completed(pending: Pending, limit: Array) -> Integral:
            if not read or pending is None:
                return self._climb(self.points, None, limit)
            fresh = unless_idle(pending, lambda: self._climb(self.points, pending, limit))
            held = jax.tree.map(jnp.ones_like, fresh)
            mean = read[0].reshape(held.mean[0].shape), held.mean[1]
            return choose(pending, fresh, Integral(mean, read[1], held.requirements))

        # A derivative takes no shortcut. The pilot did not check it, and an impossible knot would make it NaN.
        pending, everything = (~(read[1] <= 1), jnp.ones(len(read[1]), bool)) if read else (None, None)
        return differentiate_as(
            lambda: completed(pending, self._limit()), lambda: completed(everything, jnp.ones((), float))
        )

    def shortcuts(self, queries: int) -> Shortcuts | None:
        """Those that would save time at this many queries, distributed like ours. A fixed rule has None."""
        if not self.problem.takes_quadrature or self.accuracy.nodes:
            return None
        ladder = self
        if self.methods[0].grid and queries * self.methods[-1].floats >= _WORTH_A_PILOT:
            ladder = dataclasses.replace(self, leniency=dataclasses.replace(self, leniency=jnp.ones(()))._pilot())
        if queries * self.methods[0].floats < _WORTH_A_TABLE or self.witness(self.example[0]) is None:
            return Shortcuts(ladder.leniency)
        return Shortcuts(ladder.leniency, (ladder._for_factors() if self._by_slot else ladder)._table(queries))

    def _pilot(self) -> Float[Array, ""]:
        """The leniency, from the first grid's errors against a finer one. Shifting it shows those of a jump."""
        grid, on = self.methods[0].grid, self.methods[0].on
        assert grid and on
        points = take(self.points, slice(64))
        finer = on(grid._replace(side=round(3.3 * grid.side), reach=8))
        reference = self._apply(finer, points, None).mean[0].reshape(len(points[0]), -1)
        allowed = allowed_errors(reference, jnp.ones(len(reference)), self.accuracy.tolerance)

        def compare(offset: Array) -> tuple[Array, Array]:
            (value, _), doubt, _ = self._apply(on(grid._replace(offset=offset)), points, None)
            return doubt, largest((abs(value.reshape(reference.shape) - reference) / allowed).T)

        doubts, errors = jax.lax.map(compare, jnp.array([1, 3, 5]) / 6)
        leniency = doubts.mean() / errors.mean()
        return jax.lax.stop_gradient(jnp.where(leniency > 1, leniency, 1))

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
            # The errors of knots would pass for roughness.
            aim = self._limit(0.25) if costly else 0.2
            (value, defined), doubt, requirements = self._climb(points, wanted, self._limit(), aim)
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
        return dataclasses.replace(self, part=Mean(), laws=laws, points=self.points[:1], accuracy=accuracy)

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

    def _limit(self, share: float = 1) -> Float[Array, ""]:
        """The methods' doubt at which the real error is this share of the allowed one."""
        return jnp.minimum(share * jnp.asarray(1 if self.leniency is None else self.leniency, float), _MOST_LENIENT)

    def _climb(self, points: Points, pending: Pending, limit: ArrayLike, aim: ArrayLike | None = None) -> Integral:
        """With doubts in units of `limit`. Knots have a lower `aim`, on which the largest rule is not spent."""
        result = self._apply(self.methods[0], points, pending)
        for rung, method in enumerate(self.methods[1:], 1):
            if aim is None or rung == 1:
                doubtful = ~(result.doubt <= (limit if aim is None else aim))
            else:  # a knot with no value so far seems to be out of the model's reach
                doubtful = result.doubt > (limit if method is self.methods[-1] else aim)
            pending = doubtful & (True if pending is None else pending)
            fresh = unless_idle(pending, functools.partial(self._apply, method, points, pending))
            result = choose(pending, fresh, result)
        return result._replace(doubt=result.doubt / limit)

    def _apply(self, method: Method, points: Points, pending: Pending) -> Integral:
        def one(points: Points) -> Integral:
            laws = self.laws(points)
            slots = [laws[slot] for slot in slot_indices(len(laws), self.part.order)]
            mean, doubt, requirements = method.integrate(slots)
            return Integral(mean, jnp.where(jnp.isfinite(mean[0]).all(), doubt, jnp.nan), requirements)

        most = self.budget.capacity(method.floats, method.tile)
        # A few hard queries must not cost as much as all of them would.
        few = most if pending is None or method.shares_work else max(8, len(pending) // 32)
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
