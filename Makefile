PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run test test-all lint benchmark

run: $(VENV)/.app
	$(BIN)/advdemo serve --open

test: $(VENV)/.dev
	command -v $${ADVDEMO_CHROMIUM:-chromium} || command -v chromium-browser \
		|| command -v google-chrome || $(BIN)/playwright install chromium
	node --test tests/js/*.test.js
	$(BIN)/pytest -m "not slow"

test-all: test
	$(BIN)/pip install --no-deps $$(grep torchattacks benchmarks/requirements.txt)
	$(BIN)/pytest -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes oxlint@1 --deny-warnings advdemo/web/static tests/js
	npx --yes prettier@3 --print-width 100 --check "advdemo/web/static/**/*.js" "tests/js/*.js"

benchmark: $(VENV)/.dev
	$(BIN)/pip install --no-deps -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks "$(ADVDEMO_CAMVID)" "$(ADVDEMO_IMAGENET)"

$(VENV)/.app: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e .
	touch $@

$(VENV)/.dev: $(VENV)/.app
	$(BIN)/pip install -e ".[dev]"
	touch $@
