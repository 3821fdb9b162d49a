PYTHON ?= python3
BIN = .venv/bin
PYTEST = -m pytest -n 2 --dist worksteal
SPHINX = PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/sphinx-build --quiet --fail-on-warning -c docs
# For `newest` and `oldest`: the Python that was asked for, or else this version, which uv finds or downloads.
python_or = $(if $(filter file,$(origin PYTHON)),$(1),$(PYTHON))
NEWEST_PYTHON = 3.14
OLDEST_PYTHON = 3.11

.PHONY: demo test quick lint docs links newest oldest bench kernels gpu-check

demo: .venv/base
	$(BIN)/filterbank fit --data.path data/chirps --model.n_filters 8 --model.events_per_second 100

test: lint
	$(BIN)/python $(PYTEST)

quick: .venv/test
	$(BIN)/python $(PYTEST) -q -m "not slow"

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual, with the notebooks run. A broken link or anchor within it is an error.
docs: .venv/docs
	$(SPHINX) . build/site
	@echo "Open build/site/docs/index.html"

links: .venv/docs
	$(SPHINX) -b linkcheck -D nb_execution_mode=off . build/links

# The suite in an environment of its own: with the newest of everything, or with every floor in pyproject.toml.
# Both take PYTHON=..., and TESTS=... for pytest's arguments.
newest: VERSIONS = $(NEWEST_PYTHON) highest
oldest: VERSIONS = $(OLDEST_PYTHON) lowest-direct
oldest: export NUMBA_CACHE_DIR = $(CURDIR)/build/numba-oldest
newest oldest: $(BIN)/uv
	$(BIN)/uv venv --clear --seed --python $(call python_or,$(firstword $(VERSIONS))) .venv-$@
	$(BIN)/uv pip install --quiet --python .venv-$@ --resolution $(lastword $(VERSIONS)) --compile-bytecode -e ".[test]"
	$(BIN)/uv pip list --python .venv-$@ | grep -E '^(torch|triton|numpy|scipy|numba|lightning|av|onnxruntime) '
	.venv-$@/bin/python $(PYTEST) $(TESTS)

bench: .venv/bench
	$(BIN)/python -m experiments.benchmarks

# What can be shown of the Triton kernels without a GPU, in full. `make test` does a part of it.
kernels: .venv/test
	$(BIN)/python tests/triton_compile.py 80 89 90 120
	FILTERBANK_TEST_FRAMINGS=200 $(BIN)/python $(PYTEST) -q tests/ops/test_gpu_without_one.py -k any_framing

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install uv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/test .venv/bench .venv/docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[$(@F)]"
	touch $@ .venv/base

# It installs nothing, so that it runs in any environment that has torch for CUDA: make gpu-check PYTHON=...
gpu-check:
	$(if $(wildcard $(BIN)/python),$(call python_or,$(BIN)/python),$(PYTHON)) -m experiments.benchmarks.gpu_check
