# Training needs Python 3.11 to 3.13, and the system's Python may be older or newer.
VERSION_CHECK := 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))'
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do $$name -c $(VERSION_CHECK) 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
# The demo and the tests share one environment; the device's is separate, to verify that it needs no TensorFlow.
DEVICE := .venv/device
# Two worker processes run the tests, so more threads in each would only oversubscribe the cores.
PYTEST := OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 $(BIN)/pytest --numprocesses 2

# Without its bytecode, TensorFlow takes three times as long to import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs serve test test-fast bench shipped shipped-palm web

.venv/made:
	@$(or $(PYTHON),false) -c $(VERSION_CHECK) || { echo "This needs Python 3.11, 3.12 or 3.13: install one, or name it with PYTHON=" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	touch $@

.venv/train: .venv/made pyproject.toml
	$(BIN)/pip install --quiet --editable ".[train]"
	touch $@

# The tests create further environments with uv, which share its download cache.
.venv/installed: .venv/made pyproject.toml
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@

$(DEVICE)/installed: .venv/train
	$(BIN)/python -m venv $(DEVICE)
	$(DEVICE)/bin/pip install --quiet --editable .
	touch $@

demo: .venv/train $(DEVICE)/installed
	bash scripts/demo.sh $(BIN) $(DEVICE)/bin demo

.venv/server: .venv/train
	$(BIN)/pip install --quiet --editable ".[train,server]"
	touch $@

serve: .venv/server
	$(BIN)/python scripts/serve_demo.py runs/serve
	$(BIN)/tfpalm serve --data runs/serve/data --config runs/serve/site.toml

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST)

test-fast: .venv/installed
	$(PYTEST) -m "not slow"

# MediaPipe pins old libraries, so the benchmark runs it in a separate environment.
.venv/mediapipe/installed:
	$(PYTHON) -m venv .venv/mediapipe
	.venv/mediapipe/bin/pip install --quiet mediapipe==0.10.21
	touch $@

bench: .venv/installed .venv/mediapipe/installed
	$(BIN)/python -m benchmarks speed
	$(BIN)/python -m benchmarks ops

shipped: .venv/installed
	$(BIN)/python scripts/ship.py train hand runs/shipped
	$(BIN)/python scripts/ship.py train detector runs/shipped
	$(BIN)/python scripts/ship.py install runs/shipped

shipped-palm: .venv/installed
	$(BIN)/python scripts/ship_palm.py train-locators runs/shipped-palm
	$(BIN)/python scripts/ship_palm.py install-locators runs/shipped-palm
	$(BIN)/python scripts/ship_palm.py train-code runs/shipped-palm
	$(BIN)/python scripts/ship_palm.py install-code runs/shipped-palm "$${TFHAND_DATA:-../shared/data}"

docs:
	$(PYTHON) scripts/generate_api_reference.py

web:
	cd edge/web && npm install --silent && npm run --silent build
	python3 -m http.server --bind 127.0.0.1 --directory edge/web/dist
