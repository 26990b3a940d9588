"""Branches that do not copy the data for every run under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from radojax._pytree import select

T = TypeVar("T")


def only_if(condition: jax.Array, compute: Callable[[Any], T], operand: Any, otherwise: T) -> T:
    """`compute(operand)` if the condition holds.

    Under `vmap`, `lax.cond` would always compute, and on a copy of the data for every run. This
    loop of at most one turn shares the data, and is skipped if no run needs it.
    """

    def turn(state: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        # Tying the operand to the loop's state keeps XLA from hoisting the work out of the loop.
        tied = select(state[0], operand, jax.tree.map(jax.numpy.zeros_like, operand))
        return ~state[0], compute(tied)

    return jax.lax.while_loop(lambda state: state[0], turn, (condition, otherwise))[1]


def unless_batched(alone: Callable[..., T], batched: Callable[..., T], *arguments: Any) -> T:
    """`alone(*arguments)`, except under `vmap`, which maps `batched` instead."""
    leaves, structure = jax.tree.flatten(arguments)
    rebuild = functools.partial(jax.tree.unflatten, structure)
    call = jax.custom_batching.custom_vmap(lambda *leaves: alone(*rebuild(leaves)))

    @call.def_vmap
    def _(size: int, mapped: list[bool], *leaves: jax.Array) -> tuple[T, T]:
        axes = [0 if is_mapped else None for is_mapped in mapped]
        result = jax.vmap(lambda *leaves: batched(*rebuild(leaves)), axes)(*leaves)
        return result, jax.tree.map(lambda _: True, result)

    return call(*leaves)
