"""Devroye, Györfi and Krzyżak: the Hilbert estimate is consistent, slowly, and its near relatives are not."""

import jax.numpy as jnp
import numpy as np

import jaxcondu as cu
from jaxcondu import processes
from jaxcondu.weights import Hilbert, Kernel

from .harness import Run, falls


def step(x):
    return 2.0 * (x > 0.5)


def on_a_line(u):
    return jnp.array([u, 0])


def slowly_varying(u):
    return jnp.log(jnp.e + 1 / (abs(u) + 1e-30)) / (abs(u) + 1e-30)


def main(run: Run) -> None:
    def study(model, weights):
        return cu.Study(
            models=model,
            statistics={"Mean": cu.statistics.Mean()},
            weights=weights,
            sizes=run.sizes(100, 1000, 10_000),
            replicates=run.replicates(500),
            points=64,
        ).run(progress=False)

    def largest(results, name):
        return results.table.set_index("weights").loc[name].iloc[-1]

    uniform = processes.Uniform()
    noise = study(
        {"Y independent of X": cu.models.Regression(uniform, 0)}, {f"a = {a}": Hilbert(a) for a in (1, 2, 4)}
    )
    hilbert = noise.table.query("weights == 'a = 1'")
    scaled = (hilbert["risk"] * np.log(hilbert["n"])).to_numpy()
    run.claim("a = 1: the risk falls", falls(noise.rates[:1]))
    run.claim(f"as 1/ln n: risk × ln n is {scaled.round(2)}", (scaled > 0.7) & (scaled < 1.05))
    for a in (2, 4):
        cell = largest(noise, f"a = {a}")
        stays = abs(cell["risk"] - (1 - 1 / a)) < 4 * cell["standard_error"]
        run.claim(f"§4, a = {a}: the risk stays at 1 − 1/a ({cell['risk']:.3f})", stays)
    run.save(noise.plot(), "-noise")

    line = cu.models.Regression(processes.Transformed(uniform, on_a_line), 0)
    cell = largest(study({"line": line}, {"a = 1": Hilbert()}), "a = 1")
    stays = abs(cell["risk"] - 0.5) < 4 * cell["standard_error"]
    run.claim(f"§5: on a line in the plane, the risk stays at 1/2 ({cell['risk']:.3f})", stays)

    consistent = {
        "a = 1": Hilbert(),
        "truncated": Hilbert(radius=0.2),
        "constant tail": Hilbert(radius=0.2, outside=1),
        "slowly varying": Kernel(1, slowly_varying),
    }
    others = {"a = 1/2": Hilbert(0.5), "a = 1/4": Hilbert(0.25), "fixed, bounded": Kernel(0.2)}
    signal = study({"a step": cu.models.Regression(uniform, step, 0.5)}, run.some(consistent) | others)
    for name in signal.rates["weights"]:
        # The first decade of n also removes variance, so the last is what tells.
        before, last = (signal.table.set_index("weights").loc[name].iloc[row] for row in (-2, -1))
        ratio = last["risk"] / before["risk"]
        error = 3 * ratio * np.hypot(*(cell["standard_error"] / cell["risk"] for cell in (before, last)))
        verdict = "keeps falling" if name in consistent else "has levelled off"
        holds = ratio + error < 0.88 if name in consistent else ratio - error > 0.88
        run.claim(f"§4 and §8, {name}: the risk {verdict}, by a last factor of {ratio:.2f}", holds)
    run.save(signal.plot(), "-step")
