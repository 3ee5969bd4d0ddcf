# Every target makes .venv from the locked versions when it is missing or out of date.
PYTHON ?= python3
OUT ?= _build/book
PDF_OUT ?= _build/pdf
LAB ?= my-chapters
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BIN := .venv/bin
INSTALLED := .venv/.installed

SOURCES := _config.yml $(shell find book chapters rmtlib -type f -not -name "*.pyc" -not -path "*/.*")

.PHONY: book lab pdf test test-quick test-browser test-install sweep refresh benchmarks venv lock

book: $(INSTALLED)
	$(BIN)/rmtlib book $(OUT)

# Your own copies of the chapters in JupyterLab, which is installed on first use.
lab: $(BIN)/jupyter-lab
	$(BIN)/rmtlib lab $(LAB)
	$(BIN)/jupyter-lab $(LAB)

$(BIN)/jupyter-lab: | $(INSTALLED)
	$(BIN)/python -m pip install --disable-pip-version-check -c requirements.lock --editable ".[lab]"

# From the stored outputs. Without TeX Live, it says which packages to install.
pdf: $(INSTALLED)
	$(BIN)/rmtlib pdf $(PDF_OUT)

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest
	ls chapters/*.ipynb | OPENBLAS_NUM_THREADS=1 xargs -n 1 -P $(JOBS) $(BIN)/pytest -q --nbval --nbval-current-env

# The tests that are not marked slow, in about a minute.
test-quick: $(INSTALLED)
	$(BIN)/pytest -m "not slow"

# Needs chromium on the PATH. It builds the book first if that is missing or out of date.
test-browser: $(OUT)/index.html $(INSTALLED)
	RMTLIB_SITE=$(OUT) $(BIN)/pytest tests/browser

$(OUT)/index.html: $(SOURCES) | $(INSTALLED)
	$(BIN)/rmtlib book $(OUT)

# Installs from a wheel and from git into new environments. The wheel's book goes to $(OUT).
test-install: $(INSTALLED)
	RMTLIB_SITE=$(OUT) $(BIN)/pytest tests/install

# 2,000 ill-conditioned cases for each prediction, of which make test runs the first few.
sweep: $(INSTALLED)
	RMTLIB_SWEEP=0:2000 $(BIN)/pytest tests/sweeps

# Rewrites the committed outputs; CHAPTERS=resolvent does so for one chapter.
refresh: $(INSTALLED)
	$(BIN)/rmtlib refresh $(CHAPTERS)

benchmarks: $(INSTALLED)
	$(BIN)/python -m benchmarks

venv: $(INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check --no-deps -r requirements.lock
	$(BIN)/python -m pip install --disable-pip-version-check --no-deps --editable .
	touch $@

# The latest releases that pyproject.toml allows. Needs uv.
lock:
	uv pip compile pyproject.toml --extra book --extra dev --universal --python-version 3.15 --upgrade \
		--no-annotate --custom-compile-command "make lock" --quiet --output-file requirements.lock
