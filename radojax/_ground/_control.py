"""Loops and branches that run compiled or on the host, and that share the data under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from radojax._ground import checks

T = TypeVar("T")


def while_loop(condition: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop` under `jit`. Outside it, a Python loop, whose body may talk to holders."""
    if checks.is_staging():
        return jax.lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def only_if(condition: jax.Array, compute: Callable[[Any], T], operand: Any, otherwise: T) -> T:
    """`compute(operand)` if the condition holds.

    Under `vmap`, `lax.cond` would always compute, and on a copy of the data for every run. This
    loop of at most one turn shares the data, and is skipped if no run needs it.
    """
    if not checks.is_staging():
        return compute(operand) if condition else otherwise

    def turn(state: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        # Tying the operand to the loop's state keeps XLA from hoisting the work out of the loop.
        pending, tied = jax.lax.optimization_barrier((state[0], operand))
        return ~pending, compute(tied)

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


def by_platform(compute: Callable[[bool], T]) -> T:
    """`compute(on_cpu)`, for the platform that the program is compiled for, which is the data's."""
    return jax.lax.platform_dependent(cpu=lambda: compute(True), default=lambda: compute(False))


def a_few_at_a_time(compute: Callable[..., T], most: int, *arguments: Any) -> T:
    """`compute(*arguments)`; under `vmap`, for `most` runs at a time, which bounds their scratch.

    It cannot be differentiated in reverse, and `compute` must not close over traced values.
    Pass keys as their data, since `jax_debug_key_reuse` cannot see through a batching rule.
    """
    leaves, structure = jax.tree.flatten(arguments)
    call = jax.custom_batching.custom_vmap(lambda *ls: compute(*jax.tree.unflatten(structure, ls)))

    @call.def_vmap
    def _(size: int, mapped: list[bool], *leaves: jax.Array) -> tuple[T, T]:
        def one(own: dict[int, jax.Array]) -> T:
            merged = (own.get(i, leaf) for i, leaf in enumerate(leaves))
            return compute(*jax.tree.unflatten(structure, merged))

        own = {i: leaf for i, leaf in enumerate(leaves) if mapped[i]}
        result = jax.lax.map(one, own, batch_size=min(most, size) if most > 1 else None)
        return result, jax.tree.map(lambda _: True, result)

    return call(*leaves)


def in_one_piece(compute: Callable[[], T], like: T, *inputs: jax.Array) -> T:
    """`compute()`, which has a custom derivative, the type of `like`, and varies with `inputs`.

    When JAX differentiates a scan, it splits the body to hoist the constants, and drops the custom
    rules that it meets, which spoils any further derivative. It cannot split a branch whose
    condition varies.
    """
    return jax.lax.cond(_true_given(jax.lax.stop_gradient(inputs)), compute, lambda: like)


@jax.custom_batching.custom_vmap
def _true_given(inputs: Any) -> jax.Array:
    """True. JAX takes it to vary with the inputs, except under `vmap`; XLA sees through it."""
    return jnp.array(True)


_true_given.def_vmap(lambda size, mapped, inputs: (_true_given(inputs), False))
