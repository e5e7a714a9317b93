PYTHON ?= python3
BIN := .venv/bin
# In file order, the long end-to-end tests start first.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: search test quick lint

# Options go in ARGS, as in: make search ARGS="--data sample --trials 4"
search: .venv/installed
	$(BIN)/python -m pipeline.search electra $(ARGS)

test: lint
	$(PYTEST)

quick: lint
	$(PYTEST) -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
