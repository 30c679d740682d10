# Each target sets up what it needs inside this folder: uv in .tools, and Python in .venv.
UV := .tools/bin/uv
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --python .venv --constraints constraints.txt --editable .

.PHONY: demo test test-oldest lint wheel-check benchmark constraints

demo: .venv/.product
	$(BIN)/bayesreg report models/mcycle_varying.toml --out mcycle.html

test: .venv/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

# The same tests, on the oldest Python and the oldest dependencies that pyproject.toml allows.
# uv downloads that Python if need be; OLDEST_PYTHON may instead be the path of one.
OLDEST_PYTHON ?= 3.12
test-oldest: $(UV)
	$(UV) venv --quiet --clear --python $(OLDEST_PYTHON) .venv-oldest
	$(UV) pip compile --quiet --python .venv-oldest --resolution lowest-direct --all-extras \
		pyproject.toml --output-file .venv-oldest/constraints.txt
	$(UV) pip install --quiet --python .venv-oldest --constraints .venv-oldest/constraints.txt \
		--editable . --group dev
	OPENBLAS_NUM_THREADS=1 .venv-oldest/bin/pytest --quiet --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# What users get: a built wheel, installed alone and run outside the checkout.
wheel-check: $(UV)
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(UV) build --quiet --wheel --out-dir "$$away"; \
	$(UV) venv --quiet "$$away/venv"; \
	$(UV) pip install --quiet --python "$$away/venv" --constraints constraints.txt "$$away"/*.whl; \
	cp -r models "$$away"; cd "$$away"; \
	venv/bin/bayesreg report models/mcycle_varying.toml --out mcycle.html; test -s mcycle.html

benchmark: .venv/.benchmarks
	$(BIN)/python benchmarks/peers.py

constraints: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.12 --no-header --no-annotate \
		--all-extras --group benchmarks pyproject.toml --output-file constraints.txt

# From /, so that pyenv does not insist on this folder's Python. Any python3 can install uv.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet --disable-pip-version-check uv

.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet .venv

.venv/.product: pyproject.toml constraints.txt | $(UV) .venv/pyvenv.cfg
	$(INSTALL)
	touch $@

.venv/.dev .venv/.benchmarks: .venv/.%: pyproject.toml constraints.txt | $(UV) .venv/pyvenv.cfg
	$(INSTALL) --group $*
	touch $@
