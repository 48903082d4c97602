PYTHON ?= python3
BIN := .venv/bin
# setuptools warns at length about any editable install of this layout.
PIP := PYTHONWARNINGS=ignore $(BIN)/pip install --quiet --disable-pip-version-check
INSTALL := $(PIP) --constraint constraints.txt --editable

.PHONY: demo test soak test-postgres lint bench pins clean

demo: .venv/has-steppe
	@$(BIN)/steppe demo

test: .venv/has-test
	$(BIN)/pytest -q -n auto

soak: .venv/has-test
	cd tests && ../$(BIN)/python -m soak $(SOAK)

test-postgres: .venv/has-test
	$(BIN)/pytest -q -n auto --postgres tests/postgres tests/examples/test_sandboxes.py tests/state tests/api/test_waiting.py \
		tests/control/applier tests/control/broker/test_broker.py \
		$(patsubst %,tests/control/watchers/test_%.py,garbage listener) tests/access/test_tokens.py \
		$(patsubst %,tests/control/operations/test_%.py,dependencies expected_starts outcomes sweeps_together) \
		$(patsubst %,tests/control/test_%.py,cluster fork threads host_tables asyncio scheduling ledger)

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p .venv/typing && ln -sfn ../.. .venv/typing/steppe
	$(BIN)/basedpyright
	$(BIN)/pytest -q tests/typing
	$(BIN)/lint-imports --no-logo

bench: .venv/has-steppe
	$(BIN)/python bench/race.py
	$(BIN)/python bench/bulk.py
	$(BIN)/python bench/bulk.py --uniform
	$(BIN)/python bench/bulk.py --allocs 200000 --runs 3
	$(BIN)/python bench/rollout.py
	$(BIN)/python bench/rollout.py --max-parallel 50
	$(BIN)/python bench/server.py
	$(BIN)/python bench/tasks.py
	$(BIN)/python bench/tasks.py --remote
	$(BIN)/python bench/agents.py
	$(BIN)/python bench/agents.py --agents 0 --seconds 65
	$(BIN)/python bench/embedding.py
	$(BIN)/python bench/neighbours.py
	$(BIN)/python bench/queues.py
	$(BIN)/python bench/sweeps.py
	$(BIN)/python bench/capacity_pass.py
	$(BIN)/python bench/scale.py
	$(BIN)/python bench/operations.py
	$(BIN)/python bench/startup.py
	$(BIN)/python bench/usage.py
	$(BIN)/python bench/pages.py
	$(BIN)/python bench/estimates.py
	$(BIN)/python bench/remote.py
	$(BIN)/python bench/agent_kills.py

# Moves every pin to the newest release that pyproject.toml allows.
pins: clean
	$(MAKE) $(BIN)/pip
	$(PIP) --editable '.[test,lint]'
	{ echo '# What `make` installs. `make pins` writes it.'; $(BIN)/pip freeze --exclude-editable; } > constraints.txt

clean:
	rm -rf .venv build *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("Steppe needs Python 3.11 or later; try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/has-steppe: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[server]'
	@touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@
