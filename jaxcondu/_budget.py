"""How much memory and work a call may use."""

import dataclasses
import math

import jax


@dataclasses.dataclass(frozen=True)
class Budget:
    """Limits on one call.

    Args:
        memory: bytes for intermediate arrays, from which every tile and batch is sized. The default is
            1 GiB on a CPU and 8 GiB on an accelerator. One query's weights are held whatever it is.
        tuples: the most tuples, n^k, that a call may visit one by one. A larger job is refused at once.
    """

    memory: float | None = None
    tuples: float = 1e11

    def __post_init__(self) -> None:
        if self.memory is not None and not 0 < self.memory < math.inf:
            raise ValueError(f"`memory` must be a positive number of bytes, not {self.memory!r}.")
        if not self.tuples > 0:
            raise ValueError(f"`tuples` must be positive, not {self.tuples!r}.")

    def _bytes(self) -> float:
        return self.memory or (2**30 if jax.default_backend() == "cpu" else 2**33)

    def split(self, ways: int) -> "Budget":
        return dataclasses.replace(self, memory=self._bytes() / ways)

    def capacity(self, floats: float, cached: float = math.inf) -> int:
        """How many items of this many floats fit at once.

        A CPU is fastest on work that stays in its cache, so there the count is at most `cached`.
        """
        count = self._bytes() / (floats * jax.dtypes.canonicalize_dtype(float).itemsize)
        return max(1, int(min(count, cached) if jax.default_backend() == "cpu" else count))


# Frozen, so that one instance can be every function's default.
DEFAULT_BUDGET = Budget()


def even_tile(length: int, most: int) -> int:
    """A tile size, `most` at the largest, that covers `length` with little padding."""
    if length <= most or most < 64:
        return math.ceil(length / math.ceil(length / most))
    # Long tiles are a whole number of vector registers.
    least = min(most * 3 // 4, length // math.ceil(length / most) - 1)
    return min(range(most // 16 * 16, least, -16), key=lambda size: -length % size + length / size)
