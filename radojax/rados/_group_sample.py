"""Sampling rados within groups of similar rows."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import (
    by_platform,
    compiled,
    dot,
    fori_loop,
    nan_unless,
    power,
    ratio,
    replace,
    scan,
)
from radojax._data import (
    Examples,
    check_class_labels,
    check_labels,
    class_labels,
    read_examples,
)
from radojax._utils import Data, checks, frames
from radojax.rados import _bits
from radojax.rados._groups import GroupRados
from radojax.rados._sample import require_room_for_rados
from radojax.rados._splitting import Partition, split_classes
from radojax.rados._types import build

T = TypeVar("T")

# A block of rows meets a tile of rados in one product. A GPU wants few, large launches.
_ROWS, _RADOS, _MOST_CPU_BLOCKS, _MOST_GPU_BLOCKS = 256, 32, 1024, 256


def sample_group_rados(
    key: Array,
    X: Data,
    labels: Data,
    n: int,
    *,
    num_classes: int = 2,
    groups: int = 16,
    sample_weight: Data | None = None,
    mask: Data | None = None,
) -> GroupRados:
    """Splits each class into groups of similar rows, and draws rados within each group.

    A class is halved at the median of its widest direction, and so are the halves. No group has
    under 32 rows unless its class does, and splitting stops before a group would get under eight
    rados. With G groups the sums cost O(n·m·d/G). Given the groups, the result is differentiable in
    X and the weights.

    These rados carry no formal privacy guarantee. They disclose each group's size, means and
    spreads. Keep the key secret: with it, a group that has as many rados as rows can be solved for.

    Args:
        key: a JAX key.
        X: (m, d) dense features.
        labels: (m,) integers from 0 to K − 1; for two classes, also ±1 or booleans. A class may
            have no rows.
        n: the number of rados in all, which the groups share evenly; static under `jit`.
        num_classes: K; static.
        groups: the most groups in a class; static.
        sample_weight: (m,); a weight of k counts as k copies of the row, which stay in one group.
        mask: (m,) booleans; rows where it is False are left out.

    Example:
        >>> X, labels = np.random.default_rng(0).normal(size=(600, 3)), np.arange(600) % 3
        >>> rados = rj.sample_group_rados(
        ...     jax.random.key(0), X + 9 * np.eye(3)[labels], labels, 256, num_classes=3
        ... )
        >>> print(rj.fit_rados(rados, rj.LOG_EXP, regularizer=rj.Ridge(0.5)).theta.argmax(1))
        [0 1 2]
    """
    key, n = checks.key(key), checks.count("n", n)
    count = checks.count("num_classes", num_classes, least=2)
    most = checks.count("groups", groups)
    examples = read_examples(X, labels, mask, sample_weight, num_classes=count)
    if examples.labels.ndim != 1:
        raise ValueError(
            "A group lies within one class, so labels must be a class number for each row; got "
            f"shape {examples.labels.shape}."
        )
    d, dtype = examples.design.shape[1], examples.design.dtype
    require_room_for_rados(n, d, dtype)
    what = f"{most:,} groups in each of {count:,} classes"
    checks.require_room(what, (2 * most * count, max(d, 16)), dtype, "Use fewer groups.")
    rados = _sample(key, examples.padded(), n, count, most)
    labels_are = check_labels if count == 2 else functools.partial(check_class_labels, count=count)
    examples.explain(rados.means, X, labels_are)
    if not checks.is_traced(rados.sizes) and (present := np.count_nonzero(rados.sizes)) > n:
        raise ValueError(f"n must be at least the {present} classes that have rows, got {n}.")
    return replace(rados, feature_names=frames.column_names(X))


@compiled(2, 3, 4, work=lambda key, examples, *_: examples.X.size)
def _sample(key: Array, examples: Examples, n: int, count: int, most: int) -> GroupRados:
    weights = examples.weights()
    if count == 2:
        classes = (examples.signs() + 1) / 2
    else:
        classes = class_labels(examples.labels.astype(weights.dtype), count, weights != 0)
    is_valid = ~jnp.isnan(classes + weights).any()
    classes = jnp.where((weights > 0) & is_valid, classes, count).astype(np.int32)
    classes = jax.lax.optimization_barrier(classes)  # XLA takes long to sort a constant.
    parts = split_classes(examples.X, classes, count, most, n)
    # The groups with rows take turns at the rados, and each group's come together.
    present = (parts.sizes > 0).sum(dtype=np.int32)
    listed = jnp.argsort(parts.sizes == 0, stable=True).astype(np.int32)
    owners = jnp.sort(listed[jnp.arange(n, dtype=np.int32) % jnp.maximum(present, 1)])
    seeds = jax.random.key_data(_bits.keys_at(_bits.threefry(key), 0, len(classes)))
    totals, means, spreads, offsets = _sums(_Draw(parts, owners, seeds), examples.X, weights)
    spoilt = nan_unless(is_valid & (present <= n), weights.dtype)
    return build(
        GroupRados,
        offsets=offsets + spoilt,
        owners=owners,
        means=means + spoilt,
        spreads=spreads,
        weights=totals,
        sizes=parts.sizes,
        labels=jnp.arange(count * most, dtype=np.int32) // most,
        least_label=examples.least_label(),
        num_classes=count,
    )


class _Draw(NamedTuple):
    """The groups, each rado's group (n,), and two random words for each row (m, 2)."""

    parts: Partition
    owners: Array
    seeds: Array


