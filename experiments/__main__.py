"""Run the experiments. Each checks its own claims, and the command fails if one does not hold."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .harness import Run, perform

NAMES = [path.stem for path in sorted(Path(__file__).parent.glob("[a-z]*.py")) if path.stem != "harness"]

parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"the default is all of {', '.join(NAMES)}")
parser.add_argument("--scale", type=float, default=1, help="times the replicates; try 100 on a GPU")
parser.add_argument("--tiny", action="store_true", help="only show that the code runs")
parser.add_argument("--figures", type=Path, default=Path("build/figures"), help="default: %(default)s")
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"there is no experiment {', '.join(unknown)}")
if not options.scale >= 1:
    parser.error("--scale must be at least 1, or Monte Carlo error would hide the claims")

options.figures.mkdir(parents=True, exist_ok=True)
runs, failed = [Run(name, options.figures, options.scale, options.tiny) for name in options.names or NAMES], []
# Much of the time goes on compiling, which leaves a core idle, so two run at once and share any GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
    for run in pool.map(perform, runs):
        print(*run.lines, "", sep="\n", flush=True)
        failed += [run.name] * bool(run.failures)
sys.exit(f"Claims failed in {', '.join(failed)}." if failed else 0)
