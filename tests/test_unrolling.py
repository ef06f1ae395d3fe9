"""Writing out a function's short reductions changes neither its value nor its gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcondu._contraction.engines.unrolling import unrolled


@pytest.mark.parametrize(
    "function",
    [
        lambda a: jnp.linalg.norm(a),
        lambda a: a.prod(1).max() - a.min(0),
        lambda a: jnp.where((a > -1).all(0) | (a > 1).any(), a.mean((0, 1)), np.arange(3.0)),
        lambda a: jax.nn.logsumexp(jax.nn.relu(a) @ a.T) + (a > 0).sum() + jnp.tile(a, 9).sum(),
        lambda a: jax.lax.cond(a[0, 0] > 0, jnp.sum, jnp.var, a[:, :1]),
        lambda a: jnp.float32(2),
    ],
)
def test_values_and_gradients(function, rng, quick_compiler):
    def both(call):
        return jax.jit(jax.vmap(lambda a: (call(a), jax.jacrev(call)(a))))(batch)

    batch = jnp.asarray(rng.normal(size=(7, 2, 3)))
    for got, expected in zip(both(lambda a: unrolled(function, a)), both(function)):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


def test_only_short_reductions_are_written_out():
    def program(size):
        return str(jax.make_jaxpr(lambda a: unrolled(jnp.linalg.norm, a))(jnp.ones(size)))

    assert "reduce_sum" not in program(3)
    assert "reduce_sum" in program(100)
