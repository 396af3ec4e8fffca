# Every target installs what it needs into .venv, from requirements-dev.lock.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
STUBS ?= .

.PHONY: help run test lint e2e faults bench protos schema lock clean

help: ## List the targets
	@sed -n 's/^\([a-z0-9]*\):.* ## /\1\t/p' Makefile

$(INSTALLED): requirements-dev.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dra-store needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --requirement requirements-dev.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@

run: $(INSTALLED) ## Load a recorded node into .run/ and serve it
	@$(BIN)/python docs/examples/sample_node.py .run
	@exec $(BIN)/dra-store serve --data .run

test: $(INSTALLED) ## Run the tests that need no kubelet
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile -q

lint: $(INSTALLED) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: $(INSTALLED) ## Run the tests against a real kubelet, as root; KUBERNETES_VERSION=1.32 picks a release
	$(BIN)/pytest -m e2e tests/e2e

protos: ## Generate the Python stubs from protos/
	cd protos && PATH="$(abspath $(BIN)):$$PATH" python -m grpc_tools.protoc -I . \
		$(foreach plugin,python grpc_python mypy mypy_grpc,--$(plugin)_out=$(if $(findstring mypy,$(plugin)),quiet:)$(abspath $(STUBS))) \
		dra_store/*/*.proto

clean: ## Remove what the other targets made
	rm -rf .venv .tools .run dist
