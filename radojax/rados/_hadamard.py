"""Rados from one pass over the data: signed bucket sums, then a Hadamard transform.

Example i goes to slot i mod (N − 1) with a fair sign s_i. Row j of H times the buckets is the
offset of the subset {i : s_i·H[j, bucket(i)] = +1}, which is uniform.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import dot
from radojax._data import Dense, Design, Reader, striped_sums
from radojax.rados import _bits
from radojax.rados._notes import Pivot, by_class, deviation_sums, deviation_terms, summed_terms

# Rows in the accumulators of the CPU loop: few enough for the cache, enough to fill the cores.
_WIDTH = 2048


def num_slots(n: int) -> int:
    """N − 1, for the least power of two N ≥ max(n, 2)."""
    return 2 ** max(n - 1, 1).bit_length() - 1


def slot_sums(
    key: Array,
    design: Design,
    factors: Array,
    shares: Array,
    pivot: Pivot,
    n: int,
    *,
    first: Array | int = 0,
    gaps: bool = False,
) -> tuple[Array, tuple[Array, Array]]:
    """The edges' signed sums by slot (N − 1, d + 2), and the `deviation_sums` from the same pass.

    Args:
        key: the sampling key.
        design: (m, d), finite in every row.
        factors: (m,), y·√w, which is 0 in rows that do not count.
        shares: (m, 2), from `class_shares`.
        pivot: that of the deviations.
        n: the number of rados.
        first: the number of the first example here.
        gaps: whether rows that do not count may come before rows that do. They get no slot.
    """
    m, slots = design.shape[0], num_slots(n)
    signs = _bits.signs(jax.random.fold_in(key, 0), first, m, design.dtype)
    if isinstance(design, Dense) and not gaps:
        # Row i goes to slot i, so the sums need no scatter.
        width = slots * max(1, min(_WIDTH, m) // slots)
        per_row = factors, signs, shares
        signed, counts, terms = striped_sums(_terms, width, design, per_row, pivot)
        parts, deviations = [signed, jnp.stack(counts, 1)], summed_terms(terms)
    else:
        counted = jnp.cumsum(factors != 0, dtype=jnp.int32) if gaps else jnp.arange(1, m + 1)
        rank = jnp.maximum(counted - 1, 0)
        parts = [
            own.grouped_sums(weights, rank % slots, slots)
            for own, weights in (
                (design, factors * signs[rank]),
                (Dense(by_class(factors)), signs[rank]),
            )
        ]
        deviations = deviation_sums(design, shares, pivot)
    signed = jnp.concatenate(parts, 1)
    return jnp.roll(signed.reshape(-1, slots, signed.shape[1]).sum(0), first % slots, 0), deviations


def _terms(read: Reader, width: int, pivot: Pivot) -> tuple:
    def with_shares(start: int, size: int) -> tuple[Array, Array]:
        rows, per_row = read(start, size)
        return rows, per_row[2]

    rows, (factors, signs, _) = read(0, width)
    counts = jnp.minimum(factors, 0) * signs, jnp.maximum(factors, 0) * signs
    return rows * (factors * signs)[:, None], counts, deviation_terms(with_shares, width, pivot)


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
