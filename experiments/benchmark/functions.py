"""Functions h that serve every array library."""

from typing import Any


def distance(a: Any, b: Any) -> Any:
    return abs(a - b)


def stretched(a: Any, b: Any) -> Any:
    return abs(a - 2 * b)


def total(a: Any, b: Any, c: Any) -> Any:
    return abs(a + b + c)


def contrast(a: Any, b: Any, c: Any) -> Any:
    return abs(a + b - 2 * c)
