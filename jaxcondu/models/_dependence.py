"""Which entries of a vector each entry of a function's result depends on, as its traced program shows."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array

_ELEMENTWISE = """
    abs acos acosh add and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type copy cos cosh
    digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic
    lt max min mul ne neg not or pow rem round rsqrt select_n sign sin sinh sqrt square sub tan tanh xor
""".split()  # noqa: SIM905
_MOVING = ["broadcast_in_dim", "concatenate", "reshape", "slice", "split", "squeeze", "stack", "unstack"]
# With the parameter that holds the program that each one calls.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def is_columnwise(function: Callable[[Array], Array], shape: tuple[int, ...]) -> bool:
    """Whether it takes a short vector, and entry j of its result is sure to depend on that one's entry j alone."""
    if len(shape) != 1 or shape[0] > 31:
        return False
    own = np.int32(1) << np.arange(*shape, dtype=np.int32)
    (sources,) = _sources(jax.make_jaxpr(lambda y: function(y))(np.zeros(shape)), own)
    return sources.shape == shape and not (sources & ~own).any()


def _sources(program: Any, *arguments: np.ndarray) -> list[np.ndarray]:
    """Each entry has a bit for each one that it may depend on. A step that is not known here mixes them all."""
    known = dict(zip(program.jaxpr.invars, arguments, strict=True))

    def read(variable: Any) -> np.ndarray:
        shape = variable.aval.shape
        return np.broadcast_to(np.int32(0 if isinstance(variable, Literal) else known.get(variable, 0)), shape)

    for step in program.eqns:
        primitive, operands = step.primitive, list(map(read, step.invars))
        if primitive.name in _CALLS:
            results = _sources(step.params[_CALLS[primitive.name]], *operands)
        elif primitive.name in _ELEMENTWISE:
            results = [functools.reduce(np.bitwise_or, operands)]
        elif primitive.name in _MOVING:
            with jax.ensure_compile_time_eval():
                results = jax.tree.leaves(primitive.bind(*operands, **step.params))
        else:
            mixed = np.bitwise_or.reduce([0, *(bits for each in operands for bits in np.unique(each))])
            results = [mixed] * len(step.outvars)
        known.update(zip(step.outvars, results, strict=True))
    return list(map(read, program.jaxpr.outvars))
