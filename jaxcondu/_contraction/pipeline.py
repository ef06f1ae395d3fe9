"""The steps that every estimate takes: select rows, weigh, balance, contract and finish."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from .._budget import Budget
from .._checks import Requirements
from .._queries import Queries
from ..statistics import Statistic
from ..statistics._base import Outcome
from ..weights import Weights
from .batching import choose, map_pending, map_tiles, unless_idle
from .engines.base import Job
from .engines.masked import Masked
from .grid import cross
from .planning import plan, refusal
from .sample import Rows, Sample, clean
from .search import build_index
from .stages import AllRows, Filtered, Result, Searched, Stage


class Contraction:
    """One call's rows, queries and plan."""

    def __init__(self, statistic: Statistic, weights: Weights, sample: Sample, queries: Queries, budget: Budget):
        self.points = queries.as_tuples()
        n, (count, d) = len(sample.x), self.points[0].shape
        if n < statistic.order:
            raise ValueError(f"A statistic of order {statistic.order} needs that many rows, but `x` has n = {n}.")
        weights.check(n, d)
        parts = statistic.parts()
        self.rows, self.requirements = clean(sample, parts)
        diagonal, share = len(self.points) == 1, budget.split(len(parts))
        jobs = [
            Job(part, n, y.shape[1:], part.order == 1 or diagonal and part.eligible(y) is None, count, d, share)
            for part, y in zip(parts, self.rows.responses)
        ]
        self.stages = plan(statistic, weights, jobs, sample.x.shape[1:])
        self.budget, self.order = budget, statistic.order
        self.axes = None
        last = self.stages[-1]
        if queries.crossed and type(last) is AllRows and {part.order for part in parts} == {2} and count:
            # With few neighbours, each cell's own tuples can be cheaper than all n² of them.
            local = sum(engine.effort for engine in self.stages[0].engines) * len(queries.points[1])
            if len(self.stages) == 1 or local > sum(engine.effort for engine in last.engines):
                self.stages, self.axes = [last], queries.points

    def run(self) -> tuple[Outcome, Requirements]:
        """The estimate at each query."""
        if len(self.stages) == 1 and self.axes is None and not isinstance(self.stages[0], Filtered):
            result = map_tiles(self.stages[0].bind(self.rows), self.points, self.stages[0].queries)
        else:
            result = self._run_in_stages()
        too_large = refusal(f"more than {self.stages[-1].capacity:,}^{self.order}", self.budget.tuples)
        return result.outcome, self.requirements | {
            too_large: result.done.all(),
            "The function in `weights` must return finite values of at least 0.": ~result.faulty.any(),
        }

    def _run_in_stages(self) -> Result:
        result = None
        if self.axes is not None:
            assert isinstance(self.stages[0], AllRows)
            result = cross(self.stages[0], self.rows, *map(jnp.asarray, self.axes))
        searched = None
        for stage in self.stages:
            pending = jnp.ones(len(self.points[0]), bool) if result is None else ~result.done
            source, items, demand = self.rows, self.points, None
            if isinstance(stage, Searched):
                searched = searched or self._search(stage)
                source, items, demand = searched
            elif isinstance(stage, Filtered):
                most = self.budget.capacity(16 * self.rows.x.size * len(self.points), max(16, 2**19 // len(self.rows.x)))
                demand = map_pending(lambda points, stage=stage: stage.demand(self.rows, points), items, pending, most)
            if demand is not None:
                fits = ~pending | (demand <= stage.capacity)
                # If some query is bound to be refused, spend nothing on the others.
                pending &= fits.all() if stage is self.stages[-1] else fits

            def attempt(stage: Stage = stage, source=source, items=items, pending=pending, demand=demand) -> Result:
                return map_pending(stage.bind(source), items, pending, stage.queries, demand)

            fresh = unless_idle(pending, attempt)
            taken = pending & fresh.done
            result = choose(taken, fresh, jax.tree.map(jnp.zeros_like, fresh) if result is None else result)
        assert result is not None
        return result

    def _search(self, stage: Searched) -> tuple:
        index = build_index(self.rows)

        def survey(points: tuple[Array, ...]) -> tuple[Array, Array]:
            radii = index.radii(stage.weights, points)
            return radii, index.touched(points, radii).sum()

        blocks = index.low.shape[1]
        most = self.budget.capacity(16 * (index.low.size + (stage.weights.population or 0) * len(index.low)) * len(self.points), max(16, 2**18 // blocks))
        radii, demand = map_tiles(survey, jax.lax.stop_gradient(self.points), most)
        return index, (self.points, radii), demand
