PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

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

# The tests on the lowest version that pyproject.toml states of each package that users install.
lowest: build/lowest.txt
	$(MAKE) test VENV=.venv-lowest PIP_FLAGS='-c $<'

build/lowest.txt: pyproject.toml
	mkdir -p build
	sed '1,/^dependencies/d; /^audit/,$$d' $< | grep -oE '"[a-z]+>=[^"]+' | sed 's/"//; s/>=/==/' > $@

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(PIP_FLAGS) -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install -q $(PIP_FLAGS) -e '.[dev]'
	touch $@

$(VENV)/.audit: $(VENV)/.dev
	$(BIN)/pip install -q $(PIP_FLAGS) -e '.[audit]'
	touch $@
