PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-fast bench lint constraints compiled

demo: .venv/has-example ## Compare two learning rates for PPO on CartPole, 5 seeds each
	cd examples/cartpole && cloudrl submit --seeds 5 --set learning-rate=1e-3,1e-4 \
		--param total-timesteps=50000
	cd examples/cartpole && cloudrl report --html report.html

test: compiled ## Every test
	.venv/bin/pytest -n 3 --dist worksteal

test-fast: compiled ## Those that need no server, container, install or long wait
	.venv/bin/pytest -n 2 -m "not slow"

bench: compiled ## Each speed beside its baseline
	.venv/bin/python -m benchmarks.speed

lint: .venv/has-dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

constraints: .venv/has-dev ## Pin what .venv holds
	.venv/bin/pip freeze --exclude-editable | sed "s/+cpu$$//" > constraints.txt

# As pip does for an installed package. Tests start cloudrl a thousand times.
compiled: .venv/has-dev
	.venv/bin/python -m compileall -q cli infra/cloudrl_infra

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/pip install --quiet $(PINS) --editable ".[$*]"
	touch $@

# The pins were made on Python 3.11, and some have no build for 3.10.
PINS = $(shell .venv/bin/python -c "import sys; print('-c constraints.txt' * (sys.version_info >= (3, 11)))")
