PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --dist loadfile --no-loadscope-reorder
# The supported versions of Python are those among the classifiers in pyproject.toml.
PYTHONS := $(shell sed -n 's/.*Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml)

.PHONY: install demo test test-slow lint resolve

install: $(VENV)/.installed

$(BIN)/pip:
	@version=$$($(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])'); \
	case " $(PYTHONS) " in *" $$version "*) ;; *) \
	  echo "Explorer supports these versions of Python: $(PYTHONS)." \
	    "But $(PYTHON) is $${version:-not installed}. Install one of them and name it, as in:" \
	    "make $(MAKECMDGOALS) PYTHON=python$(lastword $(PYTHONS))" >&2; \
	  exit 1;; \
	esac
	$(PYTHON) -m venv $(VENV)

# Explorer and what it needs to run.
$(VENV)/.runnable: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV). On Linux, torch and its CUDA libraries are a download of 3 GB."
	$(PIP_INSTALL) --editable .
	touch $@

# The same, with the tools that test and lint it. The tests use no part of mup or fla that
# needs their dependencies, which could replace torch. Hydra's parser has no wheel, which `resolve`
# would refuse.
$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --editable '.[test,lint]'
	$(PIP_INSTALL) hydra-core
	$(PIP_INSTALL) --no-deps mup fla-core flash-linear-attention
	touch $(VENV)/.runnable $@

demo: $(VENV)/.runnable
	$(BIN)/explorer sweep quickstart

test: install
	$(BIN)/python -m compileall -q explorer
	$(PYTEST) --numprocesses 2 -m "not slow"

# Many of these wait for Ray or a browser, so a third process keeps two cores busy.
test-slow: install
	$(BIN)/python -m compileall -q explorer
	$(PYTEST) --numprocesses 3 -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

resolve: install
	UV=$(BIN)/uv .ci/resolve $(PYTHONS)
