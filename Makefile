PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
# pip compiles no editable package, and where Python may not write bytecode, each process would do it again.
COMPILE := $(BIN)/python -m compileall -q src

NPX := npx --yes --prefer-offline --package typescript@5.9.3 --package prettier@3.6.2 --

# Taken as typed and handed over in the environment, so that neither make nor the shell reads anything into the path.
unexport DATA
export GIVEN_DATA := $(value DATA)

.PHONY: demo bench test test-slow test-lowest lint lint-page docs generated

demo: .venv/.product
	$(BIN)/reelwright demo $${GIVEN_DATA:+-- "$$GIVEN_DATA"}

bench: .venv/.peers
	$(BIN)/python benchmarks/speed -- "$${GIVEN_DATA:?give DATA=, a list or a folder of short, labelled HD clips}"

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not slow" -n 2 --dist loadfile

test-slow: .venv/.tools
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow -n 2 --dist loadgroup

# In an environment of its own, with the lowest version of each library that pyproject.toml admits.
test-lowest: | $(BIN)/pip
	$(BIN)/pip install uv
	$(BIN)/uv venv --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --python .venv/lowest --resolution lowest-direct --compile-bytecode --editable ".[all,dev]"
	OMP_NUM_THREADS=1 .venv/lowest/bin/pytest -m "not slow" -n 2 --dist loadfile

lint: docs lint-page
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The review page runs as it is written. Only checking it needs Node.
lint-page:
ifeq ($(shell command -v npx),)
	@echo "Skipped the review page's types and format, which need Node's npx."
else
	$(NPX) prettier --log-level warn --check src/reelwright/review/static
	$(NPX) tsc --project tsconfig.json
endif

docs: .venv/.tools
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# The files that are written from the code. Tests fail if one is out of date.
generated: .venv/.tools
	$(BIN)/python -m reelwright.api.write_keywords
	$(BIN)/python -m reelwright.tasks.listing

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[all]"
	$(COMPILE)
	touch $@

.venv/.tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[all,dev]"
	$(COMPILE)
	touch .venv/.product $@

.venv/.peers: .venv/.product
	$(BIN)/pip install --editable ".[all,peers]"
	touch $@
