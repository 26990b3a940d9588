"""Compiling quickly, seldom, and in bounded memory."""

import collections
import functools
import math
import os
import pathlib
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike

from radojax._backend._meshes import in_callers_mesh
from radojax._backend._operations import ops
from radojax._backend._sharding import Layout
from radojax._backend._tracing import is_concrete

R = TypeVar("R")

# A compiled fit holds about 320 of the 65,530 memory maps that Linux allows a process, and 10 MB.
_PROGRAMS_KEPT = 96

# Unoptimised code compiles five times as fast and runs 3 to 30 times slower. Up to about this many
# numbers, a call still takes milliseconds.
_SMALL_WORK = 2**15
_QUICK_OPTIONS: dict[str, bool | int | str] = {
    "xla_backend_optimization_level": 0,
    # These take a third of what is left to compile, and small loops gain nothing from them.
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion,simplify-while-loops",
}
if jax.__version_info__ < (0, 11):
    _QUICK_OPTIONS["xla_cpu_use_fusion_emitters"] = False

# XLA compiles a CPU program in 32 parts, each with its own overhead, however few the cores. And it
# leaves half of each AVX-512 register unused, which costs the samplers up to a third of their
# speed.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_parallel_codegen_split_count": min(os.cpu_count() or 1, 32),
}

# JAX on a CPU reads an array in place if it starts on this boundary.
_ALIGNMENT = 64


def compiled(
    *static: int, work: Callable[..., int] | None = None, sharded_like: int | None = None
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """`jax.jit`, with the arguments at the positions `static` static; on the host, a plain call.

    A call on concrete values also gets a quick compilation if its work is small, and its program
    is freed once enough others have been used since. Both depend on shapes alone, so results do
    not depend on the order of calls.

    Args:
        static: positions of hashable arguments.
        work: how many numbers a call handles, from its arguments; by default, all that they hold.
        sharded_like: on explicit mesh axes, the result is split as the argument is that has this
            position among the dynamic ones. By default it is replicated.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        @functools.wraps(function)
        def placed(*arguments: object) -> R:
            def of_dynamic(*values: object) -> R:
                given = iter(values)
                return function(
                    *(own if i in static else next(given) for i, own in enumerate(arguments))
                )

            if any(isinstance(own, Layout) and own.axes for own in arguments):
                return function(*arguments)  # It spreads its work over the devices itself.
            dynamic = [value for i, value in enumerate(arguments) if i not in static]
            return in_callers_mesh(of_dynamic, dynamic, sharded_like)

        shared = jax.jit(placed, static_argnums=static)

        @functools.wraps(function)
        def call(*arguments: object) -> R:
            if not ops.compiles:
                return function(*arguments)
            dynamic = [value for i, value in enumerate(arguments) if i not in static]
            leaves, structure = jax.tree.flatten(dynamic)
            if not is_concrete(leaves):
                return shared(*arguments)
            size = work(*arguments) if work else sum(map(np.size, leaves))
            quick = size <= _SMALL_WORK
            types = tuple((np.shape(leaf), getattr(leaf, "dtype", None)) for leaf in leaves)
            signature = (structure, types, *(arguments[i] for i in static))
            aligned = iter(jax.tree.unflatten(structure, map(_aligned, leaves)))
            ready = (value if i in static else next(aligned) for i, value in enumerate(arguments))
            return _program(placed, static, quick, signature)(*ready)

        return call

    return decorate


_programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_programs_lock = threading.Lock()


def _program(
    function: Callable[..., object], static: tuple[int, ...], quick: bool, signature: Hashable
) -> jax.stages.Wrapped:
    """One `jit` for each signature, so that the one that was used longest ago can be cleared."""
    key = (function, quick, signature)
    with _programs_lock:
        if key not in _programs:
            options = None
            if jax.devices()[0].platform == "cpu":
                options = _CPU_OPTIONS | (_QUICK_OPTIONS if quick else {})
            # JAX's caches belong to the function object, so each program gets its own.
            own = functools.update_wrapper(functools.partial(function), function)
            _programs[key] = jax.jit(own, static_argnums=static, compiler_options=options)
            if len(_programs) > _PROGRAMS_KEPT:
                _programs.popitem(last=False)[1].clear_cache()
        _programs.move_to_end(key)
        return _programs[key]


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An uninitialised array that JAX on a CPU reads without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def _aligned(leaf: object) -> object:
    """NumPy asks for huge pages, so it copies a large array several times as fast as JAX."""
    if not isinstance(leaf, np.ndarray) or leaf.nbytes < 2**22:
        return leaf
    if leaf.flags.c_contiguous and leaf.ctypes.data % _ALIGNMENT == 0:
        return leaf
    copy = aligned_empty(leaf.shape, leaf.dtype)
    copy[...] = leaf
    return copy


def enable_compilation_cache(folder: str | os.PathLike[str]) -> None:
    """Keeps compiled programs in a folder, so that later processes need not compile them again.

    This turns on JAX's persistent cache for the whole process, for programs of any size. Call it
    before the first computation. Whoever can write to the folder can run code as you.

    Example:
        >>> rj.enable_compilation_cache("~/.cache/radojax")  # doctest: +SKIP
    """
    path = pathlib.Path(folder).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
