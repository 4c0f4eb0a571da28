PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Tests start hundreds of processes, each of which would compile the package anew where this is set.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint demo bench audit lowest

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/.base
	$(BIN)/python examples/census.py

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.speed

audit: $(VENV)/.audit
	$(BIN)/python -m audit

# The tests on the lowest stated version of each package that users install. These go in last, as linters want newer.
lowest:
	$(MAKE) VENV=.venv-lowest .venv-lowest/.lowest test

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

$(VENV)/.audit: $(VENV)/.dev
	$(BIN)/pip install -q -e '.[audit]'
	touch $@

$(VENV)/.lowest: $(VENV)/.dev
	sed '1,/^dependencies/d; /^audit/,$$d' pyproject.toml | grep -oE '"[a-z]+>=[^"]+' | sed 's/"//; s/>=/==/' > $@.txt
	$(BIN)/pip install -q --no-warn-conflicts -r $@.txt
	touch $@
