PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

OLDEST := $(shell sed -n 's/.*"ultralytics>=\([0-9.]*\),.*/\1/p' pyproject.toml)
OLDEST_AV := $(shell sed -n 's/.*"av>=\([0-9.]*\),.*/\1/p' pyproject.toml)
OLDEST_DIR := $(abspath $(VENV))/ultralytics-$(OLDEST)-av-$(OLDEST_AV)

.PHONY: demo install-dev test test-oldest lint gpu-check gpu-rehearsal

demo: $(VENV)/.installed
	$(BIN)/rafpn demo

install-dev: $(VENV)/.installed-dev

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# The tests of where we meet Ultralytics and PyAV, on the oldest releases that we admit.
test-oldest: $(VENV)/.installed-dev | $(OLDEST_DIR)
	PYTHONPATH=$(OLDEST_DIR) $(BIN)/python -c "import ultralytics; assert ultralytics.__version__ == '$(OLDEST)'"
	PYTHONPATH=$(OLDEST_DIR) $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -k "not wheel and not openvino" \
		tests/plugin tests/engine/test_inference.py tests/engine/test_threads.py tests/test_stored.py \
		tests/media/test_video.py tests/media/test_video_files.py

$(OLDEST_DIR): | $(BIN)/python
	$(BIN)/python -m pip install --no-deps --target $@ ultralytics==$(OLDEST) av==$(OLDEST_AV)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# These two install nothing, as a machine with a GPU often has its own PyTorch and no network.
CHECK_PYTHON := $(if $(wildcard $(VENV)/.installed),$(BIN)/python,$(PYTHON))

gpu-check:
	$(CHECK_PYTHON) scripts/gpu_check.py $(ARGS)

gpu-rehearsal:
	$(CHECK_PYTHON) tests/pretend_gpu $(CHECK_PYTHON) scripts/gpu_check.py --minutes 30 $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ $(VENV)/.installed
