"""The choice of stages, from declared structure and sizes alone."""

import math

from ..weights import Joint
from .engines.masked import EVALUATION, Local, Masked
from .search import index_for
from .stages import AllRows, AllTuples, Call, Crossed, Filtered, Searched, Stage

# Beyond this many covariates, bounding boxes exclude too few rows.
_MOST_SEARCHED = 5


def plan(call: Call) -> list[Stage]:
    """The stages to try in turn. Raises if every query is sure to pass the budget's limit."""
    n, queries, limit = call.jobs[0].n, call.jobs[0].queries, call.budget.tuples
    if isinstance(call.weights, Joint):
        if n**call.statistic.order * queries > limit:
            raise ValueError(refusal(f"{n:,}^{call.statistic.order} × {queries:,} queries", limit))
        return [AllTuples(call)]

    weights, everything = call.product_weights, AllRows(call)
    order = max((engine.job.order for engine in everything.engines if isinstance(engine, Masked)), default=0)
    least = (weights.neighbours or 0) if weights.local else n
    if least**order > limit:
        raise ValueError(refusal(f"{least:,}^{order}", limit))
    if not queries:
        return [everything]
    feasible = n**order <= limit
    stages: list[Stage] = _local_stages(call, everything, feasible) if weights.local else [everything]

    if call.queries.crossed and feasible and call.series is None and {job.order for job in call.jobs} == {2}:
        # With few rows in reach, each cell's own tuples can still be cheaper than all n² of them.
        cells = len(call.queries.points[1]) * sum(engine.effort for engine in stages[0].engines)
        if stages[0] is everything or cells > sum(engine.effort for engine in everything.engines):
            return [Crossed(call), everything]
    return stages


def _local_stages(call: Call, everything: AllRows, feasible: bool) -> list[Stage]:
    """The stages for weights that are zero on most rows."""
    job, count = call.jobs[0], call.product_weights.neighbours
    # Choosing neighbours takes about as long as ten plain weights.
    weighing = len(call.points) * job.n * ((job.d + 1) / 2 + (10 if count else 0))
    effort = weighing + sum(engine.effort for engine in everything.engines)
    only_masked = all(isinstance(engine, Masked) or not engine.needs_order for engine in everything.engines)

    # The most rows for which visiting a query's own tuples is both allowed and the quicker way.
    local = [engine for engine in Filtered(call, job.n).engines if isinstance(engine, Local)]
    quicker = [effort / (EVALUATION * engine.visits(1)) if feasible else math.inf for engine in local]
    roots = (min(tuples, call.budget.tuples) ** (1 / engine.job.order) for engine, tuples in zip(local, quicker))
    capacity = int(min([job.n, *roots]) + 1e-9)

    stages: list[Stage] = [Searched(call, room) for room in _search_rooms(call, capacity, bool(local), effort)]
    slots = len(call.points)
    # Filtering weighs every row, and so pays only where the tuples are the larger cost.
    if feasible and not (local and capacity >= (count or 0) and effort > 5 * weighing + 50 * job.n):
        return [*stages, everything]
    # Only ties can crowd a neighbourhood, which is too rare to compile a further stage for.
    if count and feasible and only_masked:
        capacity = job.n
    if not stages or job.d > 1 or stages[-1].capacity + 8 * slots < capacity * slots:
        stages = [*stages[: 1 if count or job.n > 2**15 else 0], Filtered(call, capacity)]
    return [*stages, everything] if feasible and capacity < job.n else stages


def _search_rooms(call: Call, population: int, visits: bool, effort: float) -> list[int]:
    """How many rows each searching stage may read. There is none where the index would not repay its cost."""
    job, count, slots = call.jobs[0], call.product_weights.neighbours, len(call.points)
    n, index = job.n, index_for(job.d)
    if job.d > _MOST_SEARCHED or job.queries * effort < 1000 * n or effort < 2**14:
        return []
    if count and call.queries.omitted is not None:  # an index would count the omitted rows as neighbours
        return []
    if index.tight and visits and not count:
        # Tuples are formed only as far as a window's rows go, so one stage serves all populations.
        return [slots * population]
    first = index.room(count or max(n / 1024, 32), len(call.rows.x), job.d, slots)
    # Reading a row through the index takes several times as long as weighing it in place.
    most = min(population * (slots if index.tight else 1), n // (2 if count else 8)) // (8 * slots) * (8 * slots)
    second = min(most, 8 * first) if count else most
    if first > most:
        return []
    return [first, second] if second >= 2 * first and n > 8192 and not (count and index.tight) else [first]


def refusal(size: str, limit: float) -> str:
    return (
        f"This call would visit {size} tuples, and the limit is {limit:.0e}. It would cost about n a query with "
        "a built-in or `Separable` statistic, and c^k with weights that are zero on all but c rows, such as "
        "`Nearest(c)`. To run it as it is, pass `budget=jaxcondu.Budget(tuples=...)` with a higher limit."
    )
