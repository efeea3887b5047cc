PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo docs test quick lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("gdfm needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/gdfm demo

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py

test: $(INSTALLED)
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

quick: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m "not slow" tests/sql tests/data_contracts tests/training/data \
		$(addprefix tests/pipelines/,loading/test_loads.py transform/test_changing_feeds.py transform/test_exports.py)

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/preparing.py
	$(BIN)/python benchmarks/targets.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/mypy/gdfm
	ln -sf $(addprefix ../../../,api/__init__.py data_contracts pipelines sql training) build/mypy/gdfm/
	$(BIN)/mypy
	PYTHONPATH=build/mypy $(BIN)/lint-imports --no-cache
