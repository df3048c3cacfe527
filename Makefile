PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_SOURCES := $(wildcard native/*/*.[ch] native/*/*.cdef)
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Werror

# A venv is made again if its Python is too old or gone, or is not the one that PYTHON= names.
IDENTIFY := -c 'import sys; sys.version_info < (3, 10) or print(sys.base_prefix, sys.version)'
PRESENT := $(shell test -x $(BIN)/pip && $(BIN)/python $(IDENTIFY) 2>/dev/null)
WANTED = $(shell $(PYTHON) $(IDENTIFY) 2>/dev/null)
ifeq ($(PRESENT),)
STALE := again
else ifneq ($(origin PYTHON),file)
ifneq ($(PRESENT),$(WANTED))
STALE := again
endif
endif

.PHONY: bench build test test-full lint peers clean again

bench: build  ## Compare the transports on this machine. ARGS="--size 8" passes flags.
	@$(BIN)/lanebench run $(ARGS)

# An editable install leaves bytecode to the first import, which PYTHONDONTWRITEBYTECODE forbids.
build: $(VENV)/.built
	@$(BIN)/python -m compileall -q native transports bench tools src/lanebench

test: $(VENV)/.test build
	$(BIN)/python -m pytest $(ARGS)

test-full: $(VENV)/.test build $(if $(shell command -v micromamba),$(VENV)/openmpi)  ## The slow checks too.
	$(BIN)/python -m pytest -m '' $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	for file in native/*/*.c native/*/*/*.c tests/native/*.c; do \
		$(CC) -std=gnu11 -O2 -D_GNU_SOURCE=1 $(WARNINGS) -Inative -c $$file -o /dev/null \
			-isystem "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
			|| exit 1; \
	done

peers: $(VENV)/.peers build  ## Benchmarks beside other tools. PEERS="ucx --rounds 5" chooses.
	$(BIN)/python -m benchmarks $(PEERS)

clean:
	rm -rf $(VENV) build dist *.egg-info src/*.egg-info native/*.so

$(VENV)/pyvenv.cfg: $(STALE)
	$(if $(WANTED),,$(error lanebench needs Python 3.10 or later, and $(PYTHON) is not. \
		Name one: make $(MAKECMDGOALS) PYTHON=python3.12))
	$(PYTHON) -m venv $(if $(wildcard $@),--clear) $(VENV)

$(VENV)/.built: pyproject.toml setup.py $(C_SOURCES) $(VENV)/pyvenv.cfg
	@echo "Building lanebench in $(VENV)"
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.peers: $(VENV)/.%: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ $(VENV)/.built

# In a folder of its own, since the other tests need the MPICH that is beside Python.
$(VENV)/openmpi: | $(VENV)/pyvenv.cfg
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge openmpi
