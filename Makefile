PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_SOURCES := $(wildcard native/*/*.[ch] native/*/*.cdef)
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Werror

# The extras that the checks install, and the number of processes that share the tests.
EXTRAS ?= test,lint
JOBS ?= 2
PYTEST := $(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadgroup --no-loadscope-reorder
# `make check` leaves out these tests, which compile C, make many runs, or start torch, MPI, gRPC
# or a browser.
SLOW := native/test_c.py native/test_model.py test_package.py test_manual.py \
	transports/library/test_walk.py transports/library/test_tensors.py \
	test_promises.py bench/engine/test_driver.py bench/engine/test_variants.py \
	bench/engine/analysis/test_error_rates.py bench/workloads/embeddings/test_embedding.py \
	transports/test_rpc* transports/engines \
	bench/engine/run/test_serve.py bench/workloads/test_devices.py bench/workloads/test_buffers.py \
	bench/workloads/embeddings/test_model.py \
	bench/workloads/embeddings/test_bags.py bench/workloads/embeddings/test_stores.py \
	tools/capture tools/report/test_report_command.py tools/test_cluster* tools/test_faults.py \
	tools/test_lab* tools/test_launchers.py tools/test_perftest* tools/test_sweep*

# The tests start Python hundreds of times, and each start is quicker with cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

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

.PHONY: bench build check test test-full test-gpu lint peers clean again

bench: build  ## Compare the transports on this machine. ARGS="--size 8" passes flags.
	@$(BIN)/lanebench run $(ARGS)

# An editable install compiles no bytecode, and a lab guest cannot keep any that it compiles.
build: $(VENV)/.built
	@$(BIN)/python -m compileall -q native transports bench tools src/lanebench

check: $(VENV)/.checks build  ## The quick tests, to run after each edit.
	$(PYTEST) -m 'not full and not lab' $(SLOW:%='--ignore-glob=tests/%') $(ARGS)

test: $(VENV)/.checks build  ## What CI runs, with RDMA in the lab.
	$(PYTEST) $(ARGS)

test-full: $(VENV)/.checks $(VENV)/.engines build $(if $(shell command -v micromamba),$(VENV)/openmpi)  ## Every test.
	$(PYTEST) -m '' $(ARGS)

test-gpu: $(VENV)/.checks build  ## The tests and benchmarks that need a GPU. It writes gpu-report.txt.
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/pip install --quiet torch
	$(BIN)/python tests/gpu_report.py gpu-report.txt

lint: $(VENV)/.checks build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	for file in native/*/*.c native/*/*/*.c transports/engines/*/*.c tests/native/*.c; do \
		$(CC) -std=gnu11 -O2 -D_GNU_SOURCE=1 $(WARNINGS) -Inative -c $$file -o /dev/null \
			-Itransports/engines/shared \
			-isystem "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
			|| exit 1; \
	done

peers: $(VENV)/.peers $(VENV)/.engines build  ## Benchmarks beside other tools. PEERS="ucx --rounds 5" chooses.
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

$(VENV)/.peers: EXTRAS := peers
$(VENV)/.checks $(VENV)/.peers: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	@touch $@ $(VENV)/.built

# Without their dependencies: NIXL's would bring a CUDA build of torch, and no lane uses any.
$(VENV)/.engines: $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps \
		'nixl-cu12>=1.5.2' 'mooncake-transfer-engine-non-cuda>=0.3.13'
	@touch $@

# In a folder of its own, since the other tests need the MPICH that is beside Python.
$(VENV)/openmpi: | $(VENV)/pyvenv.cfg
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge openmpi
