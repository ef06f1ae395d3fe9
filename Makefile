PYTHON ?= python3
# Set EXTRA=cuda to install JAX's GPU build.
EXTRA ?=
# Set TESTS=examples to run the docs' examples, or TESTS= to run every test.
TESTS ?= not exhaustive and not examples
BIN := .venv/bin
CHOSEN := $(if $(EXTRA),.venv/.with-$(EXTRA))

.PHONY: study test lint bench experiments gpu-check

study: .venv/.installed $(CHOSEN)
	$(BIN)/python -m jaxcondu

test: .venv/.with-dev $(CHOSEN)
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/python -m pytest -n 2 --dist worksteal -m "$(TESTS)"

lint: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# For example, OPTIONS="--scale 100" or OPTIONS=real_data.
experiments: .venv/.installed $(CHOSEN)
	$(BIN)/python -m experiments $(OPTIONS)

# This installs nothing. It uses .venv if there is one, and otherwise $(PYTHON).
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m experiments.benchmark.gpu_check $(OPTIONS)

# Set R=R to time R's package np too. Settings that pin OpenBLAS to an older processor would slow the peers down.
bench: .venv/.with-bench $(CHOSEN)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE KEOPS_VERBOSE=0 PYKEOPS_VERBOSE=0 \
		$(BIN)/python -m experiments.benchmark $(ROWS)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.with-%: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
