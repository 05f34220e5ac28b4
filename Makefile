PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
CXX_FILES := $(wildcard cpp/*/*.cpp cpp/*/*.h tests/native/*.cpp)

.PHONY: demo test check format bench

demo: $(VENV)/.installed
	$(BIN)/structlens-fast analyze $(MODEL)

test: $(VENV)/.installed
	$(BIN)/pytest $(ARGS)

check: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/mypy

format: $(VENV)/.tools
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

bench: $(VENV)/.installed
	$(BIN)/pip install -q -r benchmarks/requirements.txt
	$(BIN)/pytest benchmarks -q $(ARGS)

$(VENV)/.tools: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

$(VENV)/.installed: $(VENV)/.tools pyproject.toml CMakeLists.txt $(CXX_FILES)
	$(BIN)/pip install -q -e '.[models,eval]'
	touch $@
