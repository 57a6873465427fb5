PYTHON ?= python3
PYTHONS ?= python3.12 python3.13
VENV ?= .venv
OLDEST_CODEX := $(shell sed -n 's/.*openai-codex-cli-bin>=\([0-9.]*\).*/\1/p' pyproject.toml)

.PHONY: demo test lint package matrix bench

demo: .venv-demo/ready
	.venv-demo/bin/trio-codex demo

test: $(VENV)/ready
	$(VENV)/bin/pytest -n auto

lint: $(VENV)/ready
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

package:
	PYTHON=$(PYTHON) .ci/package

matrix:
	$(MAKE) test VENV=.venv-oldest-codex PIN=openai-codex-cli-bin==$(OLDEST_CODEX)
	for python in $(PYTHONS); do \
		$(MAKE) test PYTHON=$$python VENV=.venv-$$(basename $$python) || exit; \
	done

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-demo/ready: INSTALL = .
.venv-bench/ready: INSTALL = '.[bench]'
$(VENV)/ready: INSTALL = '.[test,lint]' $(PIN)

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable $(INSTALL)
	touch $@
