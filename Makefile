PYTHON ?= python3
BIN := .venv/bin
# Extra arguments for pip, such as a torch build: make test PIP_ARGS="torch==2.11.0 torchvision==0.26.0"
PIP_ARGS ?=

.PHONY: demo test quick lint

demo: .venv/.base
	$(BIN)/facetrain demo --out demo

test: lint .venv/.opencv5 .venv/.gradcam
	$(BIN)/pytest -n 2 --dist loadgroup

quick: .venv/.dev .venv/.gradcam
	$(BIN)/pytest -n 2 -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e . $(PIP_ARGS)
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[dev,dali,deepspeed,res10,s3]" $(PIP_ARGS)
	touch $@ .venv/.base

# grad-cam, which the activation maps are checked against, would bring a second OpenCV with it.
.venv/.gradcam: | .venv/.dev
	$(BIN)/pip install --quiet --no-deps grad-cam ttach
	touch $@

# The res10 extra holds OpenCV at 4. The tests try OpenCV 5 from this second copy.
.venv/.opencv5: | .venv/.dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/opencv5 "opencv-python-headless>=5"
	touch $@
