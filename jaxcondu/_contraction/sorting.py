"""Sorting and compaction, in the forms that XLA runs quickly."""

import math

import jax
import jax.numpy as jnp
from jax.lax import population_count
from jaxtyping import Array, Bool, Float, Int

from .._numerics import to_bits


def argsort(values: Float[Array, " n"]) -> Int[Array, " n"]:
    """A stable order of the values, from the least."""
    bits = to_bits(jax.lax.stop_gradient(values))
    width = jnp.iinfo(bits.dtype).bits
    return argsort_bits(jnp.where(bits < 0, ~bits, bits | jnp.iinfo(bits.dtype).min), width)


def argsort_bits(keys: Int[Array, " n"], bits: int) -> Int[Array, " n"]:
    """A stable order by the keys' lowest `bits` bits.

    XLA:CPU sorts bare integers six times faster than keys with a payload. So this is a radix sort whose
    passes each sort one integer: a digit of the key, with the row's position below it.
    """
    n, width = len(keys), jnp.iinfo(keys.dtype).bits
    unsigned = keys.astype(f"uint{width}")
    position_bits = max(n - 1, 1).bit_length()
    positions = jnp.arange(n, dtype=unsigned.dtype)

    def sort_digit(order: Array, shift: Array) -> tuple[Array, None]:
        packed = jax.lax.sort((unsigned[order] >> shift << position_bits) | positions)
        return order[packed & (2**position_bits - 1)], None

    shifts = jnp.array(range(0, bits, width - position_bits), unsigned.dtype)
    return jax.lax.scan(sort_digit, jnp.arange(n), shifts)[0]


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
