"""Threads on the host, for work that NumPy would do on one core."""

import contextvars
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import threadpoolctl

T = TypeVar("T")
U = TypeVar("U")


@functools.cache
def blas() -> threadpoolctl.ThreadpoolController:
    """The BLAS libraries of NumPy and SciPy."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def allowed_threads() -> int:
    """No more than BLAS may use now, or than the cores that this process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *(library["num_threads"] for library in blas().info())])


def in_threads(function: Callable[[U], T], items: Sequence[U], count: int) -> list[Future[T]]:
    """The finished result or error for each item, from `count` threads that start them in order."""

    def at_once(item: U) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(function(item))
        return future

    def started(item: U) -> Future[T]:
        try:  # The context holds NumPy's settings on warnings.
            return pool.submit(contextvars.copy_context().run, function, item)
        except RuntimeError:  # Python takes no work for a pool once the main thread has ended.
            return at_once(item)

    if count == 1:
        return list(map(at_once, items))
    with ThreadPoolExecutor(count) as pool:
        return list(map(started, items))
