PYTHON ?= python3
BIN := .venv/bin
# In file order, the long end-to-end tests start first.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: search test quick lint docs bytecode

# Options go in ARGS, as in: make search ARGS="--data sample --trials 4"
search: .venv/installed
	$(BIN)/python -m pipeline.search electra $(ARGS)

test: lint bytecode .venv/wheels
	$(PYTEST)

quick: lint bytecode
	$(PYTEST) -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m manual
	$(BIN)/mkdocs build

# The tests start hundreds of processes. Where Python may write no bytecode, each would compile the source again.
bytecode: .venv/installed
	$(BIN)/python -m compileall -q benchmarks pipeline search_spaces spantune trainables

# compileall uses every core, where pip would use one. Its failures are ignored, as pip's are,
# because some packages ship files that only a newer Python can read.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	touch $@

# The test of the install without torch takes its libraries from here, so that no test reaches a package index.
.venv/wheels: serving/pyproject.toml .venv/installed
	$(BIN)/python -m pip download --quiet --dest $@.partial ./serving setuptools
	rm -rf $@ && mv $@.partial $@
