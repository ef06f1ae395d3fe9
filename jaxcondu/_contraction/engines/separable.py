"""The engines that are one fold over the rows, and so cost n a query."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int

from ...statistics import Ranked, SumOfProducts
from ...statistics._base import ONE
from ..batching import take, unless_idle
from ..fold import Last, Term, fold, state_size
from .base import Block, Engine, Job, Sums, Vectors, Weighed, leading


class Separable(Engine):
    """For h = Σ_t c_t Π_j f_tj(y_j). A column of the fold is one slot's weights times one factor."""

    name = "separable"

    def __init__(self, job: Job):
        assert isinstance(job.statistic, SumOfProducts | Ranked)
        self.statistic = job.statistic
        self.terms, self.coefficients = zip(*self._expand(job.slots))
        self.denominator = tuple((slot, ONE) for slot in job.slots)
        parts = state_size([self.denominator, *self.terms])
        super().__init__(job, 2 * job.n * parts * job.outputs)
        self.operations = job.n * parts * job.order
        self.effort = self.operations / 8

    def _expand(self, slots: tuple[int, ...]) -> list[tuple[Term, object]]:
        assert isinstance(self.statistic, SumOfProducts)
        return [(tuple(zip(slots, factors)), c) for factors, c in self.statistic.terms().items()]

    def bind(self, block: Block) -> Callable[[Weighed], Sums]:
        return lambda weights: self._sums(block.y, weights)

    def _sums(self, y: Array, weights: Weighed) -> Sums:
        columns = _columns(y)
        centre = _centre(*stop_gradient((columns, weights))) if self.statistic.shift_invariant is True else None
        terms = [self.denominator, *self.terms]

        def column(inputs: tuple[Vectors, Sequence[Array]], name: tuple[int, int]) -> Array:
            slot, f = name
            weight = weights.scale(slot, inputs[0][slot])
            if f == ONE:
                return weight
            if centre is None:
                return weight * inputs[1][f]
            # A far outlier's powers could overflow where its weight is 0.
            centred = [jnp.where(weight == 0, 0, values - mean) for values, mean in zip(inputs[1], centre)]
            responses: Any = centred[0] if y.ndim == 1 else tuple(centred)
            return weight * jax.vmap(self.statistic.factors)(responses)[f]

        def sums(*data: Array) -> Array:
            return jnp.stack(fold((weights.vectors, data), terms, column))

        data = jax.vmap(self.statistic.factors, out_axes=-1)(y) if centre is None else columns
        signature = ",".join(["(n)"] * len(data)) + "->(terms)"
        totals = jnp.vectorize(sums, signature=signature)(*data) if data else sums()
        denominator, *values = jnp.moveaxis(totals, -1, 0)
        weighted = [jnp.asarray(c, y.dtype) * value for c, value in zip(self.coefficients, values)]
        return functools.reduce(jnp.add, weighted), denominator.ravel()[0]


class Ordered(Separable):
    """For an h that is a sum of products once it is known which slot holds the highest response."""

    name = "ordered"
    needs_order = True

    def _expand(self, slots: tuple[int, ...]) -> list[tuple[Term, object]]:
        assert isinstance(self.statistic, Ranked)
        return [
            (
                tuple(Last(column) if slot == top else column for slot, column in enumerate(zip(slots, factors))),
                c,
            )
            for (top, factors), c in self.statistic.terms().items()
        ]

    def bind(self, block: Block) -> Callable[[Weighed], Sums]:
        assert isinstance(self.statistic, Ranked)
        forward = super().bind(block)
        if not self.statistic.jumps_at_ties:
            return forward
        tied, mirror = _mirror_ties(jnp.where(block.present, leading(block.y), jnp.nan))

        def sums(weights: Weighed) -> Sums:
            """Ties count half each way, so the mean over two opposite ways of breaking them is exact."""
            numerator, denominator = forward(weights)
            mirrored = unless_idle(
                tied,
                lambda weights: forward(Weighed(take(weights.vectors, mirror), weights.scales))[0],
                weights,
            )
            return jnp.where(tied, (numerator + mirrored) / 2, numerator), denominator

        return sums


def _columns(y: Float[Array, "n ..."]) -> list[Float[Array, " n"]]:
    return list(y.reshape(len(y), -1).T)


def _centre(columns: Sequence[Array], weights: Weighed) -> Float[Array, " columns"]:
    """The columns' weighted means in the first slot, about which expanded differences do not cancel.

    A second pass corrects the rounding error, so that equal responses become exactly 0.
    """

    def correct(means: Array) -> Array:
        def column(inputs: tuple[Array, Sequence[Array]], index: int) -> Array:
            weight = weights.scale(0, inputs[0])
            return weight if index == ONE else weight * (inputs[1][index] - means[index])

        total, *sums = fold(
            (weights.vectors[0], columns), [(ONE,), *((index,) for index in range(len(columns)))], column
        )
        return means + jnp.stack(sums) / jnp.maximum(total, jnp.finfo(total.dtype).tiny)

    return correct(correct(jnp.zeros(len(columns), columns[0].dtype)))


def _mirror_ties(values: Float[Array, " n"]) -> tuple[Bool[Array, ""], Int[Array, " n"]]:
    """Whether sorted values have ties, and the permutation that reverses each run of them."""
    repeats, position = values[1:] == values[:-1], jnp.arange(len(values))
    first = jax.lax.cummax(jnp.where(jnp.pad(repeats, (1, 0)), 0, position))
    last = jax.lax.cummin(jnp.where(jnp.pad(repeats, (0, 1)), len(values), position), reverse=True)
    return repeats.any(), first + last - position
