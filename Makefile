PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint bench

demo: .venv/base
	$(BIN)/filterbank fit --data.path data/speech --trainer.max_epochs 6

test: lint
	$(BIN)/python -m pytest

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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
