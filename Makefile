PYTHON ?= python3

.PHONY: demo test lint bench

demo: .venv-demo/ready
	.venv-demo/bin/trio-codex demo

test: .venv/ready
	.venv/bin/pytest -n auto

lint: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-bench/ready: INSTALL = '.[bench]'
.venv-demo/ready: INSTALL = .
.venv/ready: INSTALL = '.[test,lint]'

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable $(INSTALL)
	touch $@
