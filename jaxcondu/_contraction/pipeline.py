"""A whole call: check the rows, plan the stages, and pass the queries through them."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._budget import Budget
from .._checks import Requirements
from .._queries import Queries
from ..statistics import Statistic
from ..statistics._base import Outcome
from ..weights import Weights
from .assembly import Result
from .batching import Pending, choose, unless_idle
from .engines.base import Job
from .planning import plan, refusal
from .sample import Sample, clean
from .stages import Call, Demand, Stage


def require_rows(n: int, order: int) -> None:
    if n < order:
        raise ValueError(f"A statistic of order {order} needs that many rows, but `x` has n = {n}.")


class Contraction:
    def __init__(
        self,
        statistic: Statistic,
        weights: Weights,
        sample: Sample,
        queries: Queries,
        budget: Budget,
        influence: bool = False,
    ):
        n, d, parts = len(sample.x), queries.points[0].shape[1], statistic.parts()
        require_rows(n, statistic.order)
        weights.check(n, d)
        rows, self.requirements = clean(sample, parts, timed=influence or queries.omitted is not None)
        jobs = []
        for part, y in zip(parts, rows.responses):
            shared = part.order == 1 or (len(queries.points) == 1 and part.eligible(y) is None)
            jobs.append(Job(part, n, y.shape[1:], shared, queries.count, d, budget.split(len(parts))))
        self.call = Call(
            statistic, weights, rows, queries, jobs, sample.x.shape[1:], budget, n if influence else None
        )
        self.stages = plan(self.call)

    def run(self) -> tuple[Outcome, Requirements]:
        """The estimate at each query."""
        result, requirements = self.results()
        return result.outcome, requirements

    def results(self) -> tuple[Result, Requirements]:
        result: Result | None = None
        for stage in self.stages:
            pending, demand = self._admit(stage, None if result is None else ~result.done)
            if pending is None:
                result = stage.attempt(None, None)
            else:
                fresh = unless_idle(pending, functools.partial(stage.attempt, pending, demand))
                result = choose(pending & fresh.done, fresh, result or jax.tree.map(jnp.zeros_like, fresh))
        assert result is not None
        faulty = "The function in `weights` must return finite values of at least 0."
        return result, self._within_limit(result.done) | {faulty: ~result.faulty.any()}

    def survey(self) -> tuple[list[tuple[Array, Array]], Requirements]:
        """For each stage, the number of queries that it would take and their operations."""
        left, shares = jnp.ones(self.call.queries.count, bool), []
        for stage in self.stages:
            taken, demand = self._admit(stage, left)
            assert taken is not None
            shares.append((taken.sum(dtype=float), jnp.where(taken, stage.operations(demand), 0.0).sum()))
            left &= ~taken
        return shares, self._within_limit(~left)

    def _admit(self, stage: Stage, pending: Pending) -> tuple[Pending, Demand]:
        """The pending queries that fit the stage."""
        demand = stage.demand(pending)
        if demand is None:
            return pending, None
        pending = jnp.ones(len(demand), bool) if pending is None else pending
        fits = ~pending | (demand <= stage.capacity)
        # If some query is bound to be refused, spend nothing on the others.
        return pending & (fits.all() if stage is self.stages[-1] else fits), demand

    def _within_limit(self, done: Array) -> Requirements:
        size = f"more than {self.stages[-1].capacity:,}^{self.call.statistic.order}"
        return self.requirements | {refusal(size, self.call.budget.tuples): done.all()}
