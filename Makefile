# Each target installs its dependencies into .venv.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) --version >/dev/null 2>&1 && echo $(PINNED_PYTHON) || echo python3)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=auto
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test smoke lint docs bench

demo: .venv/klplug
	$(BIN)/klplug demo

test: .venv/dev
	$(PYTEST) --dist=loadfile $(if $(COVERAGE),--cov --cov-report=term --cov-report=html:build/coverage)

smoke: .venv/dev
	$(PYTEST) -m smoke

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build --strict

bench: .venv/dev .venv/peer/installed .venv/cvxportfolio/installed
	$(BIN)/python benchmarks/run.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/klplug: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[dev]"
	touch $@

# universal-portfolios needs an older pandas, so it gets a separate environment.
.venv/peer/installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/peer
	.venv/peer/bin/python -m pip install --quiet --disable-pip-version-check universal-portfolios six "pandas<3"
	touch $@

.venv/cvxportfolio/installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/cvxportfolio
	.venv/cvxportfolio/bin/python -m pip install --quiet --disable-pip-version-check cvxportfolio
	touch $@
