# Every target sets up .venv first. To choose the interpreter: make PYTHON=python3.12 demo
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# The two targets for a GPU write their results here as they go. With none, they run reduced.
OUT ?= build/gpu
CUDA ?= cuda
HAS_GPU := $(shell nvidia-smi -L 2>/dev/null | grep '^GPU ')
GPU_READY := $(if $(HAS_GPU),$(VENV)/.$(CUDA),$(READY))

, := ,
SHELL := bash
.SHELLFLAGS := -o pipefail -c

.PHONY: demo test test-devices test-extras test-suites test-gpu test-slow test-isaaclab test-mjlab test-isaacgym lint notebooks manual benchmark benchmark-gpu benchmark-launches

demo: $(READY)
	$(BIN)/purerl train ppo-cartpole --seeds 4

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-devices: $(READY)
	$(BIN)/python -m tests.loopback -n 2 --dist worksteal tests/devices

test-extras: .venv-extras/.ready
	.venv-extras/bin/python -m tests.loopback -n 2 --dist loadfile tests/extras

test-suites: .venv-suites/.ready
	.venv-suites/bin/python -m tests.loopback -n 2 --dist worksteal tests/suites

test-gpu: $(GPU_READY)
	mkdir -p $(OUT)
	PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false $(if $(HAS_GPU),JAX_PLATFORMS=cuda$(,)cpu) \
		$(BIN)/python -m pytest -v -n auto --maxprocesses 8 --dist worksteal tests/gpu | tee $(OUT)/tests.txt

test-slow: $(READY) .venv-extras/.ready .venv-suites/.ready
	$(BIN)/python -m pytest -n 2 -m slow
	.venv-extras/bin/python -m pytest -m slow tests/extras
	.venv-suites/bin/python -m tests.loopback -n 2 -m slow tests/suites

test-isaaclab test-mjlab: test-%: .venv-simulators/%/.ready
	MUJOCO_GL=disable .venv-simulators/$*/bin/python -m pytest -m 'simulator(name="$*")' tests/envs/hosts

test-isaacgym: $(READY) .venv-simulators/isaacgym/.ready
	$(BIN)/python -m pytest -m 'simulator(name="isaacgym")' tests/envs/hosts

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Copies run, so that no earlier run is resumed. At this size, compiling is most of the time.
run_notebooks = NOTEBOOK_SCALE=0.02 JAX_DISABLE_MOST_OPTIMIZATIONS=1 PATH="$(abspath $1):$$PATH" \
	$1/python -m pytest --timeout 600 --nbmake
notebooks: $(READY) .venv-extras/.ready
	rm -rf build/notebooks && mkdir -p build/notebooks && cp notebooks/*.ipynb build/notebooks
	$(call run_notebooks,$(BIN)) -n 2 build/notebooks --ignore build/notebooks/robot.ipynb
	$(call run_notebooks,.venv-extras/bin) build/notebooks/robot.ipynb

manual: $(READY)
	$(BIN)/mkdocs build --strict
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/manual

benchmark: $(READY)
	$(BIN)/python -m benchmarks.race $(ARGS)

benchmark-gpu: $(GPU_READY)
	mkdir -p $(OUT)
	$(BIN)/python -m benchmarks.race --rounds 3 --cold-starts 1 --minutes 7.5 \
		--scale $(if $(HAS_GPU),0.5,0.005) ppo-cartpole ppo-cartpole-x64 ppo-cartpole-x2048 \
		dqn-cartpole sac-pendulum ppo-robot | tee $(OUT)/race.txt

benchmark-launches: $(VENV)/.$(CUDA)
	$(BIN)/python -m benchmarks.launches $(ARGS)

$(VENV)/.cuda $(VENV)/.cuda12: $(VENV)/.%: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@

.venv-extras/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	grep -v '^orbax' constraints.txt > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/constraints.txt --editable ".[test-extras]"
	touch $@

.venv-suites/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[test-suites]"
	touch $@

.venv-simulators/%/.ready: scripts/set_up_simulator
	PYTHON=$(PYTHON) scripts/set_up_simulator $*
