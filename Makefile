PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --quiet

# The doctests, the docs' examples, and the main flow of every package on tiny models. Keep it to about a minute.
FAST_TESTS := rapcal_hf \
	tests/calibration tests/evaluation tests/scoring \
	tests/docs/test_commands.py tests/docs/test_examples.py tests/docs/test_reference.py \
	tests/backends/test_invariance.py \
	tests/benchmark/test_comparison.py::test_flags_run_a_comparison_on_a_users_labelled_answers \
	tests/data/test_gold.py tests/data/test_sources.py tests/data/test_values.py \
	tests/grading/test_matching.py tests/grading/test_rows.py \
	tests/heads/test_storage.py \
	tests/integrations/test_pipeline.py \
	tests/modeling/test_answers.py \
	tests/release/test_saved.py \
	tests/serving/test_local.py \
	tests/teachers/test_kinds.py \
	tests/test_extending.py tests/test_no_task_branches.py

.PHONY: install demo docs lint types test-fast test gpu-check

install: .venv/.installed

# torch goes first, so that no other package picks a release of it.
.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt torch
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/rapcal demo

# GPU_PYTHON names an environment of your own, for example one with another build of torch. Nothing is installed then.
gpu-check: $(if $(GPU_PYTHON),,install)
	HF_HUB_OFFLINE=1 $(or $(GPU_PYTHON),$(BIN)/python) -m scripts.gpu_check

docs: install
	$(BIN)/mkdocs build --strict --quiet

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

test-fast: lint
	$(PYTEST) $(FAST_TESTS)

types: install
	$(BIN)/mypy

# Each of these checks uses one core.
test: install
	$(MAKE) --jobs 2 types lint docs
	$(PYTEST)
