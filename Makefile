PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Extra arguments for pip, such as a torch build: make test PIP_ARGS="torch==2.11.0 torchvision==0.26.0"
PIP_ARGS ?=
EXTRAS := dev,dali,deepspeed,res10,s3

.PHONY: demo test quick lint compat

demo: .venv/.base
	$(BIN)/facetrain demo --out demo

test: lint .venv/.opencv5 .venv/.gradcam
	$(BIN)/python -m compileall -q dist_train facetrain shards  # Or, where Python caches nothing, each process would.
	$(BIN)/pytest -n 2 --dist loadgroup

quick: .venv/.dev .venv/.gradcam
	$(BIN)/pytest -n 2 -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The quick tests and the small GPU check, with every "name>=version" of pyproject.toml held at that version.
compat: .venv/lowest/.made
	set -e; bin=$(abspath $(<D))/bin; $$bin/pytest -n 2 -m "not slow"; PATH=$$bin:$$PATH python -m tools.gpu_check --small

.venv/lowest/.made: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) $(@D)
	grep -oE '"[a-z][][a-z0-9-]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/bounds.txt
	$(BIN)/uv pip install --quiet --python $(@D) -e ".[$(EXTRAS)]" --constraint $(@D)/bounds.txt
	$(BIN)/uv pip install --quiet --python $(@D) --no-deps grad-cam ttach
	touch $@

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e . $(PIP_ARGS)
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[$(EXTRAS)]" $(PIP_ARGS)
	touch $@ .venv/.base

# grad-cam, which the activation maps are checked against, would bring a second OpenCV with it.
.venv/.gradcam: | .venv/.dev
	$(BIN)/pip install --quiet --no-deps grad-cam ttach
	touch $@

# The res10 extra holds OpenCV at 4. The tests try OpenCV 5 from this second copy.
.venv/.opencv5: | .venv/.dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/opencv5 "opencv-python-headless>=5"
	touch $@
