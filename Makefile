# Each target makes the environment that it needs, with the pinned versions in requirements/.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROTOC = $(BIN)/python -m grpc_tools.protoc -Ifederation/generated=proto/fairsum/v1 \
	--python_out=$(1) --pyi_out=$(1) federation/generated/wire.proto

.PHONY: install demo test lint format proto

install: $(VENV)/.runtime

demo: $(VENV)/.runtime
	$(BIN)/fairsum demo

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy examples/plugin/fairsum_example examples/*.py
	$(BIN)/lint-imports --no-cache
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(call PROTOC,$$fresh) && \
	diff -r -x __init__.py -x __pycache__ "$$fresh/federation/generated" federation/generated \
	|| { echo "The generated protobuf code is stale: run make proto."; exit 1; }

format: $(VENV)/.dev
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

proto: $(VENV)/.dev
	$(call PROTOC,.)

$(VENV)/.runtime: pyproject.toml requirements/runtime.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
	|| { echo "Fairsum needs Python 3.11 or later: try make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements/runtime.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements/dev.txt
	$(BIN)/pip install --quiet -r requirements/dev.txt
	touch $@