@jax.custom_jvp
def _sums(draw: _Draw, X: Array, weights: Array) -> tuple[Array, ...]:
    """Each group's weight, means and spreads, and the offsets. X is read a block at a time."""

    def compute(on_cpu: bool) -> tuple[Array, ...]:
        most_blocks = _MOST_CPU_BLOCKS if on_cpu else _MOST_GPU_BLOCKS
        return _sums_in_blocks(draw, most_blocks, X, weights, is_differentiated=False)

    return compute(True) if len(X) <= _ROWS * _MOST_GPU_BLOCKS else by_platform(compute)


@_sums.defjvp
def _sums_jvp(primals: tuple, tangents: tuple) -> tuple:
    # Reverse mode needs loops of known length, and the rows gathered once, outside them.
    sums = functools.partial(_sums_in_blocks, primals[0], _MOST_GPU_BLOCKS, is_differentiated=True)
    return jax.jvp(sums, primals[1:], tangents[1:])


def _sums_in_blocks(
    draw: _Draw, most_blocks: int, X: Array, weights: Array, *, is_differentiated: bool
) -> tuple[Array, ...]:
    parts, owners, seeds = draw
    (m, d), n, count = X.shape, len(owners), len(parts.sizes)
    size = min(max(_ROWS, -(-m // most_blocks)), m)
    places = jnp.arange(m + -m % size, dtype=np.int32).reshape(-1, size)
    rows, groups = parts.order[jnp.minimum(places, m - 1)], parts.groups_at(places)
    weights = jnp.where(groups < count, weights[rows], 0)
    blocks = (rows, groups, weights, X[rows] if is_differentiated else None)

    def fold(add: Callable[..., T], start: T, origins: Array) -> T:
        """Adds up over the blocks, given their rows less their groups' origins."""

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def turn(total: T, block: tuple) -> tuple[T, None]:
            rows, groups, _, values = block
            gaps = (X[rows] if values is None else values) - origins.at[groups].get(mode="clip")
            return add(total, jnp.where((groups < count)[:, None], gaps, 0), *block[:3]), None

        return scan(turn, start, blocks)[0]

    def add_rows(total: Array, gaps: Array, _: Array, groups: Array, weights: Array) -> Array:
        return total.at[groups].add(gaps * weights[:, None], mode="drop")

    totals = jnp.zeros(count, X.dtype).at[groups].add(weights, mode="drop")
    # Measured from one of its own rows, a group's constant column is exactly 0.
    firsts = jax.lax.stop_gradient(X)[parts.order[jnp.minimum(parts.starts, m - 1)]]
    firsts = jnp.where((parts.sizes > 0)[:, None], firsts, 0)
    zeros = jnp.zeros((count, d), X.dtype)
    means = firsts + ratio(fold(add_rows, zeros, firsts), totals[:, None])
    tile = n if is_differentiated else min(_RADOS, n)

    def add_offsets(
        sums: tuple[Array, Array], gaps: Array, rows: Array, groups: Array, weights: Array
    ) -> tuple[Array, Array]:
        scaled = gaps * power(weights, 0.5)[:, None]

        def add_tile(first: Array | int, offsets: Array) -> Array:
            start = jnp.minimum(first, n - tile)
            numbers = start + jnp.arange(tile, dtype=np.int32)
            is_own = (owners[numbers][:, None] == groups[None]) & (numbers >= first)[:, None]
            signs = jnp.where(is_own, _bits.hashed_signs(seeds[rows], numbers, X.dtype), 0)
            total = jax.lax.dynamic_slice_in_dim(offsets, start, tile) + dot(signs, scaled)
            return jax.lax.dynamic_update_slice_in_dim(offsets, total, start, 0)

        squares = add_rows(sums[0], gaps * gaps, rows, groups, weights)
        if tile == n:
            return squares, add_tile(0, sums[1])
        low, high = (
            (owners < groups[0]).sum(dtype=np.int32),
            (owners <= groups[-1]).sum(dtype=np.int32),
        )
        turns = -((low - high) // tile)
        return squares, fori_loop(0, turns, lambda k, at: add_tile(low + k * tile, at), sums[1])

    squares, offsets = fold(add_offsets, (zeros, jnp.zeros((n, d), X.dtype)), means)
    spreads = power(ratio(squares, totals[:, None]), 0.5)
    return totals, means, spreads, ratio(offsets, power(totals, 0.5)[owners][:, None])
