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


PAIR = p.VARMA([[0.5, 0.3], [-0.2, 0.4]])
LINE = cu.models.Latent(p.AR1(0.8), link, noise=p.Laplace())
PLANE, ROUGH = cu.models.Latent(PAIR, link), cu.models.Latent(PAIR, link, noise=p.Laplace())

# The model, the statistic and the number of replicates.
CASES = {
    "Regression, Student's noise, Greater": (
        cu.models.Regression(p.AR1(0.7), jnp.sin, 0.5, p.StudentT(5)),
        s.Greater(),
        1000,
    ),
    "AR1 state, Laplace noise, Greater": (LINE, s.Greater(), 1000),
    "the same, Maximum(3)": (LINE, s.Maximum(3), 500),
    "state in 2 dimensions, Mean": (PLANE, s.Mean(), 1000),
    "the same, Covariance": (PLANE, s.Covariance(), 1000),
    "the same, KendallTau": (PLANE, s.KendallTau(), 100),
    "the same, Custom of order 2": (PLANE, s.Custom(lambda a, b: abs(a[0] - 2 * b[1]), 2), 20),
    "state in 2 dimensions, Laplace noise, Mean": (ROUGH, s.Mean(), 10_000),
    "the same, KendallTau, which has no table": (ROUGH, s.KendallTau(), 50),
    "state in 3 dimensions, Mean": (cu.models.Latent(p.VARMA(0.5 * np.eye(3) + 0.1), link), s.Mean(), 1000),
}


def main(words: Sequence[str]) -> None:
    if words and "truths" not in words:
        return
    print("\n| truth | replicates | time | with a free truth | compile |\n| --- | --- | --- | --- | --- |")
    for name, (model, statistic, replicates) in CASES.items():
        zero = jnp.zeros(model.covariate_type().shape if statistic.order == 1 else ())
        free = cu.models.Custom(model.draw, truth=lambda *_, zero=zero: zero)
        options = {"n": 2048, "replicates": replicates, "measure": "product"}
        risk = functools.partial(cu.risk, jax.random.key(0), statistic=statistic, weights=cu.weights.Kernel(0.4))
        own, without = measure(*(functools.partial(risk, each, **options) for each in (model, free)), turns=3)
        times = f"{own.seconds:.2f} s | {without.seconds:.2f} s | {own.compiling:.1f} s"
        print(f"| {name} | {replicates:,} | {times} |", flush=True)
