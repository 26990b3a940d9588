"""Frozen dataclasses as pytrees whose constructors may validate."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import TypeVar, dataclass_transform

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

    def flatten(
        tree: T,
    ) -> tuple[list[tuple[jax.tree_util.GetAttrKey, object]], tuple[Hashable, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), _stored(tree, name)) for name in leaves]
        return children, tuple(getattr(tree, name) for name in static)

    def unflatten(aux: tuple[Hashable, ...], children: Iterable[object]) -> T:
        tree = object.__new__(cls)
        return assign(tree, **dict(zip(static + leaves, (*aux, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def _stored(tree: object, name: str) -> object:
    """A field as it is held, which for a descriptor may differ from how it reads."""
    return vars(tree)[name] if name in vars(tree) else getattr(tree, name)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Node:
    """Makes each subclass a frozen dataclass and a pytree."""

    def __init_subclass__(cls) -> None:
        pytree(dataclasses.dataclass(frozen=True, eq=False)(cls))


def assign(tree: T, **values: object) -> T:
    """Sets fields of a frozen dataclass in place, for use while it is being built."""
    vars(tree).update(values)
    # An optional static field that is unset stays out of `vars`, which users send as plain arrays.
    for name in getattr(tree, "_omitted_if_none", ()):
        if vars(tree).get(name) is None:
            vars(tree).pop(name, None)
    return tree


def replace(tree: T, **values: object) -> T:
    """A copy with some fields changed, without validation."""
    return assign(object.__new__(type(tree)), **{**vars(tree), **values})
