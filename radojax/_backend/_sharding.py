"""Running a computation where the rows of X are."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from radojax._backend._meshes import is_placed_by_xla
from radojax._backend._tracing import is_traced
from radojax._backend._types import Tree

T = TypeVar("T")


class Layout(NamedTuple):
    """The mesh, and those of its axes that split the rows. With no axes, rows are in one place."""

    mesh: Mesh | AbstractMesh = AbstractMesh((), ())
    axes: tuple[str, ...] = ()

    def total(self, tree: T) -> T:
        """Inside `over_rows`: the sum over all devices."""
        return jax.lax.psum(tree, self.axes) if self.axes else tree

    def largest(self, x: Array) -> Array:
        """Inside `over_rows`: the maximum over all devices."""
        return jax.lax.pmax(x, self.axes) if self.axes else x

    def gathered(self, tree: T) -> T:
        """Inside `over_rows`: every device's arrays, along a new first axis."""
        devices, here = jnp.arange(self.size), jax.lax.axis_index(self.axes)

        def placed(x: Array) -> Array:
            return jnp.where((devices == here).reshape(-1, *[1] * x.ndim), x[None], 0)

        return self.total(jax.tree.map(placed, tree))

    def before(self, count: Array | int) -> Array | int:
        """Inside `over_rows`: the sum of `count` over the devices that hold earlier rows."""
        if not self.axes:
            return 0
        devices, here = jnp.arange(self.size), jax.lax.axis_index(self.axes)
        return self.total(jnp.where(devices > here, count, 0).astype(jnp.int32))[here]

    @property
    def size(self) -> int:
        """The number of parts that the rows are split into."""
        size = 1
        for axis in self.axes:
            size *= self.mesh.shape[axis]
        return size


def layout_of(X: object) -> Layout:
    """How the rows of X are spread over devices."""
    if not isinstance(X, Array) or is_placed_by_xla():
        return Layout()
    traced = is_traced(X)
    sharding = jax.typeof(X).sharding if traced else X.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.empty:
        return Layout()
    mesh = sharding.mesh
    if mesh.manual_axes:  # The caller's own shard_map has already split the rows.
        return Layout()
    named = sharding.spec[0] if sharding.spec else None
    axes = (named,) if isinstance(named, str) else tuple(named or ())
    if traced and not axes and X.shape[0] > X.shape[1]:
        # A tracer shows its mesh but not how automatic axes are used. Assume that they split the
        # rows of a tall X.
        axes = tuple(mesh.auto_axes)
    return Layout(mesh, axes) if axes else Layout()


def over_rows(function: Callable[..., T], layout: Layout, shared: Tree, *rows: Tree) -> T:
    """Calls `function(shared, *rows)` on each device's rows, padded with zeros to divide evenly.

    `function` must combine its results with `layout.total`, so that every device returns the same.
    """
    if not layout.axes:
        return function(shared, *rows)
    by_rows = PartitionSpec(layout.axes)

    def place(array: Array) -> Array:
        if missing := -len(array) % layout.size:
            array = jnp.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1))
        if AxisType.Explicit in layout.mesh.axis_types:
            explicit = tuple(axis for axis in layout.axes if axis in layout.mesh.explicit_axes)
            array = jax.reshard(array, NamedSharding(layout.mesh, PartitionSpec(explicit)))
        return array

    return jax.shard_map(
        function,
        mesh=layout.mesh,
        in_specs=(PartitionSpec(), *[by_rows] * len(rows)),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(shared, *jax.tree.map(place, rows))
