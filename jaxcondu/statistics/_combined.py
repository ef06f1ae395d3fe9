"""Functions of several statistics."""

from collections.abc import Callable, Iterator

from .._checks import require_instance
from .._inputs import as_function
from ._base import Elementary, Outcome, Statistic, apply_where_defined


class Combined(Statistic):
    """A function of several statistics under the same weights.

    Its order is the largest of theirs, and one of lower order reads the first slots of a query. It is
    undefined where one of them is, or where `fn` is not finite.

    Args:
        fn: takes one query's estimate of each statistic.
        statistics: the statistics, which may be combined ones.
    """

    fn: Callable
    statistics: tuple[Statistic, ...]

    def __init__(self, fn: Callable, *statistics: Statistic):
        for statistic in statistics or [None]:
            require_instance(statistic, Statistic, "statistics", "Mean()")
        self.fn = as_function(fn, "fn")
        self.statistics = statistics

    @property
    def order(self) -> int:
        return max(statistic.order for statistic in self.statistics)

    def parts(self) -> tuple[Elementary, ...]:
        return tuple(part for statistic in self.statistics for part in statistic.parts())

    def assemble(self, means: Iterator[Outcome]) -> Outcome:
        return apply_where_defined(self.fn, *(statistic.assemble(means) for statistic in self.statistics))
