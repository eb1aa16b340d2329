# Each target installs what it needs into .venv first.

PYTHON ?= python3
BIN := .venv/bin
BUILD := build/dev

# The editable install runs ninja and cython when an import finds the build out of date.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: test lint demo bench-check bench-compare

# The import rebuilds what has changed, before two workers would race to. Waiting threads sleep, since cores are shared.
test: $(BUILD)/test.installed
	$(BIN)/python -P -c "import fastrbf"
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(BUILD)/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint $(shell find fastrbf tests -name '*.pyx' -o -name '*.px[di]')
	$(BIN)/mypy

demo: $(BUILD)/plot.installed
	$(BIN)/python examples/demo.py

# Runs each benchmark once, to see that it works.
bench-check: $(BUILD)/asv.installed
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv run --python=same --quick --show-stderr

# Fails if NEW is over 25% worse than OLD in any benchmark. ASV takes more options, such as --bench Kernels.
OLD ?= HEAD~1
NEW ?= HEAD
bench-compare: $(BUILD)/asv.installed
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv continuous --factor 1.25 --interleave-rounds $(ASV) $(OLD) $(NEW)

# An editable install with one extra. Its build tools must outlive pip, so the build is not isolated.
$(BUILD)/%.installed: pyproject.toml $(BIN)/pip
	$(BIN)/python ci/requirements.py | $(BIN)/pip install --quiet ninja --requirement /dev/stdin
	$(BIN)/pip install --quiet --no-build-isolation --config-settings=build-dir=$(BUILD) --editable '.[$*]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
