# Every target sets up what it needs: system packages, a virtual environment and the build.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := pyproject.toml CMakeLists.txt $(wildcard feedline/native/*/*.cc feedline/native/*/*.h)
JOB ?= images
SECONDS ?= 60

.PHONY: demo test lint test-cluster test-clients test-peers test-gpu chaos fuzz bench wheel

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py $(if $(DATA),--data "$(DATA)")

# Many tests start an interpreter, which would compile feedline each time where PYTHONDONTWRITEBYTECODE is set.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q feedline
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-cluster: $(VENV)/.dev
	$(BIN)/python -m pytest tests/cluster

test-clients: $(VENV)/.dev
	$(BIN)/python benchmarks/environments.py trainers-client mindspore-client
	$(BIN)/python -m pytest tests/clients

test-peers: $(VENV)/.dev
	$(BIN)/python benchmarks/environments.py mindspore mindspore-client tensorflow
	$(BIN)/python -m pytest tests/peers

test-gpu: $(VENV)/.dev
	$(BIN)/python benchmarks/environments.py trainers-client
	.envs/trainers-client/bin/python -m pytest tests/gpu
	.envs/trainers-client/bin/python benchmarks/gpu.py $(if $(DATA),--data "$(DATA)")

chaos: $(VENV)/.dev
	$(BIN)/python tests/chaos.py
	$(BIN)/python tests/save_kills.py

fuzz: $(VENV)/.demo
	tools/system-packages fuzz
	$(BIN)/python tests/fuzz/run.py --seconds $(SECONDS)

bench: $(VENV)/.dev
	$(BIN)/python -m compileall -q feedline
	$(BIN)/python benchmarks/run.py $(JOB) $(if $(DATA),--data "$(DATA)")

wheel: $(VENV)/.demo
	tools/build-wheel $(BIN)/python

$(BIN)/python:
	tools/system-packages build $(PYTHON)
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: $(NATIVE) | $(BIN)/python
	tools/system-packages build $(PYTHON)
	$(BIN)/python -m pip install --quiet --editable ".[report]"
	touch $@

$(VENV)/.dev: $(NATIVE) | $(BIN)/python
	tools/system-packages test $(PYTHON)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.demo
