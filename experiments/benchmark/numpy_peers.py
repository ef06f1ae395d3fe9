"""What a careful NumPy user would write: float32, h as a matrix in blocks, and BLAS products over all queries."""

from collections.abc import Callable, Sequence

import numpy as np

BANDWIDTH = 0.25


def gaussian(points: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(queries, n) weights, each query's largest being 1. `x` has shape (d, n)."""
    columns = zip(points.reshape(len(points), -1).T, x)
    cost = None
    for point, column in columns:
        gap = point[:, None] - column
        gap *= gap
        cost = gap if cost is None else np.add(cost, gap, out=cost)
    assert cost is not None
    cost -= cost.min(1, keepdims=True)
    cost *= -0.5 / BANDWIDTH**2
    return np.exp(cost, out=cost)


def mean(x: np.ndarray, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    columns, both = np.ascontiguousarray(x.reshape(len(x), -1).T), np.stack([y, np.ones_like(y)], 1)
    sums = np.concatenate(
        [gaussian(points[start : start + 2], columns) @ both for start in range(0, len(points), 2)]
    )
    return sums[:, 0] / sums[:, 1]


def _weights(x: np.ndarray, slots: Sequence[np.ndarray], order: int) -> list[np.ndarray]:
    weights = [gaussian(points, x[None]) for points in slots]
    # Denormal numbers would slow the products down many times over.
    for weight in weights:
        weight[weight < 1e-12] = 0
    return weights * (order // len(slots))


def pairs(h: Callable, x: np.ndarray, y: np.ndarray, slots: Sequence[np.ndarray]) -> np.ndarray:
    a, b = _weights(x, slots, 2)
    total = 0
    for start in range(0, len(x), 512):
        block = h(y[start : start + 512, None], y)
        np.fill_diagonal(block[:, start:], 0)
        total += np.einsum("qi,qi->q", a[:, start : start + 512], b @ block.T)
    return total / np.einsum("qi,qi->q", a, b.sum(1, keepdims=True, dtype=float) - b)


def triples(h: Callable, x: np.ndarray, y: np.ndarray, slots: Sequence[np.ndarray]) -> np.ndarray:
    a, b, c = _weights(x, slots, 3)
    total = 0
    for row in range(len(x)):
        block = h(y[row], y[:, None], y)
        np.fill_diagonal(block, 0)
        block[row] = block[:, row] = 0
        total += a[:, row] * np.einsum("qj,qj->q", b, c @ block.T)
    a, b, c = (weight.astype(float) for weight in (a, b, c))
    twice = sum(
        (first * second).sum(1) * third.sum(1) for first, second, third in [(a, b, c), (a, c, b), (b, c, a)]
    )
    return total / (a.sum(1) * b.sum(1) * c.sum(1) - twice + 2 * (a * b * c).sum(1))


def nearest_pairs(
    h: Callable, x: np.ndarray, y: np.ndarray, slots: Sequence[np.ndarray], count: int = 32
) -> np.ndarray:
    near = y[np.argpartition(np.abs(slots[0][:, None] - x), count - 1)[:, :count]]
    return (h(near[:, :, None], near[:, None]).sum((1, 2)) - h(near, near).sum(1)) / (count * (count - 1))


def window_pairs(h: Callable, x: np.ndarray, y: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    values = []
    for point in points:
        inside = y[np.abs(x - point) <= np.float32(radius)]
        ones, count = np.ones_like(inside), len(inside)
        total = sum((h(inside[start : start + 128, None], inside) @ ones).sum() for start in range(0, count, 128))
        values.append((total - h(inside, inside).sum()) / (count * (count - 1)) if count > 1 else np.nan)
    return np.array(values)


def risk(estimator: Callable, h: Callable, truth: Callable, slots: int, n: int, replicates: int) -> np.ndarray:
    """Each replicate's loss in the model Y = sin X + ε/2."""
    rng, losses = np.random.default_rng(0), []
    for _ in range(replicates):
        x, noise = rng.standard_normal((2, n), np.float32)
        points = rng.standard_normal((slots, 256), np.float32)
        estimate = estimator(h, x, np.sin(x) + noise / 2, points)
        losses.append(np.mean((estimate - truth(np.sin(points[0]) - np.sin(points[-1]))) ** 2))
    return np.array(losses)
