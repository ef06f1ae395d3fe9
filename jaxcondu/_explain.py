"""Which engines a call would use, and what it would cost."""

from typing import Any, NamedTuple

from jaxtyping import Array

from ._budget import DEFAULT_BUDGET, Budget
from ._checks import Requirements, compiled
from ._contraction.pipeline import Contraction
from ._contraction.sample import Sample
from ._estimate import as_problem
from ._queries import Queries
from .statistics import Statistic
from .weights import Weights


class Explanation(NamedTuple):
    """The result of `explain`."""

    # The engine that takes the most queries. Those of a `Combined` statistic's parts are joined by " + ".
    engine: str
    # Multiply-adds for the whole call, roughly.
    operations: float
    # How many queries each engine takes. Crowded windows can go to another engine than sparse ones.
    queries: dict[str, int]


def explain(
    statistic: Statistic,
    weights: Weights,
    x: Any,
    y: Any,
    at: Any,
    *,
    sample_weight: Any = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Explanation:
    """Say which engine `estimate` would use with these arguments, and what it would cost.

    It counts the rows in each window but forms no tuples. It raises where `estimate` would, and as it returns
    Python values it cannot be traced.

    Example:
        >>> import numpy as np, jaxcondu as cu
        >>> x = y = np.linspace(0, 1, 5000)
        >>> spread = cu.statistics.Custom(lambda a, b, c: abs(a + b - 2 * c), order=3)
        >>> cu.explain(spread, cu.weights.Nearest(10), x, y, at=[0.2, 0.7]).engine
        'local masked'
    """
    sample, queries = as_problem(statistic, weights, x, y, at, sample_weight, budget)
    shares = _survey(statistic, weights, sample, queries, budget)
    counts: dict[str, int] = {}
    for (_, name), (count, _) in shares.items():
        if count or not queries.count:
            counts[name] = counts.get(name, 0) + int(count)
    return Explanation(max(counts, key=counts.__getitem__), sum(float(cost) for _, cost in shares.values()), counts)


@compiled
def _survey(
    statistic: Statistic, weights: Weights, sample: Sample, queries: Queries, budget: Budget
) -> tuple[dict[tuple[int, str], tuple[Array, Array]], Requirements]:
    contraction = Contraction(statistic, weights, sample, queries, budget)
    shares, requirements = contraction.survey()
    names = (
        stage.label.format(" + ".join(dict.fromkeys(engine.name for engine in stage.engines)))
        for stage in contraction.stages
    )
    return dict(zip(enumerate(names), shares)), requirements
