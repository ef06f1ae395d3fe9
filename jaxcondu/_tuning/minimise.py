"""Minimising a loss over a box: a scan for the right basin, and then descent within it.

Each loop evaluates the loss in one place, since every further place would be compiled again.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PyTree

from .._checks import Requirements, all_of
from .._contraction.batching import take

Position = Float[Array, " p"]

# Losses within this relative distance differ by rounding.
_ROUNDING = 1e-6
# The distance from the minimum at which descent stops.
_TOLERANCE = 5e-4


class Path(NamedTuple):
    """Each point tried, in order. Steps that were not needed hold NaN."""

    sizes: Float[Array, "steps ..."]
    losses: Float[Array, " steps"]


class Basin(NamedTuple):
    best: Position
    loss: Float[Array, ""]
    # Where a parabola through the best points has its minimum, and its second derivative.
    vertex: Position
    curvature: Float[Array, ""]


def scan(
    loss: Callable[[Position], tuple[Array, Requirements]], low: Position, high: Position, smooth: bool
) -> tuple[Basin, Path, Requirements]:
    """Search along the box's diagonal, and then along each axis. A loss with no gradient gets a finer search."""
    p = len(low)
    coarse, fine = (16, 8) if smooth else (36, 18)
    masks = jnp.vstack([jnp.ones(p), *[jnp.eye(p)] * (0 if p == 1 else 1 if smooth else 2)]) > 0

    def sweep(before: Basin, mask: Bool[Array, " p"]) -> tuple[Basin, PyTree]:
        def along(t: Array) -> Position:
            return jnp.where(mask, jnp.where(t == 1, high, low + t * (high - low)), before.best)

        def probe(tried: Path, step: Array) -> tuple[Path, Requirements]:
            t = jnp.where(step < coarse, step / (coarse - 1), _bisection(tried, runner_up=step % 3 == 1))
            value, requirements = loss(along(t))
            return Path(tried.sizes.at[step].set(t), tried.losses.at[step].set(value)), requirements

        untried = jnp.full(coarse + fine, jnp.inf)
        tried, requirements = jax.lax.scan(probe, Path(untried, untried), jnp.arange(coarse + fine))
        t, value, vertex, bend = _summit(tried)
        curvature = bend / ((high - low) ** 2).sum(where=mask)
        found = Basin(along(t), value, along(vertex), curvature)
        found = jax.tree.map(lambda *both: jnp.where(value > before.loss * (1 + _ROUNDING), *both), before, found)
        found = found._replace(curvature=jnp.maximum(before.curvature, curvature))
        return found, (Path(jax.vmap(along)(tried.sizes), tried.losses), requirements)

    basin, (path, requirements) = jax.lax.scan(sweep, Basin(low, jnp.array(jnp.inf), low, jnp.zeros(())), masks)
    return basin, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), path), all_of(requirements)


def _bisection(tried: Path, runner_up: Array) -> Float[Array, ""]:
    """The middle of the wider interval beside the lowest local minimum, or beside the second lowest."""
    t, losses = take(tried, jnp.argsort(tried.sizes))
    padded = jnp.pad(losses, 1, constant_values=jnp.inf)
    minima = jnp.where((losses < padded[:-2]) & (losses <= padded[2:]), losses, jnp.inf)
    first, second = jnp.argsort(minima)[:2]
    index = jnp.where(runner_up & jnp.isfinite(minima[second]), second, first)
    widths = jnp.pad(jnp.nan_to_num(jnp.diff(t), posinf=0), 1)
    left, right = widths[index], widths[index + 1]
    return t[index] + jnp.where(left > 1.01 * right, -left, right) / 2


def _summit(tried: Path) -> tuple[Array, Array, Array, Array]:
    """The best point and its loss, and the vertex and the second derivative of the parabola there."""
    t, losses = take(tried, jnp.argsort(tried.sizes))
    last, level = len(t) - 1, losses <= losses.min() * (1 + _ROUNDING)
    # A plateau that reaches a bound has no better point than the bound.
    index = jnp.where(level[last], last, jnp.where(level[0], 0, jnp.argmin(losses)))
    three = jnp.clip(index, 1, last - 1) + jnp.arange(-1, 2)
    slopes, (a, b, c) = jnp.diff(losses[three]) / jnp.diff(t[three]), t[three]
    bend = 2 * (slopes[1] - slopes[0]) / (c - a)
    inside = (index == three[1]) & (bend > 0)
    vertex = jnp.where(inside, (a + b) / 2 - slopes[0] / bend, t[index])
    return t[index], losses[index], vertex, jnp.where(inside, bend, 0)


class _Descent(NamedTuple):
    step: Array
    position: Position
    state: optax.OptState
    best: Position
    loss: Float[Array, ""]
    converged: Bool[Array, ""]
    path: Path


def descend(
    loss: Callable[[Position], Array],
    basin: Basin,
    low: Position,
    high: Position,
    optimizer: optax.GradientTransformation | None,
    steps: int,
) -> tuple[Position, Array, Bool[Array, ""], Path]:
    """The best point, its loss, whether that is a minimum, and the path.

    The optimiser sees the loss divided by its curvature, so that a step of one gradient is about Newton's.
    """
    curvature = jnp.maximum(basin.curvature, jnp.maximum(1e-3 * basin.loss, 1e-30))
    default = optax.chain(optax.lbfgs(linesearch=None), optax.clip(0.5))
    method = optax.with_extra_args_support(default if optimizer is None else optimizer)
    fresh = method.init(basin.vertex)

    def advance(now: _Descent) -> _Descent:
        value, slope = jax.value_and_grad(loss)(now.position)
        blocked = jnp.where(slope > 0, now.position <= low, now.position >= high)
        slope = jnp.where(blocked, 0, slope) / curvature
        better = value <= now.loss * (1 + _ROUNDING)
        converged = better & (abs(slope).max() < _TOLERANCE)
        extras = {"value": value / curvature, "grad": slope, "value_fn": lambda at: loss(at) / curvature}
        update, state = method.update(slope, now.state, now.position, **extras)
        position = jnp.clip(now.position + jnp.asarray(update), low, high)
        if optimizer is None:
            # In place of a line search: after a step uphill, go back halfway and forget the curvature.
            position = jnp.where(better, position, (now.position + now.best) / 2)
            state = jax.tree.map(lambda kept, reset: jnp.where(better, kept, reset), state, fresh)
            converged |= ~better & (abs(position - now.best).max() < _TOLERANCE)
        path = Path(now.path.sizes.at[now.step].set(now.position), now.path.losses.at[now.step].set(value))
        best, lowest = jnp.where(better, now.position, now.best), jnp.where(better, value, now.loss)
        return _Descent(now.step + 1, position, state, best, lowest, converged, path)

    path = Path(jnp.full((steps, len(low)), jnp.nan), jnp.full(steps, jnp.nan))
    start = _Descent(jnp.array(0), basin.vertex, fresh, basin.best, basin.loss, jnp.array(False), path)
    end = jax.lax.while_loop(lambda now: (now.step < steps) & ~now.converged, advance, start)
    return end.best, end.loss, end.converged, end.path
