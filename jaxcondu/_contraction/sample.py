"""The rows that a contraction runs over."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._checks import Requirements, is_finite
from .._compiler import stored
from .._inputs import Numbers
from ..statistics import Elementary
from .fold import padded_length


class Sample(NamedTuple):
    x: Float[Numbers, "n ..."]
    # The responses for each part of the statistic.
    responses: tuple[Float[Numbers, "n ..."], ...]
    sample_weight: Float[Numbers, " n"] | None = None


class Rows(NamedTuple):
    """A sample made safe to compute on: rows that are not present hold a copy of one that is."""

    x: Float[Array, "n d"]
    responses: tuple[Float[Array, "n ..."], ...]
    sample_weight: Float[Array, " n"] | None
    present: Bool[Array, " n"]
    # Each row's place in the sample, for the calls that need it after a sort or a search.
    time: Int[Array, " n"] | None = None

    def without(self, stretches: Int[Array, "count 2"] | None) -> "Rows":
        """As one query sees them, if it leaves out the times from each stretch's first to its last."""
        if stretches is None:
            return self
        assert self.time is not None
        present = self.present
        for first, last in stretches:
            present &= (self.time < first) | (self.time > last)
        return self._replace(present=present)


def clean(sample: Sample, parts: tuple[Elementary, ...], timed: bool = False) -> tuple[Rows, Requirements]:
    """Pad the sample and overwrite its absent rows. The requirements are on the rows that count."""
    x, responses, sample_weight = jax.tree.map(jnp.asarray, sample)
    padding = (0, padded_length(len(x)) - len(x))
    present = jnp.pad(jnp.ones(len(x), bool) if sample_weight is None else sample_weight > 0, padding)
    first = 0 if sample_weight is None else jnp.argmax(present)

    def fill(data: Array) -> Array:
        padded = jnp.pad(data, [padding] + [(0, 0)] * (data.ndim - 1))
        return jnp.where(present, padded.T, jnp.where(present[first], data[first], 0)[..., None]).T

    x, responses = fill(x.reshape(len(x), -1)), tuple(map(fill, responses))
    mend = "holds NaN, infinity or a number too large for the float type. Give such rows `sample_weight` 0."
    requirements = {
        f"`x` {mend}": jnp.isfinite(x).all(),
        f"`y` {mend}": jnp.array([jnp.isfinite(y).all() for y in responses]).all(),
    }
    responses = tuple(part.prepare(y) for part, y in zip(parts, responses))
    for part, y in zip(parts, responses):
        requirements |= part.response_requirements(y)
    if sample_weight is not None:
        valid = is_finite(sample_weight) & (sample_weight >= 0)
        requirements["`sample_weight` must be finite and at least 0."] = valid.all()
        sample_weight = jnp.pad(sample_weight, padding)
    time = jnp.arange(len(present), dtype=jnp.int32) if timed else None
    return stored(Rows(x, responses, sample_weight, present, time)), requirements
