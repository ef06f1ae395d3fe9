"""Other libraries, each in the quickest form that it offers."""

import os
import subprocess
from collections.abc import Callable

import numpy as np
import pyvinecopulib
import u_stats
from pykeops.numpy import LazyTensor

from .numpy_peers import BANDWIDTH, gaussian

# R cannot come from pip. This names an R program that has the package np.
R = os.environ.get("R")


def keops_mean(x: np.ndarray, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    squares = LazyTensor(points[:, None]).sqdist(LazyTensor(x[None]))
    sums = (squares * (-0.5 / BANDWIDTH**2)).exp() @ np.stack([y, np.ones_like(y)], 1)
    return sums[:, 0] / sums[:, 1]


def wdm_tau(x: np.ndarray, y: np.ndarray, points: np.ndarray) -> list[float]:
    u, v = np.ascontiguousarray(y.T, float)
    return [pyvinecopulib.wdm(u, v, "tau", weights.astype(float)) for weights in gaussian(points, x[None])]


def u_stats_pairs(table: Callable[[], np.ndarray], x: np.ndarray, points: np.ndarray) -> list[float]:
    """`table()` gives the matrix of h, which all queries share."""
    weights = gaussian(points, x[None])
    weights[weights < 1e-12] = 0
    return [u_stats.ustat([table(), w, w], "ij,i,j->") / u_stats.ustat([w, w], "i,j->") for w in weights]


def np_bandwidth(x: np.ndarray, y: np.ndarray) -> Callable[[], np.ndarray]:
    """A search in one R process that stays open, so that starting R is not timed."""
    assert R is not None
    r = subprocess.Popen([R, "--no-echo", "--vanilla"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert r.stdout is not None
    answers = r.stdout
    print("suppressMessages(library(np)); options(np.messages = FALSE)", file=r.stdin)
    for name, values in {"x": x, "y": y}.items():
        print(f"{name} <- c(", ",\n".join(map(str, values)), ")", file=r.stdin)

    def search() -> np.ndarray:
        print('cat(npregbw(xdat = x, ydat = y, regtype = "lc")$bw, "\\n")', file=r.stdin, flush=True)
        return np.array([float(answers.readline())])

    return search
