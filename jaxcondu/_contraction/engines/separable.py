"""The engines that are one fold over the rows, and so cost n a query."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int

from ...statistics import Ranked, SumOfProducts
from ...statistics._base import ONE
from ..batching import take, unless_idle
from ..fold import Last, Term, fold, state_size
from .base import Block, Engine, Job, Sums, Vectors, leading


class Separable(Engine):
    """For h = Σ_t c_t Π_j f_tj(y_j). A column of the fold is one slot's weights times one factor."""

    name = "separable"

    def __init__(self, job: Job):
        assert isinstance(job.statistic, SumOfProducts | Ranked)
        self.statistic = job.statistic
        self.terms, self.coefficients = zip(*self._expand(job.slots))
        self.denominator = tuple((slot, ONE) for slot in job.slots)
        parts = state_size([self.denominator, *self.terms])
        self.queries = job.tile(2 * job.n * parts * job.outputs)
        self.operations = job.n * parts * job.order
        self.effort = self.operations / 8

    def _expand(self, slots: tuple[int, ...]) -> list[tuple[Term, object]]:
        assert isinstance(self.statistic, SumOfProducts)
        return [(tuple(zip(slots, factors)), c) for factors, c in self.statistic.terms().items()]

    def bind(self, block: Block) -> Callable[[Vectors], Sums]:
        return lambda weights: self._sums(block.y, weights)

    def _sums(self, y: Array, weights: Vectors) -> Sums:
        if self.statistic.shift_invariant is True:
            y -= _centre(*stop_gradient((y, weights[0])))
        terms = [self.denominator, *self.terms]

        def sums(*factors: Array) -> Array:
            columns = {(slot, ONE): weight for slot, weight in enumerate(weights)}
            for slot, weight in enumerate(weights):
                for f, factor in enumerate(factors):
                    # A far outlier's factor may overflow where its weight is 0.
                    columns[slot, f] = weight * jnp.where((weight == 0) & jnp.isinf(factor), 0, factor)
            return jnp.stack(fold(columns, terms))

        factors = jax.vmap(self.statistic.factors, out_axes=-1)(y)
        signature = ",".join(["(n)"] * len(factors)) + "->(terms)"
        totals = jnp.vectorize(sums, signature=signature)(*factors) if factors else sums()
        denominator, *values = jnp.moveaxis(totals, -1, 0)
        weighted = [jnp.asarray(c, y.dtype) * value for c, value in zip(self.coefficients, values)]
        return sum(weighted[1:], weighted[0]), denominator.ravel()[0]


class Ordered(Separable):
    """For an h that is a sum of products once it is known which slot holds the highest response."""

    name = "ordered"
    needs_order = True

    def _expand(self, slots: tuple[int, ...]) -> list[tuple[Term, object]]:
        assert isinstance(self.statistic, Ranked)
        return [
            (tuple(Last(column) if slot == top else column for slot, column in enumerate(zip(slots, factors))), c)
            for (top, factors), c in self.statistic.terms().items()
        ]

    def bind(self, block: Block) -> Callable[[Vectors], Sums]:
        assert isinstance(self.statistic, Ranked)
        forward = super().bind(block)
        if not self.statistic.jumps_at_ties:
            return forward
        tied, mirror = _mirror_ties(jnp.where(block.present, leading(block.y), jnp.nan))

        def sums(weights: Vectors) -> Sums:
            """Ties count half each way, so the mean over two opposite ways of breaking them is exact."""
            numerator, denominator = forward(weights)
            mirrored = unless_idle(tied, lambda weights: forward(take(weights, mirror))[0], weights)
            return jnp.where(tied, (numerator + mirrored) / 2, numerator), denominator

        return sums


def _centre(y: Float[Array, "n ..."], weight: Float[Array, " n"]) -> Float[Array, "..."]:
    """The weighted mean, about which expanded differences do not cancel.

    A second pass corrects its rounding error, so that equal responses become exactly 0.
    """
    columns = list(y.reshape(len(y), -1).T)

    def totals(columns: Sequence[Array]) -> Array:
        return jnp.stack(fold(columns, [(index,) for index in range(len(columns))]))

    first = totals([weight, *(weight * column for column in columns)])
    total = jnp.maximum(first[0], jnp.finfo(y.dtype).tiny)
    mean = first[1:] / total
    mean += totals([weight * (column - centre) for column, centre in zip(columns, mean)]) / total
    return mean.reshape(y.shape[1:])


def _mirror_ties(values: Float[Array, " n"]) -> tuple[Bool[Array, ""], Int[Array, " n"]]:
    """Whether sorted values have ties, and the permutation that reverses each run of them."""
    repeats, position = values[1:] == values[:-1], jnp.arange(len(values))
    first = jax.lax.cummax(jnp.where(jnp.pad(repeats, (1, 0)), 0, position))
    last = jax.lax.cummin(jnp.where(jnp.pad(repeats, (0, 1)), len(values), position), reverse=True)
    return repeats.any(), first + last - position
