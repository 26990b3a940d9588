"""Frozen dataclasses as pytrees whose constructors may validate, and branching on pytrees."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

T = TypeVar("T")

STATIC = {"static": True}
"""Metadata for a field that is part of the tree's structure, not a leaf."""


def pytree(cls: type[T]) -> type[T]:
    """Registers a dataclass as a pytree.

    Unflattening bypasses `__init__`, unlike `jax.tree_util.register_dataclass`: JAX rebuilds
    trees around placeholders, cotangents and batches, none of which would pass validation.
    """
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    static = [f.name for f in fields if f.metadata.get("static")]
    leaves = [f.name for f in fields if f.name not in static]

    def flatten(tree: T) -> tuple[list[Any], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(tree, name)) for name in leaves]
        return children, tuple(getattr(tree, name) for name in static)

    def unflatten(aux: tuple[Any, ...], children: Any) -> T:
        tree = object.__new__(cls)
        return assign(tree, **dict(zip(static + leaves, (*aux, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def assign(tree: T, **values: Any) -> T:
    """Sets fields of a frozen dataclass in place, for use while it is being built."""
    vars(tree).update(values)
    return tree


def replace(tree: T, **values: Any) -> T:
    """A copy with some fields changed, without validation."""
    return assign(copy.copy(tree), **values)


def select(condition: jax.Array, a: T, b: T) -> T:
    """`a` where the scalar `condition` holds and `b` otherwise, leaf by leaf."""
    return jax.tree.map(lambda x, y: jax.numpy.where(condition, x, y), a, b)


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


def unless_batched(alone: Callable[[Any], T], batched: Callable[[Any], T], argument: Any) -> T:
    """`alone(argument)`, except under `vmap`, which maps `batched` instead."""
    leaves, structure = jax.tree.flatten(argument)
    rebuild = functools.partial(jax.tree.unflatten, structure)
    call = jax.custom_batching.custom_vmap(lambda *leaves: alone(rebuild(leaves)))

    @call.def_vmap
    def _(size: int, mapped: list[bool], *leaves: jax.Array) -> tuple[T, T]:
        axes = [0 if is_mapped else None for is_mapped in mapped]
        result = jax.vmap(lambda *leaves: batched(rebuild(leaves)), axes)(*leaves)
        return result, jax.tree.map(lambda _: True, result)

    return call(*leaves)
