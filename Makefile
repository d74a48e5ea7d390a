PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= build/lowest

.PHONY: install demo test test-slow lint test-lowest

$(BIN)/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	@# On all cores, and without the libraries' own tests. As with pip, a file may fail.
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib || true
	touch $@

install: $(BIN)/.installed

demo: $(BIN)/.installed
	$(BIN)/dpsjax demo --out demo

test: $(BIN)/.installed
	$(BIN)/python -m pytest -n auto --dist loadfile -m "not slow"

test-slow: $(BIN)/.installed
	$(BIN)/python -m pytest -n auto --dist loadfile -m slow

# With the lowest version of each library that pyproject.toml allows. It needs uv.
test-lowest:
	uv venv --clear --python 3.11 $(LOWEST)
	uv pip install --python $(LOWEST) --resolution lowest-direct --editable ".[dask]"
	uv pip install --python $(LOWEST) openpyxl pytest statsmodels
	$(LOWEST)/bin/python -m pytest $(TESTS)

lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
