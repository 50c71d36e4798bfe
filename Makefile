PYTHON ?= python3
BIN := .venv/bin
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/python -m pytest -q
CPU_ONLY := -m "not gpu and not slow" -k "not emulator"
OLDEST := .venv/oldest-scikit-learn
NEWEST := .venv/newest
NEWEST_PYTHON ?= $(shell $(PYTHON) .ci/newest_python.py)
# Prints the CuPy extra that suits the NVIDIA driver, or nothing.
PRINT_EXTRA := from gpuforest._backends.driver import find_driver; driver = find_driver(); \
	print(driver and driver.extra or "")
PRINT_VERSIONS := import platform, sklearn; \
	print("Python", platform.python_version(), "with scikit-learn", sklearn.__version__)

.PHONY: demo test test-oldest test-newest lint docs gpu-check

# Fit on bundled data, then time a generated workload beside scikit-learn.
demo: .venv/.installed
	@extra=$$($(BIN)/python -c '$(PRINT_EXTRA)') && \
		if [ -n "$$extra" ]; then $(MAKE) --no-print-directory .venv/.installed-$$extra; fi
	$(BIN)/python -m gpuforest demo

# Every test but the slow ones. Kernels run on a GPU if there is one, and on an emulator, which needs
# g++ on x86-64 Linux. Elsewhere its cases are skipped, unless CI is set.
test: .venv/.installed-dev
	$(PYTEST) -n auto --maxprocesses 8 $(ARGS)

# The estimators' tests on the CPU, with the oldest scikit-learn that is supported.
test-oldest: .venv/.installed-dev | $(OLDEST)
	PYTHONPATH=$(OLDEST) $(PYTEST) tests/forest tests/tables tests/test_exchange.py \
		tests/test_single_tree.py tests/test_patching.py $(CPU_ONLY) $(ARGS)

# The same on the newest Python at hand, with the newest scikit-learn. The environment is made anew,
# and has no imbalanced-learn, which would hold scikit-learn back. Only the modules that get
# imported are compiled, once.
test-newest:
	"$(NEWEST_PYTHON)" -m venv --clear $(NEWEST)
	$(NEWEST)/bin/python -m pip install -q --no-compile -e . \
		hypothesis pandas polars pyarrow pytest pytest-xdist
	@$(NEWEST)/bin/python -c '$(PRINT_VERSIONS)'
	PYTHONDONTWRITEBYTECODE= $(ONE_THREAD) $(NEWEST)/bin/python -m pytest -q -n auto --maxprocesses 8 \
		tests/forest tests/test_exchange.py tests/test_selection.py \
		tests/test_single_tree.py tests/test_patching.py $(CPU_ONLY) $(ARGS)

# Style, types, and the layers that imports must respect.
lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual, in build/docs. A warning, such as a broken link, is an error.
docs: .venv/.installed-dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

# Device tests, compute-sanitizer and the speed targets. Installs nothing: $(PYTHON) must have
# CuPy, this package's dependencies, pandas, polars, pyarrow, pytest,
# pytest-xdist and hypothesis.
gpu-check:
	$(PYTHON) -m tools.gpu_check $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(OLDEST): | $(BIN)/python
	$(BIN)/python -m pip install -q --no-deps --target $@ "scikit-learn==1.6.*"

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	@touch $@ .venv/.installed
