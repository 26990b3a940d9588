"""Frozen dataclasses as pytrees whose constructors may validate."""

import copy
import dataclasses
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
