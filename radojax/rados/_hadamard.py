"""Rados from one pass over the data: signed bucket sums, then a Hadamard transform.

Example i goes to slot i mod (N − 1) with a fair sign s_i. Row j of H times the buckets is the
offset of the subset {i : s_i·H[j, bucket(i)] = +1}, which is uniform.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import by_platform, dot, fori_loop
from radojax._data import Dense, Design
from radojax.rados import _bits

# Rows in the accumulators of the CPU loop: few enough for the cache, enough to fill the cores.
_WIDTH = 2048


def num_slots(n: int) -> int:
    """N − 1, for the least power of two N ≥ max(n, 2)."""
    return 2 ** max(n - 1, 1).bit_length() - 1


def slot_sums(
    key: Array, design: Design, labels: Array, n: int, *, first: Array | int = 0, gaps: bool = False
) -> tuple[Array, Array]:
    """The sum of the edges (d,), and their signed sums by slot (N − 1, d).

    Args:
        key: the sampling key.
        design: (m, d), finite in every row.
        labels: (m,), ±1, or 0 in rows that do not count.
        n: the number of rados.
        first: the number of the first example here.
        gaps: whether rows that do not count may come before rows that do. They get no slot.
    """
    (m, d), slots = design.shape, num_slots(n)
    width = slots * max(1, min(_WIDTH, m) // slots)
    signs = _bits.signs(jax.random.fold_in(key, 0), first, m, design.dtype)
    if isinstance(design, Dense) and not gaps:
        # Row i goes to slot i, so the sums need no scatter.
        rows = design, labels, labels * signs
        plain, signed = by_platform(lambda cpu: (_fold_in_cache if cpu else _fold)(width, *rows))
    else:
        counted = jnp.cumsum(labels != 0, dtype=jnp.int32) if gaps else jnp.arange(1, m + 1)
        rank = jnp.maximum(counted - 1, 0)
        plain = design.transpose_times(labels)
        signed = design.grouped_sums(labels * signs[rank], rank % slots, slots)
    return plain, jnp.roll(signed.reshape(-1, slots, d).sum(0), first % slots, axis=0)


def _fold(width: int, X: Dense, labels: Array, signs: Array) -> tuple[Array, Array]:
    """The column sums of labels·X, and the sums of signs·X over rows equal modulo `width`."""
    rows = X.dense()
    signed = jnp.pad(rows * signs[:, None], ((0, -len(rows) % width), (0, 0)))
    return (rows * labels[:, None]).sum(0), signed.reshape(-1, width, X.shape[1]).sum(0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _fold_in_cache(width: int, X: Dense, labels: Array, signs: Array) -> tuple[Array, Array]:
    """`_fold` as a loop that reads X once and copies nothing."""
    folds, left = divmod(len(labels), width)

    def terms(start: Array | int, size: int) -> tuple[Array, Array]:
        take = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        rows = X.block(take)
        return rows * take(labels)[:, None], rows * take(signs)[:, None]

    def add(fold: Array, totals: tuple[Array, ...]) -> tuple[Array, ...]:
        return jax.tree.map(jnp.add, totals, terms(fold * width, width))

    totals = tuple(
        jnp.pad(term, ((0, width - left), (0, 0))) for term in terms(len(labels) - left, left)
    )
    plain, signed = fori_loop(0, folds, add, totals) if folds else totals
    return plain.sum(0), signed


@_fold_in_cache.defjvp
def _fold_in_cache_jvp(width: int, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    # The transpose of the loop would build an m×d array in every turn.
    return _fold_in_cache(width, *primals), _fold(width, tangents[0], *primals[1:])


def transform(key: Array, sums: Array, n: int) -> Array:
    """(n, d): a uniformly random n of the N rows of H times the buckets."""
    size = len(sums) + 1
    bits = size.bit_length() - 1
    # The first slots are the buckets 1, 2, 4, …, so that few examples give distinct rows.
    # Bucket 0 stays empty, so that the N rows average to the center.
    powers = 2 ** np.arange(bits)
    buckets = np.concatenate([[0], powers, np.setdiff1d(np.arange(1, size), powers)])
    rows = jnp.pad(sums, ((1, 0), (0, 0)))[np.argsort(buckets).astype(np.int32)]
    # H is a Kronecker product of small ones. Each product also rotates the index's digits.
    stages = -(-bits // 6)
    for stage in range(stages):
        index = np.arange(2 ** ((bits + stage) // stages))
        small = (-1.0) ** np.bitwise_count(index[:, None] & index)
        rows = dot(jnp.asarray(small, rows.dtype), rows.reshape(len(index), -1))
        rows = rows.reshape(len(index), -1, sums.shape[1]).swapaxes(0, 1)
    rows = rows.reshape(size, -1)
    if n == size:
        return rows
    order = _bits.as_in_a_loop(
        lambda key: jax.random.permutation(jax.random.fold_in(key, 1), size), key
    )
    return rows[order[:n]]
