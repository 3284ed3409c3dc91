PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The peers have a venv of their own, so that they cannot hide a missing dependency from the tests.
BENCH := .venv-bench
DRILL := .venv-drill

.PHONY: demo test lint test-real test-all test-windows bench compare drill soak outage limits fuzz bench-models

demo: $(VENV)/.base
	$(BIN)/resumable demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 3 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

test-real: $(VENV)/.dev
	bash tests/real/install.sh
	$(BIN)/pytest tests/real --timeout 900

test-all:
	$(PYTHON) -m tests.matrix $(ONLY)

test-windows:
	bash tests/windows.sh $(ONLY)

bench: $(BENCH)/.bench
	$(BENCH)/bin/python -m tests.benchmarks.targets $(ONLY)

compare: $(BENCH)/.bench
	$(BENCH)/bin/python -m tests.benchmarks.compare $(ONLY)

drill: $(DRILL)/.drill
	$(DRILL)/bin/python -m tests.benchmarks.drill $(ONLY)

fuzz: $(BENCH)/.bench
	$(BENCH)/bin/python -m tests.benchmarks.fuzz

soak outage limits: $(VENV)/.dev
	$(BIN)/python -m tests.benchmarks.$@

bench-models: $(VENV)/.dev
	bash tests/real/install.sh large
	$(BIN)/python -m tests.benchmarks.models
	$(BIN)/python -m tests.benchmarks.models.obedient
	-$(BIN)/python -m tests.benchmarks.models.answers --set second --model 1.7B --cuts 4 --uncut 2
	-$(BIN)/python -m tests.benchmarks.models.answers --prefill
	$(BIN)/python -m tests.benchmarks.models.answers

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.dev: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@

$(BENCH)/.bench: setup.cfg
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet -e '.[bench]'
	touch $@

$(DRILL)/.drill: setup.cfg
	$(PYTHON) -m venv $(DRILL)
	$(DRILL)/bin/pip install --quiet -e '.[drill]'
	touch $@
