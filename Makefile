PYTHON ?= python3
DATA ?= cifar100
GROCERY ?= grocery
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
WORK = $(BIN)/python scripts/work_through.py --data "$(DATA)" $(if $(MINUTES),--minutes $(MINUTES))

# The tests start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint pytest coverage bench bench-steps bench-photos bench-serve slim readme laptop gpu gpu-rehearsal

demo: .venv/.installed
	$(BIN)/cafeboost run

test: .venv/.installed-dev
	@$(MAKE) --no-print-directory -j2 lint pytest

test-all: lint
	$(PYTEST) --all

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/.installed-dev
	$(PYTEST)

coverage: .venv/.installed-dev
	$(PYTEST) --all --cov

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/icarl.py --data "$(DATA)" --out results/benchmarks/icarl-cpu.json

bench-photos: .venv/.installed-bench
	$(BIN)/python benchmarks/photos.py "$(GROCERY)" --out results/benchmarks/photos-cpu.json
	$(BIN)/python benchmarks/photos_scale.py --out results/benchmarks/photos-scale-cpu.json
	$(BIN)/python benchmarks/ledger.py --out results/benchmarks/ledger-cpu.json
	$(BIN)/python benchmarks/versions.py "$(GROCERY)" --out results/benchmarks/versions-cpu.json

readme: .venv/.installed-dev
	CAFEBOOST_TEST_HUB=1 $(BIN)/pytest tests/test_readme.py -k real

slim: .venv/.installed-dev
	$(BIN)/python scripts/try_slim.py $(if $(OUT),--out "$(OUT)")

bench-serve: .venv/.installed-dev
	$(BIN)/python benchmarks/serve.py "$(GROCERY)" --out results/benchmarks/serve-cpu.json
	$(BIN)/python benchmarks/serve_load.py --out results/benchmarks/serve-load-cpu.json

bench-steps: .venv/.installed
	$(BIN)/python benchmarks/engine.py --device cpu --rounds 9 --images 6400 --out results/benchmarks/engine-cpu.json
	$(BIN)/python benchmarks/winograd.py --out results/benchmarks

laptop: .venv/.installed
	$(WORK) sweeps/laptop.txt --jobs $(or $(JOBS),1)

gpu: .venv/.installed-dev
	$(WORK) sweeps/gpu.txt --jobs $(or $(JOBS),3) --device cuda

gpu-rehearsal: .venv/.installed-dev
	$(WORK) sweeps/gpu.txt --jobs $(or $(JOBS),2) --device cpu --rehearse

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed

.venv/.installed-bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	touch $@ .venv/.installed
