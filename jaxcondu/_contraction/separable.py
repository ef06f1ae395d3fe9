"""The separable engine: a sum of products costs n a query."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics import product
from ..statistics import SumOfProducts
from ..statistics._base import ONE
from .block import Block
from .fold import Term, fold


def separable(statistic: SumOfProducts, block: Block) -> tuple[Float[Array, "..."], Float[Array, ""]]:
    """The numerator and the denominator."""
    y = _centred(block) if statistic.shift_invariant is True else block.y
    terms = fold_terms(statistic, block.slots)

    def column(weight: Array, factor: Array) -> Array:
        # A far outlier's factor may overflow where its weight is 0.
        return jnp.where(jnp.isfinite(factor) | (weight != 0), factor, 0) * weight

    def sums(*factors: Array) -> Array:
        columns = {
            (slot, f): block.weights[slot] if f == ONE else column(block.weights[slot], factors[f])
            for term in terms
            for slot, f in term
        }
        return jnp.stack(fold(columns, terms))

    factors = jax.vmap(statistic.factors, out_axes=-1)(y)
    elementwise = jnp.vectorize(sums, signature=",".join(["(n)"] * len(factors)) + "->(terms)")
    denominator, *values = jnp.moveaxis(elementwise(*factors), -1, 0)
    weighted = [jnp.asarray(c, y.dtype) * value for c, value in zip(statistic.terms().values(), values)]
    return sum(weighted[1:], weighted[0]), denominator.ravel()[0]


def fold_terms(statistic: SumOfProducts, slots: tuple[int, ...]) -> list[Term]:
    """The denominator and the statistic's terms, over columns named by their weights and their factor."""
    return [tuple(zip(slots, factors)) for factors in [(ONE,) * len(slots), *statistic.terms()]]


def _centred(block: Block) -> Float[Array, "n ..."]:
    """The responses less their weighted mean in the first slot, so that expanded powers do not cancel.

    A second pass corrects the mean's rounding error, which leaves equal responses at exactly 0.
    """
    weight, y = jax.lax.stop_gradient((block.weights[0], block.y))
    total = jnp.maximum(weight.sum(), jnp.finfo(y.dtype).tiny)
    mean = product("n,n...->...", weight, y) / total
    mean += (weight * (y - mean).T).sum(-1) / total
    return block.y - mean
