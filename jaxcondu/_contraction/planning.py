"""The choice of stages, from declared structure and sizes alone."""

import math
from collections.abc import Sequence

from ..statistics import Statistic
from ..weights import Joint, ProductWeights, Weights
from .engines.base import Job
from .engines.masked import EVALUATION, Local, Masked
from .engines.separable import Separable
from .search import block_size
from .stages import AllRows, AllTuples, Filtered, Searched, Stage

# Beyond this many covariates, bounding boxes exclude too few rows.
_MOST_SEARCHED = 5


def plan(statistic: Statistic, weights: Weights, jobs: Sequence[Job], point_shape: tuple[int, ...]) -> list[Stage]:
    """The stages to try in turn. Raises if every query is sure to pass the budget's limit."""
    n, queries, limit = jobs[0].n, jobs[0].queries, jobs[0].budget.tuples
    if isinstance(weights, Joint):
        if n**statistic.order * queries > limit:
            raise ValueError(refusal(f"{n:,}^{statistic.order} × {queries:,} queries", limit))
        return [AllTuples(statistic, weights, jobs, point_shape)]

    assert isinstance(weights, ProductWeights)
    everything = AllRows(statistic, weights, jobs)
    order = max((job.order for job, engine in zip(jobs, everything.engines) if isinstance(engine, Masked)), default=0)
    least = (weights.population or 0) if weights.local else n
    if least**order > limit:
        raise ValueError(refusal(f"{least:,}^{order}", limit))
    feasible = n**order <= limit
    if not weights.local:
        return [everything]

    # Selecting neighbours takes about as long as ten plain weights.
    vectors = len(set(max(jobs, key=lambda job: job.order).slots))
    weighing = vectors * (jobs[0].d + 1) / 2 + (10 * vectors if weights.population else 0)
    effort = weighing * n + sum(engine.effort for engine in everything.engines)

    # The largest population at which visiting a query's own tuples is both allowed and the quicker way.
    capacity = n
    for engine in Filtered(statistic, weights, jobs, n).engines:
        if isinstance(engine, Local):
            tuples = effort * engine.orderings / (EVALUATION * engine.job.outputs) if feasible else math.inf
            capacity = min(capacity, int(min(tuples, limit) ** (1 / engine.job.order) + 1e-9))

    stages: list[Stage] = [
        Searched(statistic, weights, jobs, blocks, block_size(n))
        for blocks in _search_capacities(weights, jobs[0], vectors, capacity, effort)
    ]
    linear = all(isinstance(engine, Separable) or job.order == 1 for job, engine in zip(jobs, everything.engines))
    if not feasible or (not linear and capacity >= least and effort > 40 * weighing * n):
        stages = [*stages[:1], Filtered(statistic, weights, jobs, capacity)]
        feasible &= capacity < n
    return [*stages, everything] if feasible else stages


def _search_capacities(weights: ProductWeights, job: Job, vectors: int, most_rows: int, effort: float) -> list[int]:
    """How many blocks each searching stage may read. There is none where the index would not repay its cost."""
    n, d, size = job.n, job.d, block_size(job.n)
    if d > _MOST_SEARCHED or job.queries * effort < 1000 * n or effort < 2**13:
        return []

    def blocks_for(population: float) -> int:
        """A box of this population overlaps the blocks within one block's side of it."""
        return math.ceil(vectors * 1.2**d * ((population / size) ** (1 / d) + 1) ** d + vectors)

    first = blocks_for(weights.population or max(n / 2048, size))
    most = min(most_rows, n // (2 if weights.population else 6)) // size
    ladder = [first, min(most, 8 * first) if weights.population else most]
    return [] if first > most else ladder if ladder[1] >= 2 * first and n > 8192 else ladder[:1]


def refusal(size: str, limit: float) -> str:
    return (
        f"This call would visit {size} tuples, and the limit is {limit:.0e}. It would cost n a query with a "
        "built-in or `Separable` statistic, and c^k with weights that are zero on all but c rows, such as "
        "`Nearest(c)`. To run it as it is, pass `budget=jaxcondu.Budget(tuples=...)` with a higher limit."
    )
