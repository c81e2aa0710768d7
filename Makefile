# Every target runs in the conda environment of environment.yml, and creates it if it is missing.

# Where the environment lives.
ENV_PREFIX ?= .env
# Seconds that each of the two test runs may take.
TEST_TIMEOUT ?= 1200
# Passed on to the demo, the benchmark or pytest.
ARGS ?=

SHELL := bash
prefix := $(abspath $(ENV_PREFIX))
installer = $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
# The steps of `conda activate`, which itself needs a shell that its installer has set up.
activate = export CONDA_PREFIX="$(prefix)" PATH="$(prefix)/bin:$$PATH" \
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}"; \
	for script in "$(prefix)"/etc/conda/activate.d/*.sh; do \
		if [ -f "$$script" ]; then . "$$script" > /dev/null; fi; \
	done;
pytest = python -m pytest -q -p no:cacheprovider $(ARGS)
# The serial tests share two processes, a file at a time. By size, the slowest would come last.
workers = -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test lint docs benchmark env

demo: env
	@$(activate) python demos/demo_adaptive_heat.py $(ARGS)

# The throttle makes waiting ranks sleep, as they may outnumber the cores.
test: export MPIR_CVAR_CH4_PROGRESS_THROTTLE = 1
test: env
	@$(activate) set -x; timeout --foreground --verbose $(TEST_TIMEOUT) $(pytest) $(workers)
	@$(activate) set -x; OMP_NUM_THREADS=1 MPIEXEC_TIMEOUT=$(TEST_TIMEOUT) mpirun -n 3 $(pytest)

lint: env
	@$(activate) set -ex; ruff check .; ruff format --check .; mypy

docs: env
	@$(activate) mkdocs build --strict

benchmark: env
	@$(activate) python benchmarks/compare.py $(ARGS)

env: $(prefix)/bin/python

$(prefix)/bin/python:
	$(if $(installer),,$(error Install micromamba, mamba or conda, and put it on PATH. \
		Miniforge has the last two: https://conda-forge.org/download))
	"$(installer)" env create --yes --prefix "$(prefix)" --file environment.yml
	@$(activate) python -m pip install --quiet --no-deps --no-build-isolation --editable .
