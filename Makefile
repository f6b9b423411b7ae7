PYTHON ?= python3
TORCH = torch==2.13.0
TORCH_WITH_VISION = torch==2.14.1 torchvision==0.29.1
# The tests of --base compare with it. It needs torch, so it is not in the dev extra.
PEFT = 'peft>=0.22'
PYTEST = OMP_NUM_THREADS=1 $(1)/bin/python -m pytest -q -n auto --maxprocesses 4

.PHONY: demo kernels lint quick test test-lowest test-vision benchmark docs

# The fixture is meant to fail, so exit code 1 is success here.
demo: .venv-demo/ready
	.venv-demo/bin/dtype-lint check fixtures/gemma4-patch-embedder --target fp16; test $$? -eq 1

# An install may do without the C extension, so its build cannot fail. The second line does.
kernels: .venv/ready
	.venv/bin/python setup.py -q build_ext --inplace
	.venv/bin/python -c 'from dtype_lint.numerics.kernels import backend as b; assert b.available()[1:], b.describe()'

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache

# A sample of the tests that need no download, server or torch. tests/quick.py chooses them.
quick: kernels lint
	$(call PYTEST,.venv) -p tests.quick

# The core's tests run where there is no torch, which shows that it needs none. mypy needs torch's types.
test: kernels lint .venv-probe/ready
	.venv-probe/bin/mypy
	tests/sanitized.sh .venv/bin/python -n auto --maxprocesses 4
	$(call PYTEST,.venv) --durations=20
	$(call PYTEST,.venv-probe) --durations=20 tests/with_torch

# The tests again, with the lowest version that pyproject.toml allows for each dependency except torch.
test-lowest: .venv-lowest/ready
	$(call PYTEST,.venv-lowest) -m "not hub"

# Gemma 4 Unified's image processor needs torchvision, which comes with several GB of CUDA libraries.
test-vision: .venv-vision/ready
	$(call PYTEST,.venv-vision) tests/with_torch -k vision

benchmark: kernels .venv-probe/ready
	.venv-probe/bin/pip install -q weightlens==0.3.0 gguf
	.venv-probe/bin/python -m benchmarks.run $(ONLY)

docs: .venv/ready
	.venv/bin/python docs/generate.py

.venv-demo/ready: PACKAGES = -e .
.venv/ready: PACKAGES = -e '.[dev]'
.venv-probe/ready: PACKAGES = $(TORCH) $(PEFT) -e '.[dev,diffusers]'
.venv-lowest/ready: PACKAGES = $(TORCH) $(PEFT) $(shell $(PYTHON) tests/lowest_versions.py) -e '.[dev,diffusers]'
.venv-vision/ready: PACKAGES = $(TORCH_WITH_VISION) $(PEFT) -e '.[dev,vision]'
%/ready: pyproject.toml setup.py Makefile
	$(PYTHON) -m venv $*
	$*/bin/pip install -q $(PACKAGES)
	touch $@
