"""Time jaxcondu beside its peers: `python -m experiments.benchmark [words]` runs the rows that match a word."""

import sys

from . import comparisons, large_jobs, truths

if __name__ == "__main__":
    comparisons.main(sys.argv[1:])
    large_jobs.main(sys.argv[1:])
    truths.main(sys.argv[1:])
