PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A wheel to install in place of the checkout.
WHEEL ?=
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
CXX_FILES := $(wildcard cpp/*/*.cpp cpp/*/*.h tests/native/*.cpp)

# pip compiles nothing here, which saves minutes. Python must then cache the modules that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check format docs bench mutate sweep bounds sanitize fuzz wheels test-wheels

demo: $(VENV)/.installed
	$(BIN)/structlens-fast analyze $(MODEL)

test: $(VENV)/.installed
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

check: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/lint-imports --no-logo --no-cache
	$(BIN)/mypy

docs: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --quiet
	@echo "Open build/site/index.html"

mutate: $(VENV)/.installed
	$(BIN)/pip install -q mutmut==3.10.0
	$(BIN)/python -m tools.mutate $(ARGS)

sweep: $(VENV)/.installed
	$(BIN)/python -m tools.sweep $(ARGS)

# The tests, with every dependency at the oldest version that pyproject.toml allows.
bounds: .venv-bounds/.installed
	.venv-bounds/bin/pytest -n auto --maxprocesses 4 $(ARGS)

.venv-bounds/.installed: pyproject.toml CMakeLists.txt $(CXX_FILES)
	$(PYTHON) -m venv .venv-bounds
	$(PYTHON) tools/bounds.py >.venv-bounds/lowest.txt
	.venv-bounds/bin/pip install -q -r .venv-bounds/lowest.txt pytest pytest-xdist scikit-learn networkx zss apted playwright .
	touch $@

# The kernels' tests under ASan and UBSan, in an environment without torch. Needs GCC on Linux.
SANITIZED := LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 .venv-asan/bin/python

sanitize: .venv-asan/.installed
	$(SANITIZED) -m pytest -q --capture=sys tests/trees -k 'not past_16_bits'

fuzz: .venv-asan/.installed
	$(SANITIZED) -m tests.fuzz $(ARGS)

.venv-asan/.installed: pyproject.toml CMakeLists.txt $(CXX_FILES)
	$(PYTHON) -m venv .venv-asan
	.venv-asan/bin/pip install -q pytest scipy -e . -Ccmake.define.STRUCTLENS_FAST_SANITIZE=ON -Cinstall.strip=false
	touch $@

wheels: .venv-wheels/.installed
	PATH="$(abspath .venv-wheels/bin):$$PATH" python -m tools.wheels.build $(ARGS)

test-wheels:
	$(PYTHON) -m tools.wheels.test $(ARGS)

.venv-wheels/.installed: tools/wheels/requirements.txt
	$(PYTHON) -m venv .venv-wheels
	.venv-wheels/bin/pip install -q --no-compile -r tools/wheels/requirements.txt
	touch $@

format: $(VENV)/.tools
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

bench: $(VENV)/.installed
	$(BIN)/pip install -q -r benchmarks/requirements.txt
	$(BIN)/pip install -q --no-deps supar==1.1.4 allennlp==2.10.1
	$(BIN)/pytest benchmarks -q $(ARGS)

$(VENV)/.tools: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile -r requirements-dev.txt
	touch $@

$(VENV)/.installed: $(VENV)/.tools pyproject.toml CMakeLists.txt $(CXX_FILES) $(WHEEL)
	$(BIN)/pip uninstall -qq --yes structlens-fast
	$(BIN)/pip install -q --no-compile $(or $(WHEEL),-e .)'[models,eval,tables,adapters,heal]'
	touch $@
