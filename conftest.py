"""Settings for the tests and the doctests. float32 is the default; float64 is asked for."""

import gc
import importlib.util
import os
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radojax as rj

# Compiling takes most of the tests' time, and these flags more than halve it.
QUICK_COMPILATION = (
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    " --xla_disable_hlo_passes=while-loop-invariant-code-motion,simplify-while-loops"
)
if jax.__version_info__ < (0, 11):
    QUICK_COMPILATION += " --xla_cpu_use_fusion_emitters=false"
if not os.environ.get("RADOJAX_TEST_OPTIMISED") and not importlib.util.find_spec("jax_plugins"):
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)

# Each worker, and each process that a test starts, would otherwise claim 75% of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)


def pytest_configure(config):
    """Shares one run's compiled programs among its workers and the processes that tests start."""
    if hasattr(config, "workerinput"):
        return  # A worker inherits these settings through its environment.
    if config.getoption("numprocesses", 0):  # The workers already fill the cores.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    for name, value in {
        "jax_compilation_cache_dir": folder.name,
        "jax_persistent_cache_min_compile_time_secs": 0,
        # Recording pytest's deep stack with every operation takes a tenth of the tests' time.
        "jax_traceback_in_locations_limit": 0,
    }.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


def pytest_collection_finish():
    """Tracing makes many objects, and each full collection would walk every imported library."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, rj=rj)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_code():
    # Each kernel holds memory maps, and the whole suite's would pass Linux's limit for a process.
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param
