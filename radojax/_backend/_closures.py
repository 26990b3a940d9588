"""Making the traced arrays that a user's function closes over into leaves of a pytree.

A fit gets its derivative from a custom rule, which sees only its arguments. `jax.closure_convert`
does this job for one shape of argument, but a loss or a prox is called with several.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import TypeVar

import jax
from jax import Array

from radojax._backend._pytree import STATIC, Node
from radojax._backend._tracing import is_traced, is_tracing
from radojax._backend._types import Tree

T = TypeVar("T")


class _Originals:
    """The tracers that the function closed over, held as static data and compared by identity."""

    def __init__(self, tracers: Iterable[Array]) -> None:
        self.by_id = {id(tracer): tracer for tracer in tracers}


class Closure(Node):
    """The traced arrays that some functions close over."""

    arrays: list[Array]
    originals: _Originals = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, trial: Callable[..., object], *arguments: Tree) -> "Closure | None":
        """What `trial(*arguments)` reads from an enclosing transformation, if anything."""
        if not is_tracing():
            return None
        constants = jax.make_jaxpr(trial)(*arguments).consts
        originals = _Originals(filter(is_traced, constants))
        return cls(list(originals.by_id.values()), originals) if originals.by_id else None

    def call(self, function: Callable[..., T], *arguments: Tree) -> T:
        """`function(*arguments)`, with these arrays in place of those that it closes over."""
        traced, shapes = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
        current = dict(zip(self.originals.by_id, self.arrays, strict=True))
        constants = [current.get(id(constant), constant) for constant in traced.consts]
        results = jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)
