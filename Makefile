PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-fast lint check-wheel clean

demo: $(VENV)/.base
	$(BIN)/etscope demo

test: $(VENV)/.dev lint
	$(BIN)/pytest -q -n 2 --dist loadfile

test-fast: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile --fast

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: $(VENV)/.dev
	scripts/check-wheel $(BIN)/python

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	scripts/install-torch $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev,executorch]"
	touch $@

clean:
	rm -rf $(VENV) build dist etscope.egg-info etscope-demo
