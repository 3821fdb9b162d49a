PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test quick lint bench gpu-check

demo: .venv/base
	$(BIN)/filterbank fit --data.path data/chirps --model.n_filters 8 --model.events_per_second 100

test: lint
	$(BIN)/python -m pytest -n 2 --dist worksteal

quick: .venv/test
	$(BIN)/python -m pytest -n 2 --dist worksteal -q -m "not slow"

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/bench
	$(BIN)/python -m experiments.benchmark

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/test .venv/bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[$(@F)]"
	touch $@ .venv/base

# It installs nothing, so that it runs in any environment that has torch for CUDA: make gpu-check PYTHON=...
gpu-check:
	$(if $(wildcard $(BIN)/python),$(if $(filter file,$(origin PYTHON)),$(BIN)/python,$(PYTHON)),$(PYTHON)) -m experiments.gpu_check
