PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_SOURCES := $(wildcard native/*.[ch] native/*.cdef)
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Werror

.PHONY: bench build test test-full lint peers clean

bench: build  ## Compare the transports on this machine. ARGS="--size 8" passes flags.
	@$(BIN)/lanebench run $(ARGS)

# An editable install leaves bytecode to the first import, which PYTHONDONTWRITEBYTECODE forbids.
build: $(VENV)/.built
	@$(BIN)/python -m compileall -q native transports bench tools src/lanebench

test: $(VENV)/.test build
	$(BIN)/python -m pytest $(ARGS)

test-full: $(VENV)/.test build  ## The slow checks too.
	$(BIN)/python -m pytest -m '' $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	for file in native/*.c native/*/*.c tests/native/*.c; do \
		$(CC) -std=gnu11 -O2 -D_GNU_SOURCE=1 $(WARNINGS) -Inative -c $$file -o /dev/null \
			-isystem "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
			|| exit 1; \
	done

peers: $(VENV)/.peers build  ## Benchmarks beside other tools. PEERS="ucx --rounds 5" chooses.
	$(BIN)/python -m lanebench.tools.peers $(PEERS)

clean:
	rm -rf $(VENV) build dist *.egg-info src/*.egg-info native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml setup.py $(C_SOURCES) | $(BIN)/python
	@echo "Building lanebench in $(VENV)"
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.peers: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ $(VENV)/.built
