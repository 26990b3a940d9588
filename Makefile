PYTHON ?= python3

# `CUDA=1` builds an environment with JAX's CUDA 12 wheels. `USE=/path/to/python` builds nothing, and
# runs in an environment of your own that has radojax and the extras that the target needs.
ifdef CUDA
VENV ?= .venv-cuda
MORE := ,cuda
endif
VENV ?= .venv
ifdef USE
RUN := $(USE)
needs =
else
RUN := $(VENV)/bin/python
needs = $(VENV)/.$(1)$(if $(CUDA),-cuda)
endif

BACKEND := $(RUN) -c "import jax; print('JAX', jax.__version__, 'on', jax.devices())"
COMPILER := $(abspath $(VENV))/cuda-compiler

.PHONY: demo study test test-optimised sweep lint docs bench gpu-check

demo: $(call needs,plot)
	@$(BACKEND)
	$(RUN) -m radojax

study: $(call needs,study)
	$(RUN) examples/run_study.py

# Left to itself, xdist would start the files with few tests last, and one of those takes minutes.
test: $(call needs,dev)
	@$(BACKEND)
	$(RUN) -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-optimised: $(call needs,dev)
	@$(BACKEND)
	RADOJAX_TEST_OPTIMISED=1 $(RUN) -m pytest -q -n 2 -m optimised

sweep: $(call needs,dev)
	OPENBLAS_NUM_THREADS=1 $(RUN) -m tests.sweep.run

lint: $(call needs,dev)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

docs: $(call needs,docs)
	$(RUN) -m sphinx -q -W --keep-going -c docs -d build/doctrees . build/html

bench: $(call needs,bench)
	$(RUN) benchmarks/run.py

gpu-check: $(call needs,plot)
	version=$$($(RUN) -c "import jaxlib; print(jaxlib.__version__)"); \
	test -d $(COMPILER)-$$version || $(RUN) -m pip install -q --no-deps --target $(COMPILER)-$$version \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version \
		nvidia-cuda-nvcc-cu12 nvidia-cuda-runtime-cu12; \
	JAX_PLATFORMS=cpu PYTHONPATH=$(COMPILER)-$$version \
		XLA_FLAGS=--xla_gpu_cuda_data_dir=$(COMPILER)-$$version/nvidia/cuda_nvcc \
		$(RUN) tools/gpu_check.py

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(foreach extra,plot dev docs bench study,$(VENV)/.$(extra)$(if $(CUDA),-cuda)): $(VENV)/.%: pyproject.toml | $(VENV)/bin/python
	$(RUN) -m pip install -q -e ".[$(*:-cuda=)$(MORE)]"
	touch $@
