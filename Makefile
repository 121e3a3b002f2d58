PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROMPT ?= Hà Nội là gì?

.PHONY: run test lint types

run: $(VENV)/.core
	$(BIN)/sai generate "$(PROMPT)"

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy needs the package's folder to be named sai, whatever the clone is called.
types: $(VENV)/.dev
	links=$$(mktemp -d) && ln -s "$(CURDIR)" $$links/sai && trap 'rm -r $$links' EXIT && \
	cd $$links && "$(abspath $(BIN))/mypy" --config-file sai/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" -p sai

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
