"""A user's function, with its short sums written out.

XLA:CPU vectorises a reduction along its own axis. For the norm of one row, that is up to ten times as slow as
elementwise code, which is vectorised over all the tuples of a tile.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array, PyTree

_COMBINE = {
    "reduce_sum": jax.lax.add,
    "reduce_prod": jax.lax.mul,
    "reduce_max": jax.lax.max,
    "reduce_min": jax.lax.min,
    "reduce_and": jax.lax.bitwise_and,
    "reduce_or": jax.lax.bitwise_or,
}
_LONGEST = 16


def unrolled(function: Callable[..., Array], *args: PyTree) -> Array:
    """`function(*args)`."""
    # JAX hashes what it traces, and a method of a pytree with arrays has no hash.
    return _run(jax.make_jaxpr(lambda *args: function(*args))(*args), *jax.tree.leaves(args))[0]


def _run(program: Any, *args: Array) -> list[Array]:
    values = dict(zip([*program.jaxpr.constvars, *program.jaxpr.invars], [*program.consts, *args], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for step in program.eqns:
        primitive, operands, axes = step.primitive, list(map(read, step.invars)), step.params.get("axes")
        if primitive.name == "jit":
            results = _run(step.params["jaxpr"], *operands)
        elif primitive.name in _COMBINE and 1 < math.prod(operands[0].shape[axis] for axis in axes) <= _LONGEST:
            terms = jnp.moveaxis(operands[0], axes, range(len(axes)))
            each = (terms[index] for index in np.ndindex(terms.shape[: len(axes)]))
            results = [functools.reduce(_COMBINE[primitive.name], each)]
        else:
            result = primitive.bind(*operands, **primitive.get_bind_params(step.params))
            results = result if primitive.multiple_results else [result]
        values.update(zip(step.outvars, results))
    return list(map(read, program.jaxpr.outvars))
