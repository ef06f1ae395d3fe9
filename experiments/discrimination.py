"""Harel and Puri's Theorem 3.1: L_n approaches L*, unless consecutive pairs tell more than their margins."""

import numpy as np

import jaxcondu as cu
from jaxcondu import models, processes, statistics

from .harness import Run, panels

URNS = models.HiddenMarkov([[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]])
AUTOREGRESSIVE = models.Latent(processes.AR1(0.8), 1.0)
VECTOR = models.Latent(processes.VARMA([[0.5, 0.3], [-0.2, 0.4]], [[0.3, 0], [0.1, 0.2]]), np.eye(2))
FIRST_WINS = statistics.Label(lambda a, b: a > b, order=2, classes=2)
QUADRANT = statistics.Label(lambda y: 2 * (y[0] > 0) + (y[1] > 0), order=1, classes=4)

# The model, the label, the measure, and whether the rule reaches L*.
CASES = {
    "urns, joint": (URNS, FIRST_WINS, "joint", False),
    "urns, product": (URNS, FIRST_WINS, "product", True),
    "(3.6)-(3.7), joint": (AUTOREGRESSIVE, FIRST_WINS, "joint", True),
    "VARMA state, four classes": (VECTOR, QUADRANT, None, True),
}


def main(run: Run) -> None:
    figure, each = panels(2, 2)
    for axes, (name, (model, label, measure, reaches)) in zip(each, run.some(CASES).items()):
        table = cu.Study(
            models={name: model},
            statistics={"label": label},
            weights={"Kernel": lambda n, model=model: cu.weights.Kernel((0.5 if model is URNS else 2) * n**-0.2)},
            # The other models' truths take long to compile for each size.
            sizes=run.sizes(20, 200, 2000) if model is URNS else run.sizes(10, 2000),
            replicates=run.replicates(200),
            measure=measure,
            points=64,
        ).run(progress=False).table  # fmt: skip
        first, last = table.iloc[0], table.iloc[-1]
        error = 3 * np.hypot(last["standard_error"], last["reference_error"])
        near = abs(last["risk"] - last["limit"]) < error + abs(first["risk"] - last["limit"]) / 10
        run.claim(
            f"{name}: L_n goes from {first['risk']:.3f} to {last['risk']:.3f}, "
            f"{'near' if reaches else f'near {last.limit:.3f} and not'} L* = {last['bayes']:.3f}",
            near and (last["limit"] - last["bayes"] < error) == reaches,
        )
        axes.errorbar(table["n"], table["risk"], 2 * table["standard_error"], marker="o", label="$L_n$")
        axes.axhline(table["limit"].mean(), color="C1", linestyle="--", label="limit")
        axes.axhline(table["bayes"].mean(), color="k", linestyle=":", label="$L^*$")
        axes.set(xscale="log", xlabel="$n$", ylabel="error rate", title=name)
    each[0].legend(frameon=False)
    run.save(figure)
