"""Sums of the edges under independent fair signs, without ever holding the n×m signs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import a_few_at_a_time, by_platform, dot, in_one_piece, scan, varying
from radojax._data import Dense, Design
from radojax.rados import _bits
from radojax.rados._bits import RUN
from radojax.rados._notes import by_class

_MOST_SIGNS = 2**28  # In bytes: the room that a block's signs may take.
_MOST_ENTRIES = 2**24  # And the numbers in its rows.


class Blocking(NamedTuple):
    """How to compute the sums. Every blocking gives the same result, to rounding."""

    kernel: str
    block: int


def choose_blocking(n: int, d: int, dtype: jnp.dtype, on_cpu: bool) -> Blocking:
    """The kernel and the number of rows in a block, for a platform."""
    if not on_cpu:
        kernel = "limbs" if dtype == jnp.float32 else "dense"
        # An int32 sum of 2^16 limbs converts to float32 exactly.
        return Blocking(
            kernel, min(max(_MOST_SIGNS // (n * (1 if kernel == "limbs" else 8)), RUN), 2**16)
        )
    if n >= 512 and d > 4:
        return Blocking("tables", min(max(_MOST_SIGNS // n, RUN), 4096))
    return Blocking("dense", min(max(2**21 // n, RUN if n > 2**16 else 256), 4096))


def edge_sums(key: Array, design: Design, labels: Array, n: int, first: Array | int) -> Array:
    """(n, d + 2): the signed sums of the edges, and then of the two classes' indicators."""
    if isinstance(design, Dense):
        return signed_sums(key, design, labels, n, first=first)
    # A sparse X cannot be cut into blocks of rows, so the same signs are drawn for a few rados at a
    # time.
    m, d = design.shape
    words = _bits.words(key, 0, -(-m // RUN), n)

    def some(words: Array) -> Array:
        signs = _bits.unpack(words.T, labels.dtype)[:m]
        sums = design.transpose_times(labels[:, None] * signs), dot(by_class(labels).T, signs)
        return jnp.concatenate(sums).T

    batches = jnp.pad(words.T, ((0, -n % 16), (0, 0))).reshape(-1, 16, len(words))
    return jax.lax.map(some, batches).reshape(-1, d + 2)[:n]


def _with_classes(rows: Array, labels: Array) -> Array:
    return jnp.concatenate([rows * labels[:, None], by_class(labels)], 1)


def signed_sums(
    key: Array,
    design: Dense,
    labels: Array,
    n: int,
    *,
    first: Array | int = 0,
    blocking: Blocking | None = None,
) -> Array:
    """`edge_sums` of a dense X, which holds the examples numbered from `first`."""
    m, d = design.shape
    if blocking is None:
        return by_platform(
            lambda cpu: signed_sums(
                key,
                design,
                labels,
                n,
                first=first,
                blocking=choose_blocking(n, d, design.dtype, cpu),
            )
        )
    # The rows are padded with zeros, so that they line up with the runs of 64 signs.
    span = m + (first % RUN if isinstance(first, int) else RUN)
    num_blocks = -(-span // min(blocking.block, max(_MOST_ENTRIES // d, RUN)))
    unit = 4 * RUN if blocking.kernel == "limbs" else RUN
    cut = _Cut(blocking.kernel, n, num_blocks, -(-span // (num_blocks * unit)) * unit)
    return _linear_sums(cut, key, jnp.asarray(first, jnp.int32), design, labels)


class _Cut(NamedTuple):
    """The kernel, the number of rados, and the blocks that the rows are cut into."""

    kernel: str
    n: int
    num_blocks: int
    block: int


def _sums(
    cut: _Cut, key: Array, first: Array, read: Callable[[Array], Array], items: Array
) -> Array:
    """The signed sums over all the blocks. `read` gives a block's edges from its item."""
    runs = cut.block // RUN

    # The checkpoint makes reverse mode draw each block's signs again, not store them all.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add(total: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        words = _bits.words(key, item[0], runs, cut.n)
        return total + _KERNELS[cut.kernel](words, read(item[1])), None

    starts = first // RUN + runs * jnp.arange(cut.num_blocks, dtype=jnp.int32)
    like = read(items[0])  # Only its type is used, so the compiler drops it.
    zeros = varying((jnp.zeros((like.shape[1], cut.n), like.dtype), like))[0]
    return scan(add, zeros, (starts, items))[0].T


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _linear_sums(cut: _Cut, key: Array, first: Array, design: Dense, labels: Array) -> Array:
    def sums(words: Array, first: Array, design: Dense, labels: Array) -> Array:
        def read(start: Array) -> Array:
            rows = start + jnp.arange(cut.block, dtype=jnp.int32)
            take = functools.partial(jnp.take, indices=rows, axis=0, mode="clip")
            is_there = (rows >= 0) & (rows < len(labels))
            return _with_classes(design.block(take), jnp.where(is_there, take(labels), 0))

        starts = cut.block * jnp.arange(cut.num_blocks, dtype=jnp.int32) - first % RUN
        return _sums(cut, jax.random.wrap_key_data(words, impl="threefry2x32"), first, read, starts)

    most = _MOST_SIGNS // (cut.n * cut.block * (1 if cut.kernel == "limbs" else 8))
    return a_few_at_a_time(sums, most, jax.random.key_data(key), first, design, labels)


@_linear_sums.defjvp
def _linear_sums_jvp(cut: _Cut, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    key, first, design, labels = primals
    d = design.shape[1] + 2
    sums = in_one_piece(
        lambda: _linear_sums(cut, *primals),
        jnp.zeros((cut.n, d), design.dtype),
        jax.random.key_data(key),
        *primals[1:],
    )
    # The sums are linear in the edges, but rounding to limbs has no derivative. As floats, the
    # signs of a block take four times the room.
    parts = 4 if cut.kernel == "limbs" else 1
    cut = _Cut("dense", cut.n, cut.num_blocks * parts, cut.block // parts)
    change = jax.jvp(lambda X, y: _with_classes(X.dense(), y), (design, labels), tangents[2:])[1]
    padded = varying((jnp.zeros((cut.num_blocks * cut.block, d), design.dtype), change))[0]
    padded = jax.lax.dynamic_update_slice_in_dim(padded, change, first % RUN, 0)
    return sums, _sums(cut, key, first, lambda block: block, padded.reshape(-1, cut.block, d))


def _dense(words: Array, rows: Array) -> Array:
    # In this orientation XLA does not transpose the signs, which costs more than the product.
    return dot(rows.T, _bits.unpack(words, rows.dtype))


def _tables(words: Array, rows: Array) -> Array:
    """Tabulates the 16 signed sums of each four rows, so that one look-up adds four examples."""
    width = rows.shape[1]
    # The look-ups vectorise only over whole registers.
    rows = jnp.pad(rows, ((0, 0), (0, -width % 16)))
    d = rows.shape[1]
    patterns = (2 * (np.arange(16)[:, None] >> np.arange(4) & 1) - 1).astype(rows.dtype)
    fours = rows.reshape(-1, 4, 1, d)
    tables = functools.reduce(
        jnp.add, (fours[:, bit] * patterns[None, :, bit, None] for bit in range(4))
    )

    def add(total: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        table, word = item
        for four in range(8):
            entry = ((word >> (4 * four)) & 15) + 16 * four
            total += table.at[entry].get(mode="promise_in_bounds")
        return total, None

    start = jnp.zeros((words.shape[1], d), rows.dtype)
    return scan(add, start, (tables.reshape(len(words), 8 * 16, d), words))[0].T[:width]


def _limbs(words: Array, rows: Array) -> Array:
    """An int8 product, which tensor cores sum exactly, of the edges in 30-bit fixed point."""
    d = rows.shape[1]
    top = jnp.abs(rows).max(0)
    exponent = jnp.frexp(top)[1] - 30
    fixed = jnp.round(jnp.ldexp(rows, -exponent[None])).astype(jnp.int32)
    limbs = []
    for _ in range(4):
        limb = ((fixed + 128) & 255) - 128
        limbs.append(limb.astype(jnp.int8))
        fixed = (fixed - limb) >> 8
    sums = dot(jnp.concatenate(limbs, axis=1).T, _bits.unpack(words, jnp.dtype(jnp.int8)))
    parts = sums.reshape(4, d, -1).astype(rows.dtype)
    total = ((parts[3] * 256 + parts[2]) * 256 + parts[1]) * 256 + parts[0]
    # Converting NaN or inf to an integer gives a plausible number.
    finite = jnp.isfinite(rows).all(0)[:, None]
    return jnp.where(finite, jnp.ldexp(total, exponent[:, None]), jnp.nan)


_KERNELS = {"dense": _dense, "tables": _tables, "limbs": _limbs}
