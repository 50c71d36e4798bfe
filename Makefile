PYTHON ?= python3
BIN := .venv/bin
# Prints the CuPy extra that suits the NVIDIA driver, or nothing.
PRINT_EXTRA := from gpuforest._backends.driver import find_driver; driver = find_driver(); \
	print(driver and driver.extra or "")

.PHONY: demo test lint gpu-check

# Fit on bundled data, then time a generated workload beside scikit-learn.
demo: .venv/.installed
	@extra=$$($(BIN)/python -c '$(PRINT_EXTRA)') && \
		if [ -n "$$extra" ]; then $(MAKE) --no-print-directory .venv/.installed-$$extra; fi
	$(BIN)/python -m gpuforest demo

# Every test. Kernels run on an emulator, which needs g++, and on a GPU if CuPy finds one.
test: .venv/.installed-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Device tests, compute-sanitizer and the speed targets. Installs nothing: $(PYTHON) must have
# CuPy, this package's dependencies, pandas, pytest, pytest-xdist and hypothesis.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	@touch $@ .venv/.installed
