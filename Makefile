PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# uv finds or downloads PYTHON_VERSION, so `python3` may be any version.
UV := $(or $(shell command -v uv),.uv/bin/uv)
CREATE_ENVIRONMENT := $(UV) venv --quiet --clear --python $(PYTHON_VERSION)
INSTALL := $(UV) pip install --quiet --compile-bytecode

.PHONY: lab test test-newest-dbt test-integration test-server install bench browser

lab: install
	$(BIN)/workbench lab

test: install browser .tools/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	.tools/bin/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile

test-server: install browser .tools/installed
	@test -n "$$WORKBENCH_TEST_HOST" || { echo "Set WORKBENCH_TEST_HOST: see docs/testing.md"; exit 1; }
	$(BIN)/pytest --server -rs

test-newest-dbt: .newest-dbt/installed
	.newest-dbt/bin/pytest -n 2 --dist loadfile tests/dbt_runtime

install: .venv/installed

.uv/bin/uv:
	python3 -m venv --clear .uv
	.uv/bin/python -m pip install --quiet uv

# The version in the file name replaces an environment of any other Python. --seed adds pip for %pip.
.venv/python-$(PYTHON_VERSION): | $(UV)
	$(CREATE_ENVIRONMENT) --seed .venv
	touch $@

.venv/installed: .venv/python-$(PYTHON_VERSION) pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --python .venv --constraints constraints.txt --editable '.[test]'
	$(BIN)/python -m compileall -q workbench
	touch $@

.newest-dbt/installed: pyproject.toml tests/newest-dbt.txt .python-version | $(UV)
	$(CREATE_ENVIRONMENT) .newest-dbt
	$(INSTALL) --python .newest-dbt --overrides tests/newest-dbt.txt --editable '.[test]'
	touch $@

browser: install
	command -v chromium || $(BIN)/playwright install chromium

bench: install .bench/installed
	$(BIN)/python -m benchmarks $(AREAS)

.bench/installed: benchmarks/peers.txt .python-version | $(UV)
	$(CREATE_ENVIRONMENT) .bench/peers
	$(INSTALL) --python .bench/peers --requirements benchmarks/peers.txt
	touch $@

.tools/installed: tests/deploy-tools.txt .python-version | $(UV)
	$(CREATE_ENVIRONMENT) .tools
	$(UV) pip install --quiet --python .tools --requirements tests/deploy-tools.txt
	touch $@

# For each ClickHouse version, the wheel that holds it and the Python that runs that wheel.
ENGINES := 24.8 25.8 26.3
ENGINE_24.8 := chdb==3.3.0 3.11
ENGINE_25.8 := chdb==4.0.2 $(PYTHON_VERSION)
ENGINE_26.3 := chdb-core==26.3.0 $(PYTHON_VERSION)

test-integration: install .tools/installed $(ENGINES:%=.engines/%/installed) test-newest-dbt
	$(BIN)/pytest -n 2 --dist loadfile tests/integration

.engines/%/installed: | $(UV)
	$(UV) venv --quiet --clear --python $(word 2,$(ENGINE_$*)) $(@D)
	$(UV) pip install --quiet --no-deps --python $(@D) $(word 1,$(ENGINE_$*))
	touch $@
