PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Many tests start a Python of their own, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench demo test test-clients test-local test-live test-versions test-vllm lint format

demo: $(VENV)/.installed
	@$(BIN)/toolshift compare

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m "not slow"

test-local: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m slow
	$(BIN)/pytest -q tests/local --ignore tests/local/vllm

test-clients: $(VENV)/.installed-dev
	EVERY_CLIENT_SETUP=1 $(BIN)/pytest -q -s tests/local/clients

test-vllm: $(VENV)/.installed-dev
	$(BIN)/python -m tests.local.vllm
	unshare --net --map-root-user $(BIN)/pytest -q tests/local/vllm

# Each is a Python version and a uv resolution. Those Pythons must be on PATH, or be ones that uv can install.
VERSIONS ?= 3.11:lowest-direct 3.12:highest 3.13:highest

test-versions: $(VENV)/.installed-dev
	set -e; for pair in $(VERSIONS); do \
		venv=.venv-$${pair%:*}-$${pair#*:}; \
		$(BIN)/uv venv --quiet --clear --python $${pair%:*} $$venv; \
		$(BIN)/uv pip install --quiet --compile-bytecode --python $$venv --resolution $${pair#*:} --editable '.[dev]'; \
		$$venv/bin/pytest -q -n auto --maxprocesses 4; \
	done

# Real providers, with the keys in the environment. docs/reference/extending.md has its settings.
test-live: $(VENV)/.installed-dev
	$(BIN)/pytest tests/live --confcutdir=tests/live -o addopts=--import-mode=importlib -ra

bench: $(VENV)/.installed
	@$(BIN)/python -m tests.benchmarks.peers $(if $(WRITE),--write) $(if $(ONLY),--only $(ONLY))

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed
