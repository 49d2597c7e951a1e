# Every target sets up what it needs. Only Python 3.11+, git and make are assumed.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
# A file's tests share its servers, so each file stays in one process.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install quickstart test test-quick lint lock cluster benchmarks

install: .venv/.synced

quickstart: install
	$(BIN)/abtest run experiments/quickstart.yaml $(ARGS)

test: install
	$(PYTEST) $(ARGS)

test-quick: install
	$(PYTEST) -m "not (slow or ray or browser or engine)" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: install
	$(BIN)/python -m benchmarks $(ARGS)

cluster: install
	$(BIN)/python -m infra.local_cluster $(ARGS)

# The lock holds versions and hashes but no URLs, so it installs from whichever index uv is set to use.
lock: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --group dev --universal --python-version 3.11 \
	  --generate-hashes --no-annotate --custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

# pip's --target needs no venv module, which Debian ships apart from Python.
$(UV):
	$(PYTHON) -m pip install --quiet --target .tools "uv>=0.14,<0.15" || \
	  { $(PYTHON) -m venv .tools && .tools/bin/pip install --quiet "uv>=0.14,<0.15"; }

.venv/.synced: pyproject.toml requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	$(UV) pip sync --quiet --python .venv requirements.lock
	$(UV) pip install --quiet --python .venv --no-deps --editable .
	touch $@
