"""The mean of one h at many queries. Each way to it takes the queries that the one before left in doubt."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .._budget import Budget
from .._contraction.batching import Pending, choose, map_pending, unless_idle
from .._contraction.engines.base import slot_indices
from ..laws import Finite, Law
from ..laws._base import Continuous
from ..statistics import Elementary
from .integrals import Accuracy, Integral, Method
from .methods import Problem

# A covariate for each slot, or one for all of them. They may have a first axis of queries.
Points = Sequence[Array]


@dataclasses.dataclass
class Ladder:
    part: Elementary
    # One query's law for each slot, or one for all of them.
    laws: Callable[[Points], Sequence[Law]]
    # The numbers that determine those laws, as in `Model`, or None.
    summary: Callable[[Points], Any]
    points: Points
    accuracy: Accuracy
    budget: Budget

    def __post_init__(self) -> None:
        self.example = [jnp.zeros_like(slot, shape=slot.shape[1:]) for slot in self.points]
        shared = _nodes_are_shared(lambda points: self.laws(points)[0], self.points)
        self.problem = Problem(self.part, self.laws(self.example)[0], shared, self.accuracy)
        self.methods = self.problem.methods()

    def law_at(self, point: Array) -> Continuous:
        law = self.laws([point])[0]
        assert isinstance(law, Continuous)
        return law

    def climb(self, points: Points, pending: Pending, limit: ArrayLike) -> Integral:
        """With doubts in units of `limit`."""
        result = self._apply(self.methods[0], points, pending)
        for method in self.methods[1:]:
            pending = ~(result.doubt <= limit) & (True if pending is None else pending)
            fresh = unless_idle(pending, functools.partial(self._apply, method, points, pending))
            result = choose(pending & ~(fresh.doubt > result.doubt), fresh, result)
        return result._replace(doubt=result.doubt / limit)

    def _apply(self, method: Method, points: Points, pending: Pending) -> Integral:
        def one(points: Points) -> Integral:
            laws = self.laws(points)
            slots = [laws[slot] for slot in slot_indices(len(laws), self.part.order)]
            mean, doubt, requirements = method.integrate(slots)
            return Integral(mean, jnp.where(jnp.isfinite(mean[0]).all(), doubt, jnp.nan), requirements)

        most = self.budget.capacity(method.held or method.floats, method.tile)
        if pending is not None and not method.shares_work:
            # A few hard queries must not cost as much as all of them would.
            most = min(most, max(8, min(len(pending) // 32, 2**28 // method.floats), 2**18 // method.floats))
        return map_pending(one, points, pending, most)


def _nodes_are_shared(law_at: Callable[[Points], Law], points: Points) -> bool:
    """Whether the point changes only the nodes' weights, as it does in a posterior."""

    def node(point: Points) -> tuple[Any, Any]:
        law = law_at(point)
        if isinstance(law, Continuous):
            y, log_ratio = law.transport(z := jnp.zeros(law.dimension))
            return y, (log_ratio, law.inside(z, 1))
        return (law.values, law.probabilities) if isinstance(law, Finite) else (None, None)

    def varies(index: int) -> bool:
        try:
            jax.eval_shape(jax.vmap(lambda point: node(point)[index], out_axes=None), points)
        except ValueError:  # it has an axis of points
            return True
        return False

    return varies(1) and not varies(0)
