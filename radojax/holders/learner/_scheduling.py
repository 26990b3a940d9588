"""Putting one request to every holder, in turn or side by side, whichever is quicker."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from radojax._backend import allowed_threads, blas, in_threads
from radojax.holders.protocol import Message

# With fewer entries in a holder's rows, threads spend their time waiting for the interpreter.
_LEAST_ENTRIES = 2**19

# Up to this many columns, BLAS forms a covariance no faster with more threads.
_NARROW = 128

# BLAS's number of threads belongs to the process, so one fit at a time may set and restore it.
_sets_threads = threading.Lock()


def replies_of(
    ask: Callable[[int], Message], shapes: Sequence[tuple[int, int] | None]
) -> list[Message]:
    """`ask` of each holder's number.

    Args:
        shapes: that of each holder's rows if NumPy sums them in this process, and None if its
            answer is waited for.
    """
    local = [shape for shape in shapes if shape is not None]
    numbers = range(len(shapes))
    if len(local) < len(shapes):
        return _side_by_side(ask, numbers, len(shapes))
    entries = np.prod(local, axis=1)
    if len(local) > 1 and entries.mean() >= _LEAST_ENTRIES:
        cores = allowed_threads()
        fill_the_cores = entries.sum() >= cores * entries.max()
        are_narrow = max(width for _, width in local) <= _NARROW
        if cores > 1 and (are_narrow or fill_the_cores) and _sets_threads.acquire(blocking=False):
            try:
                with blas().limit(limits=1):
                    return _side_by_side(ask, np.argsort(-entries).tolist(), cores)
            finally:
                _sets_threads.release()
    return list(map(ask, numbers))


def _side_by_side(
    ask: Callable[[int], Message], order: Sequence[int], num_threads: int
) -> list[Message]:
    """Asks in threads, started in the given order. Replies and errors keep the holders' order."""
    futures = dict(zip(order, in_threads(ask, order, num_threads), strict=True))
    return [futures[number].result() for number in sorted(futures)]
