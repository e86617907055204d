# Each target first sets up $(VENV), or brings it up to date.
PYTHON = python$(shell cat .python-version)
VENV = .venv
BIN = $(VENV)/bin

# mim reads a copy of these that is made at install time. Folders are listed to catch deletions.
COPIED = mmillume.pth model-index.yml $(shell find configs tools -name __pycache__ -prune -o -print)

.PHONY: demo test gpu-check lint install

demo: install
	$(BIN)/mmillume demo $(ARGS)

test: install
	$(BIN)/python -m pytest $(ARGS)

gpu-check: install
	$(BIN)/mmillume gpu_check $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

install: $(VENV)/installed

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# mmcv asks for opencv-python, which needs libGL. Without it, the headless build takes its place.
$(VENV)/installed: pyproject.toml $(COPIED) | $(BIN)/pip
	$(BIN)/pip install --editable ".[dev]"
	$(BIN)/python -c "import cv2" 2>/dev/null || $(BIN)/pip install --force-reinstall --no-deps \
		opencv-python-headless==$$($(BIN)/python -c "import importlib.metadata as m; print(m.version('opencv-python'))")
	touch $@
