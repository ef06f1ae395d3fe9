"""The laws of the k covariates over which an error is averaged."""

from typing import Any, Literal

Measure = Literal["joint", "product", "diagonal"]

_MEANINGS = {
    "joint": "k consecutive covariates",
    "product": "k independent covariates",
    "diagonal": "one covariate in every slot",
}


def as_measure(measure: Any, order: int) -> Measure:
    """At order 1 they are all the same, and none need be named."""
    if measure not in tuple(_MEANINGS) and (measure is not None or order > 1):
        choices = ", ".join(f"'{name}' ({meaning})" for name, meaning in _MEANINGS.items())
        raise ValueError(f"`measure` is {measure!r}. For a statistic of order {order}, name one of {choices}.")
    return measure if measure and order > 1 else "diagonal"
