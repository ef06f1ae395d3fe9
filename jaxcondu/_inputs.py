"""From what users pass to the leaves of pytrees, without losing digits on the way."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ._checks import is_traced, whole_number

# Host data stay in NumPy, at their own precision, until they enter compiled code.
Numbers = Array | np.ndarray


def as_numbers(value: Any, name: str) -> Numbers:
    """A real array: JAX's if it is already, and otherwise NumPy's."""
    if isinstance(value, jax.Array):
        array: Numbers = value
    elif isinstance(value, np.ma.MaskedArray):
        array = np.ma.filled(value.astype(float), np.nan)
    else:
        try:
            array = np.asarray(value)
            if array.dtype == object:
                array = array.astype(float)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"`{name}` must be a rectangular array of numbers: {error}.") from None
    if isinstance(array, np.ndarray) and array.dtype.kind in "Mm":
        raise ValueError(
            f"`{name}` holds dates or durations. Convert them to numbers in the unit of your bandwidth, "
            f"such as `({name} - origin) / np.timedelta64(1, 's')`."
        )
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"`{name}` must hold real numbers, not {array.dtype}.")
    return array


def as_floats(array: Numbers) -> Numbers:
    """In JAX's default float type. Left to JAX, 64-bit integers would wrap around."""
    with np.errstate(over="ignore"):  # an infinity is reported with the other values that are not finite
        return array.astype(jax.dtypes.canonicalize_dtype(float), copy=False)


def as_parameter(value: Any, name: str, axes: int = 0) -> Numbers:
    """A leaf with at most this many axes. A Python number would be static, and each new one would compile."""
    array = as_numbers(value, name)
    if array.ndim > axes:
        kind = ["a single number", "a number or a vector", "a number, a vector or a matrix"][axes]
        raise ValueError(f"`{name}` must be {kind}, but has shape {array.shape}.")
    return array.astype(float)


def as_steps(value: Any, name: str) -> Numbers:
    """A number of time steps, as a leaf. A traced one is left for the compiled core to check."""
    return as_parameter(value if is_traced(value) else whole_number(value, name, least=0), name)


def as_steps_or_auto(value: Any, name: str) -> Numbers | None:
    return None if isinstance(value, str) and value == "auto" else as_steps(value, name)


class _Static(eqx.Module):
    function: Callable = eqx.field(static=True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def as_function(value: Any, name: str) -> Callable:
    """A plain function becomes static. A callable pytree keeps its leaves, so that it can be trained."""
    if not callable(value):
        raise ValueError(f"`{name}` must be a function, not {value!r}.")

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, float):
            return np.asarray(leaf)
        return _Static(leaf) if callable(leaf) else leaf

    return jax.tree.map(convert, value)


def require_aligned(labels: str, /, **tables: Any) -> None:
    """Refuse pandas objects whose `index` or `columns` differ, since they are paired by position."""
    axes = {name: getattr(table, labels, None) for name, table in tables.items()}
    indexed = [(name, axis) for name, axis in axes.items() if axis is not None and hasattr(axis, "equals")]
    for name, axis in indexed[1:]:
        if not axis.equals(indexed[0][1]):
            raise ValueError(
                f"`{name}` and `{indexed[0][0]}` differ in their pandas {labels}. Align them, or pass "
                "`.to_numpy()` to pair them by position."
            )


def far_origin(data: Numbers, sample_weight: Numbers | None) -> np.ndarray | None:
    """The middle of each column of 64-bit host data that lies far from zero, and 0 for the others.

    Far means within a factor of two, which makes the subtraction exact (Sterbenz's lemma).
    """
    if not isinstance(data, np.ndarray) or (data.dtype.kind == "f" and data.itemsize < 8):
        return None
    if sample_weight is not None and not is_traced(sample_weight):
        data = data[np.asarray(sample_weight) > 0]
    low = np.fmin.reduce(data, 0, float, initial=np.inf)
    high = np.fmax.reduce(data, 0, float, initial=-np.inf)
    far = ((low > 0) & (high / 2 <= low)) | ((high < 0) & (low / 2 >= high))
    far &= np.isfinite(low) & np.isfinite(high)
    if not far.any():
        return None
    middle = np.where(far, low, 0) / 2 + np.where(far, high, 0) / 2
    return middle if data.dtype.kind == "f" else np.floor(middle)


def shifted(data: Numbers, origin: np.ndarray | None) -> Numbers:
    """`data - origin` as floats, rounded once."""
    if origin is None:
        return as_floats(data)
    if isinstance(data, jax.Array) and not jnp.issubdtype(data.dtype, jnp.integer):
        leading = as_floats(origin)
        return jax.lax.optimization_barrier(as_floats(data) - leading) - as_floats(origin - leading)
    # Integers such as nanoseconds have more digits than a float, so take the last ones apart.
    last = data % 128 if jnp.issubdtype(data.dtype, jnp.integer) and data.dtype.itemsize > 1 else 0
    if isinstance(data, jax.Array):
        return shifted(as_floats(data - last), origin) + last
    return as_floats(((data - last).astype(float) - origin) + last)
