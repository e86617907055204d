# Each target first sets up $(VENV), or brings it up to date.
PYTHON = python3
VENV = .venv
BIN = $(VENV)/bin
NEWEST = $(VENV)-newest

# mim reads a copy of these that is made at install time. Folders are listed to catch deletions.
COPIED = mmillume.pth model-index.yml $(shell find configs tools -name __pycache__ -prune -o -print)

# mmcv asks for opencv-python, which needs libGL. Without it, the headless build takes its place.
# The arguments are a Python, and the command that installs into it.
headless = $(1) -c "import cv2" 2>/dev/null || $(2) --force-reinstall --no-deps \
	opencv-python-headless==$$($(1) -c "import importlib.metadata as m; print(m.version('opencv-python'))")

.PHONY: demo test test-newest gpu-check lint install

demo: install
	$(BIN)/mmillume demo $(ARGS)

test: install
	$(BIN)/python -m pytest $(ARGS)

# Train, export and detect with the newest releases that pyproject.toml admits, as uv finds them.
test-newest: install
	$(BIN)/uv venv --clear --python $(PYTHON) $(NEWEST)
	$(BIN)/uv pip install --python $(NEWEST)/bin/python --reinstall-package mmillume . pytest
	$(call headless,$(NEWEST)/bin/python,$(BIN)/uv pip install --python $(NEWEST)/bin/python)
	$(NEWEST)/bin/pytest tests/stored tests/inference/test_export.py tests/models/test_partner.py $(ARGS)

gpu-check: install
	$(BIN)/mmillume gpu_check $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

install: $(VENV)/installed

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(COPIED) | $(BIN)/pip
	$(BIN)/pip install --editable ".[dev]"
	$(call headless,$(BIN)/python,$(BIN)/pip install)
	touch $@
