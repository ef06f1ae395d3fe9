"""What a truth that takes quadrature adds to `risk`, against the same call with a truth that is free."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

import jaxcondu as cu
from jaxcondu import processes as p
from jaxcondu import statistics as s

from .timing import measure


def link(y: jax.Array) -> jax.Array:
    return y + jnp.tanh(y)


def spread(x: jax.Array) -> jax.Array:
    return 0.3 + 0.3 * abs(x)


def hidden(dimension: int, scale: float = 1, noise: p.Process | None = None) -> cu.models.Latent:
    states = {1: p.AR1(0.8), 2: p.VARMA([[0.5, 0.3], [-0.2, 0.4]])}
    return cu.models.Latent(states.get(dimension) or p.VARMA(0.4 * np.eye(dimension) + 0.1), link, scale, noise)


STUDENT, HEAVY, UNIFORM = p.StudentT(5), p.StudentT(2), p.Uniform(1, -(3**0.5), 3**0.5)
CURVE = cu.models.Regression(p.AR1(0.7), jnp.sin, spread, STUDENT)
SURFACE = cu.models.Regression(p.Normal(2), jnp.sin, spread, p.Laplace())
RIDGE = cu.models.Latent(hidden(2).state, lambda y: jnp.sinh(y.sum()))
FOLDED, ROUNDED = (cu.models.Latent(hidden(2).state, each, 0.5) for each in (jnp.square, jnp.round))
MODES = cu.models.Latent(p.VARMA(0.5 * np.eye(2), covariance=[[1, 0.4], [0.4, 1]]), jnp.square, 0.2)
TANGLED = cu.models.Latent(hidden(2).state, lambda y: jnp.stack([y[0] * y[1], y[0] + y[1] ** 2]), 0.5)
KINKED = s.Custom(lambda a, b: abs(a.sum() - 2 * b.max()), 2)
TRIPLE = s.Custom(lambda a, b, c: jnp.maximum(a.sum(), b.min() - c.max()), 3)

# A name, the model, the statistic, n and the number of replicates.
CASES = [
    ("Regression, Student's noise, Greater", CURVE, s.Greater(), 2048, 2000),
    ("the same, Maximum(3)", CURVE, s.Maximum(3), 2048, 1000),
    ("the same, Custom of order 2", CURVE, KINKED, 2048, 200),
    ("Regression in 2 dimensions, Laplace noise, KendallTau", SURFACE, s.KendallTau(), 2048, 300),
    ("the same, Custom of order 2", SURFACE, KINKED, 2048, 200),
    ("AR1 state, Laplace noise, Greater", hidden(1, 1, p.Laplace()), s.Greater(), 2048, 2000),
    ("AR1 state, noise of scale 0.1, Maximum(3)", hidden(1, 0.1), s.Maximum(3), 2048, 1000),
    ("AR1 state, link y³, Greater", cu.models.Latent(p.AR1(0.8), lambda y: y**3, 0.5), s.Greater(), 2048, 2000),
    ("state in 2 dimensions, Mean", hidden(2), s.Mean(), 2048, 5000),
    ("the same, Covariance", hidden(2), s.Covariance(), 2048, 2000),
    ("the same, KendallTau", hidden(2), s.KendallTau(), 2048, 300),
    ("the same, Custom of order 2", hidden(2), KINKED, 2048, 200),
    ("the same, Custom of order 3", hidden(2), TRIPLE, 200, 200),
    ("state in 2 dimensions, uniform noise, Mean", hidden(2, 1, UNIFORM), s.Mean(), 2048, 5000),
    ("the same, KendallTau", hidden(2, 1, UNIFORM), s.KendallTau(), 2048, 300),
    (
        "state in 2 dimensions, Student's noise of scale 0.3, KendallTau",
        hidden(2, 0.3, STUDENT),
        s.KendallTau(),
        2048,
        300,
    ),
    ("state in 3 dimensions, Mean", hidden(3), s.Mean(), 2048, 5000),
    ("state in 4 dimensions, Mean", hidden(4), s.Mean(), 2048, 5000),
    ("state in 3 dimensions, uniform noise, Mean", hidden(3, 1, UNIFORM), s.Mean(), 2048, 3000),
    ("state in 2 dimensions, link sinh(y₁ + y₂), Mean", RIDGE, s.Mean(), 2048, 3000),
    ("state in 2 dimensions, Laplace noise, KendallTau", hidden(2, 1, p.Laplace()), s.KendallTau(), 500, 1000),
    ("the same, with t(2) noise of scale 0.3", hidden(2, 0.3, HEAVY), s.KendallTau(), 8000, 200),
    ("state in 3 dimensions, uniform noise, Mean", hidden(3, 1, UNIFORM), s.Mean(), 8000, 1500),
    ("state in 2 dimensions, Cauchy noise, KendallTau", hidden(2, 0.5, p.StudentT(1)), s.KendallTau(), 2048, 1000),
    ("state in 2 dimensions, link y², KendallTau", FOLDED, s.KendallTau(), 2048, 1000),
    ("state in 2 dimensions, rounded, Covariance", ROUNDED, s.Covariance(), 2048, 3000),
    ("correlated state in 2 dimensions, link y², noise of scale 0.2, KendallTau", MODES, s.KendallTau(), 2048, 300),
    ("state in 2 dimensions, link (y₁y₂, y₁ + y₂²), KendallTau", TANGLED, s.KendallTau(), 2048, 300),
]


def main(words: Sequence[str]) -> None:
    if words and "truths" not in words:
        return
    print(
        "\n| truth | n | replicates | time | with a free truth | truth's share | compile |\n" + "| --- " * 7 + "|"
    )
    for name, model, statistic, n, replicates in CASES:
        zero = jnp.zeros(model.state.shape if statistic.order == 1 else ())
        free = cu.models.Custom(model.draw, truth=lambda *_, zero=zero: zero)
        options = {"n": n, "replicates": replicates, "measure": "product"}
        risk = functools.partial(cu.risk, jax.random.key(0), statistic=statistic, weights=cu.weights.Kernel(0.4))
        own, without = measure(*(functools.partial(risk, each, **options) for each in (model, free)), turns=3)
        share = 1 - without.seconds / own.seconds
        times = f"{own.seconds:.2f} s | {without.seconds:.2f} s | {share:.0%} | {own.compiling:.0f} s"
        print(f"| {name} | {n:,} | {replicates:,} | {times} |", flush=True)
        jax.clear_caches()
