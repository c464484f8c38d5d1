PYTHON ?= python3
MICROMAMBA ?= micromamba
BIN := .venv/bin
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

# $(call from-conda-forge,FOLDER,PACKAGES)
define from-conda-forge
@command -v $(MICROMAMBA) >/dev/null || { \
	echo "This is installed from conda-forge: install micromamba, or set MICROMAMBA=conda" >&2; exit 1; }
$(MICROMAMBA) create --yes --quiet --prefix $(CURDIR)/$(1) --override-channels --channel conda-forge $(2)
endef

# $(call from-debian,PACKAGES)
from-debian = { $(AS_ROOT) apt-get update -qq && \
	$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(1); }

.PHONY: demo test lint

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.product: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable . \
		--requirements pyproject.toml --all-extras --group dev
	touch $@

demo: .venv/.product
	@$(BIN)/warmfront demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# ruff's measure of complexity ignores `and` and `or`. radon's counts them, and its grade D is over 20.
	tangled=$$($(BIN)/radon cc --min D --show-complexity src tests benchmarks examples scripts) && echo "$$tangled" && test -z "$$tangled"
	$(BIN)/mypy

include $(wildcard make/*.mk)
