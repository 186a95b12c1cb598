PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEWEST ?= .venv-newest
BIOME := npx --yes @biomejs/biome@2.6.12
PYTEST := pytest -q -n 2 --dist loadfile
# The tests of what we read from ExecuTorch and how we drive it. Running all again would double CI's time.
WITH_EXECUTORCH := release program etdump etrecord/test_record.py backends/xnnpack/test_refusals.py \
	backends/xnnpack/test_execution.py targets/test_targets.py targets/test_llm.py targets/devices/test_kernels.py \
	workflows/test_default_runtime.py workflows/test_as_shipped.py workflows/test_failures.py \
	inspector/numerics/test_causes.py inspector/numerics/test_culprits.py lowering/test_commands.py \
	lowering/test_rewrites.py lowering/test_streaming.py
# The tests start many processes, and each would compile etscope again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-newest lint check-wheel clean

demo: $(VENV)/.base
	$(BIN)/etscope demo

test: $(VENV)/.dev lint
	$(BIN)/$(PYTEST)

test-fast: $(VENV)/.dev
	$(BIN)/$(PYTEST) --fast

test-newest: $(NEWEST)/.dev
	$(NEWEST)/bin/$(PYTEST) -m torch $(addprefix tests/,$(WITH_EXECUTORCH))

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIOME) ci --error-on-warnings
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: $(VENV)/.dev
	scripts/check-wheel $(BIN)/python

$(VENV)/.base: pyproject.toml constraints.txt requirements.txt
	$(PYTHON) -m venv $(VENV)
	scripts/install-torch $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -c requirements.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/python -m pip install -q -c constraints.txt -r requirements.txt -e ".[dev]"
	touch $@

$(NEWEST)/.dev: pyproject.toml constraints.txt requirements-newest.txt
	$(PYTHON) -m venv $(NEWEST)
	scripts/install-torch $(NEWEST)/bin/python requirements-newest.txt
	$(NEWEST)/bin/python -m pip install -q -c constraints.txt -r requirements-newest.txt -e ".[dev]"
	touch $@

clean:
	rm -rf $(VENV) $(NEWEST) build dist etscope.egg-info etscope-demo
