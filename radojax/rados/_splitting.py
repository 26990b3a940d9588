"""Splitting each class into groups of similar rows, with shapes that are fixed beforehand."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import by_platform, dot, fori_loop, norm, ratio, scan
from radojax.rados._disclosure import LEAST_EXAMPLES

_SAMPLED_ROWS = 256  # Of a group, for finding its widest direction.
_POWER_STEPS = 4
_CPU_BLOCK, _GPU_BLOCK = 2**18, 2**24  # The numbers that are read from X at a time.
_LEAST_RADOS = 8  # Splitting stops before a group would get fewer.


class Partition(NamedTuple):
    """The rows in an order that keeps each group together. Rows that do not count come last.

    Attributes:
        order: (m,), the row at each place.
        sizes: (G,), the rows of each group, in turn.
    """

    order: Array
    sizes: Array

    @property
    def starts(self) -> Array:
        return jnp.cumsum(self.sizes) - self.sizes

    def groups_at(self, places: Array) -> Array:
        """The group at each place; G for a row that does not count."""
        return jnp.searchsorted(jnp.cumsum(self.sizes), places, side="right").astype(np.int32)


def split_classes(X: Array, classes: Array, count: int, most: int, n: int) -> Partition:
    """`most` groups for each class, of which some may be empty. A class of `count` does not count.

    Each round halves every group at the median of its widest direction.
    """
    X, (m, d) = jax.lax.stop_gradient(X), X.shape
    places, rounds = jnp.arange(m, dtype=np.int32), (most - 1).bit_length()
    order = jnp.argsort(classes, stable=True).astype(np.int32)
    sizes = jnp.bincount(classes, length=count + 1)[:count].astype(np.int32)
    # Every class has room for 2^rounds groups. A group is split into the place `stride` further on.
    numbers = np.arange(count << rounds, dtype=np.int32) % (1 << rounds)
    sizes = jnp.where(numbers == 0, jnp.repeat(sizes, 1 << rounds), 0)
    is_spare = numbers % 2 * (numbers // 2 >= most - (1 << rounds) // 2) > 0

    def halve(parts: Partition, stride: Array) -> tuple[Partition, None]:
        splits = (parts.sizes >= 2 * LEAST_EXAMPLES) & ~jnp.roll(is_spare, -stride)
        splits &= _LEAST_RADOS * ((parts.sizes > 0).sum() + splits.sum()) <= n
        groups = parts.groups_at(places)
        directions = _widest_directions(X, parts, splits)

        def along(item: tuple[Array, Array]) -> Array:
            return (X[item[0]] * directions.at[item[1]].get(mode="clip")).sum()

        def in_blocks(on_cpu: bool) -> Array:
            size = max((_CPU_BLOCK if on_cpu else _GPU_BLOCK) // d, 1)
            return jax.lax.map(along, (parts.order, groups), batch_size=size)

        scores = by_platform(in_blocks)
        order = jax.lax.sort((groups, scores, parts.order), num_keys=2)[2]
        moved = jnp.where(splits, parts.sizes // 2, 0)
        return Partition(order, parts.sizes - moved + jnp.roll(moved, stride)), None

    parts = Partition(order, sizes)
    if rounds and m >= 2 * LEAST_EXAMPLES:
        parts = scan(halve, parts, 1 << jnp.arange(rounds, dtype=np.int32)[::-1])[0]
    return Partition(parts.order, parts.sizes[np.flatnonzero(~is_spare).astype(np.int32)])


def _widest_directions(X: Array, parts: Partition, wanted: Array) -> Array:
    """(G, d): the first principal direction of each wanted group's standardised columns."""
    size = min(_SAMPLED_ROWS, len(X))
    steps, starts = jnp.arange(size, dtype=np.int32), parts.starts

    def add_one(index: Array, directions: Array) -> Array:
        group = listed[index]
        stride = jnp.maximum(parts.sizes[group] / size, 1)
        within = (steps * stride).astype(np.int32)
        is_there = (within < parts.sizes[group])[:, None]
        rows = X[parts.order[starts[group] + jnp.where(is_there[:, 0], within, 0)]]
        rows = rows - rows[:1]  # A constant column is then exactly 0.
        rows = jnp.where(
            is_there, rows - rows.sum(0, keepdims=True) / is_there.sum(dtype=X.dtype), 0
        )
        spreads = norm(rows, 2, 0)
        rows = ratio(rows, spreads[None])
        direction = rows[jnp.square(rows).sum(1).argmax()]
        for _ in range(_POWER_STEPS):
            direction = dot(dot(rows, direction), rows)
            direction = ratio(direction, jnp.abs(direction).max())
        return directions.at[group].set(ratio(direction, spreads))

    listed = jnp.argsort(~wanted, stable=True)
    return fori_loop(0, wanted.sum(), add_one, jnp.zeros((len(wanted), X.shape[1]), X.dtype))
