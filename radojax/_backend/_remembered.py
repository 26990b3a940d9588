"""Keeping a method's last result on the host, where no compiler merges repeated work."""

import functools
import weakref
from collections.abc import Callable
from typing import TypeVar

from jax import Array

from radojax._backend._operations import ops

N = TypeVar("N")
R = TypeVar("R")


def remembered(method: Callable[[N, Array], R]) -> Callable[[N, Array], R]:
    """Returns the last result again for the very same array. Neither may be changed in place."""
    key = f"_last_{method.__name__}"

    @functools.wraps(method)
    def call(node: N, array: Array) -> R:
        if ops.compiles:
            return method(node, array)
        # `replace` copies this entry to a node with other fields, so it names its owner too.
        last = vars(node).pop(key, None)
        if last is None or last[0]() is not node or last[1]() is not array:
            del last  # This frees the old result before the new one is made.
            last = weakref.ref(node), weakref.ref(array), method(node, array)
        vars(node)[key] = last
        result: R = last[2]
        return result

    return call
