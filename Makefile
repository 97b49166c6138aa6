VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
# CUDA is installed only where an NVIDIA GPU answers.
CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo ,cuda)

.PHONY: setup demo test test-fast test-weights lint typecheck pytest lint-js resolve bench

setup: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[test$(CUDA)]'
	@# Tests read DICOM SEG back with it. Its one other dependency, pyjpegls, would need a compiler.
	$(BIN)/pip install --quiet --no-deps highdicom==0.28.2
	touch $@

demo: setup
	$(BIN)/thv simulate --task=valve --out=demo/valve --patients=1 --frames=60 --seed=4
	$(BIN)/thv simulate --task=lumen --out=demo/lumen --patients=1 --frames=135 --seed=3
	$(BIN)/thv segment --cases=demo/valve/cases.csv --model=valve --out=demo/results
	$(BIN)/thv segment --cases=demo/lumen/cases.csv --model=lumen --out=demo/results
	$(BIN)/thv train --config=configs/lumen.py --workdir=demo/run --config.num_steps=120 \
		--config.validate_every_steps=40 --config.validation_frames=24
	@printf '\nOpen these reports in a browser:\n'
	@printf '  %s\n' "$$PWD"/demo/results/*/report.html
	@printf 'Or correct them and sign them off:\n  %s review demo/results\n' $(BIN)/thv

# Each worker has one core, so BLAS threads would only compete with the other worker.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

test: lint
	$(MAKE) --jobs=2 --keep-going typecheck pytest

# Unit tests only: no subprocess, training, browser or bundled weights. See tests/conftest.py.
test-fast: lint
	$(PYTEST) -m 'not slow'

# The acceptance tests of the bundled weights.
test-weights: setup
	$(PYTEST) -m weights

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

typecheck: setup
	$(BIN)/mypy thv_jax configs datasets launch.py

pytest: setup
	$(PYTEST)

# The viewer's JavaScript. This alone needs Node, and CI runs it.
lint-js:
	npm install --silent --no-package-lock --no-audit --no-fund
	npx eslint

# Whether the pins resolve on a GPU machine and on Windows.
RESOLVE := $(BIN)/uv pip compile --quiet pyproject.toml --constraint requirements.txt \
	--only-binary=:all: --no-binary=promise --python-version=$(VERSION)

resolve: setup
	$(BIN)/pip install --quiet uv
	$(RESOLVE) --python-platform=x86_64-manylinux_2_28 --extra=cuda >/dev/null
	$(RESOLVE) --python-platform=windows --extra=onnx >/dev/null

# The peers are large, so they get an environment of their own.
.venv-bench/.installed: requirements.txt pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --constraint requirements.txt --editable '.[onnx$(CUDA)]' \
		--requirement benchmarks/requirements.txt
	touch $@

BENCHMARKS ?= networks metrics calls commands beside_release review training paper_step

bench: .venv-bench/.installed
	set -e; for name in $(BENCHMARKS); do .venv-bench/bin/python benchmarks/$$name.py; done
