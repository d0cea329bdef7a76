PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: install train test test-slow lint format docs bench

install: .venv/.base

train: .venv/.base
	$(BIN)/python train.py --minutes 2 --workers auto

test: .venv/.test
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow"

test-slow: .venv/.test
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: .venv/.lint
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

docs: .venv/.docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html in a browser."

bench: .venv/.peers
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

# One stamp for each extra: `make .venv/.frameworks` installs Tianshou and TorchRL.
# `make .venv/.test,lint` installs several in one call of pip, which is quicker.
COMMA := ,
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@ .venv/.base $(addprefix .venv/.,$(subst $(COMMA), ,$*))
