"""Which back end an entry point runs on. It follows the arguments, never the order of calls."""

import math
from typing import TypeVar

import jax
import numpy as np

from radojax._backend import JAX, NUMPY, Backend
from radojax._utils import checks

T = TypeVar("T")

BACKENDS = ("auto", "numpy", "jax")

# On the host, a fit of this many entries takes about as long as a compilation does.
_WORTH_AN_ACCELERATOR = 10**8

_MOST_OF_MEMORY = 0.75


def choose_backend(name: str, X: object, *others: object, needs_jax: str | None = None) -> Backend:
    """The back end for an entry point's `backend` argument.

    Args:
        name: that argument.
        X: the rows, or None if they are elsewhere.
        others: every other argument that may hold arrays.
        needs_jax: the part of the request, if any, that the host cannot run.
    """
    if checks.choice("backend", name, BACKENDS) == "jax":
        return JAX
    arrays = [leaf for leaf in jax.tree.leaves((X, others)) if isinstance(leaf, jax.Array)]
    if any(map(checks.is_traced, arrays)):
        needs_jax = "an argument that jit, vmap or grad is tracing"
    if name == "numpy":
        if needs_jax:
            raise ValueError(f"backend='numpy' cannot run {needs_jax}. Pass backend='auto'.")
        return NUMPY
    if needs_jax or checks.is_tracing() or not all(map(_is_on_one_cpu, arrays)):
        return JAX
    size = getattr(X, "nnz", None) or math.prod(getattr(X, "shape", ()))
    if size < _WORTH_AN_ACCELERATOR or isinstance(X, jax.Array) or jax.default_backend() == "cpu":
        return NUMPY
    # A sparse entry comes with two indices, and a fit needs some room beside X.
    needed = size * (np.dtype(getattr(X, "dtype", float)).itemsize + 8 * hasattr(X, "nnz"))
    room = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    return JAX if needed <= _MOST_OF_MEMORY * room else NUMPY


def _is_on_one_cpu(array: jax.Array) -> bool:
    """Whether NumPy can read the array in place."""
    return [device.platform for device in array.devices()] == ["cpu"]


def as_jax_arrays(tree: T, backend: str) -> T:
    """A result with JAX arrays for leaves, whichever back end computed it.

    A float64 result stays in NumPy while x64 is off, since JAX would round it. So does one for
    `backend="numpy"`, since a first JAX array starts the device and takes most of a GPU's memory.
    """
    leaves = jax.tree.leaves(tree)
    rounds = jax.dtypes.canonicalize_dtype(np.float64) != np.float64
    if backend == "numpy" or (rounds and any(leaf.dtype == np.float64 for leaf in leaves)):
        return jax.tree.map(np.asarray, tree)
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, jax.Array) else JAX.place(np.asarray(leaf)), tree
    )
