"""Sorting and compaction, in the forms that XLA runs quickly."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.lax import bitcast_convert_type, population_count
from jaxtyping import Array, Bool, Float, Int

from .._numerics import to_bits


def argsort(values: Float[Array, " n"]) -> Int[Array, " n"]:
    """A stable order of the values, from the least."""
    bits = to_bits(jax.lax.stop_gradient(values))
    return argsort_bits(jnp.where(bits < 0, ~bits, bits | jnp.iinfo(bits.dtype).min))


def argsort_bits(keys: Int[Array, " n"]) -> Int[Array, " n"]:
    """A stable order of the keys, read as unsigned.

    XLA:CPU sorts bare integers six times faster than keys with a payload. So each 32-bit word of the keys is
    sorted as the upper half of an integer whose lower half is the row's position.
    """
    positions = jnp.arange(len(keys), dtype=jnp.uint32)

    def by_word(word: Array) -> Array:
        halves = jnp.stack([positions, word], 1)
        with jax.enable_x64(True):
            ordered = bitcast_convert_type(jax.lax.sort(bitcast_convert_type(halves, jnp.uint64)), jnp.uint32)
        return ordered[:, 0].astype(int)

    lowest, *higher = bitcast_convert_type(keys, jnp.uint32).reshape(len(keys), keys.itemsize // 4).T
    return functools.reduce(lambda order, word: order[by_word(word[order])], higher, by_word(lowest))


def compact(mask: Bool[Array, " n"], capacity: int) -> tuple[Int[Array, " capacity"], Bool[Array, " capacity"]]:
    """Up to `capacity` positions where the mask is true, in no set order, and which entries hold one.

    The mask is packed into words, so that only 1/32 of it has to be summed.
    """
    width = math.ceil(len(mask) / 32)
    flags = jnp.pad(mask, (0, 32 * width - len(mask))).reshape(32, width).astype(jnp.uint32)
    words = sum((flag << bit for bit, flag in enumerate(flags[1:], 1)), flags[0])
    counts = population_count(words).astype(jnp.int32)
    ends, wanted = jnp.cumsum(counts), jnp.arange(capacity, dtype=jnp.int32)
    column = jnp.cumsum(jnp.zeros_like(wanted).at[ends[:-1]].add(1, mode="drop"))
    word, skipped = words[column], (wanted - (ends - counts)[column]).astype(jnp.uint32)
    # The highest bit with no more than `skipped` set bits below it.
    bit = jnp.zeros_like(word)
    for step in (16, 8, 4, 2, 1):
        bit = jnp.where(population_count(word << (32 - step - bit)) <= skipped, bit + step, bit)
    found = wanted < ends[-1]
    return jnp.where(found, bit.astype(jnp.int32) * width + column, 0), found
