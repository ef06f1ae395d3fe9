"""Run the experiments. Each checks its own claims, and the command fails if one does not hold."""

import argparse
import importlib
import sys
import time
from pathlib import Path

import jax

from .harness import Run

HERE = Path(__file__).parent
NAMES = [path.stem for path in sorted(HERE.glob("[a-z]*.py")) if path.stem != "harness"]

parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"the default is all of {', '.join(NAMES)}")
parser.add_argument("--scale", type=float, default=1, help="times the replicates; try 100 on a GPU")
parser.add_argument("--tiny", action="store_true", help="only show that the code runs")
parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="run every N-th, from I")
parser.add_argument("--figures", type=Path, default=Path("build/figures"), help="default: %(default)s")
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"there is no experiment {', '.join(unknown)}")
if not options.scale >= 1:
    parser.error("--scale must be at least 1, or Monte Carlo error would hide the claims")

jax.config.update("jax_disable_most_optimizations", options.tiny)
options.figures.mkdir(parents=True, exist_ok=True)
failed = []
for name in (options.names or NAMES)[options.part[0] :: options.part[1]]:
    module, run = (
        importlib.import_module(f".{name}", __package__),
        Run(name, options.figures, options.scale, options.tiny),
    )
    print(f"{name}: {module.__doc__.splitlines()[0]}", flush=True)
    started = time.perf_counter()
    module.main(run)
    print(f"  {time.perf_counter() - started:.0f} s\n", flush=True)
    failed += [name] * bool(run.failures)
    jax.clear_caches()
sys.exit(f"Claims failed in {', '.join(failed)}." if failed else 0)
