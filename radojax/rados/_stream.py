"""Rados of data that arrives in parts."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax import _checks, _examples
from radojax._checks import MAX_EXAMPLES, Data
from radojax.rados._sample import METHODS, offsets_from, partial_sums
from radojax.rados._types import Rados, build, check_rados

_CHUNK_BYTES = 2**23

_partial_sums = jax.jit(functools.partial(partial_sums, gaps=False), static_argnums=(3, 4))
_offsets_from = jax.jit(offsets_from, static_argnums=(2, 3))


def merge_rados(key: Array, a: Rados, b: Rados) -> Rados:
    """Rados of the union of two disjoint sets of examples.

    Rados add row by row if their signs are independent. The rows of `b` are shuffled first, in case
    both holders sampled with one key. Use a new key for each merge.

    Example:
        >>> key = jax.random.key(0)
        >>> a, b = (rj.sample_rados(key, [[x]], [1], 64) for x in (1.0, 10.0))
        >>> print(np.unique(rj.merge_rados(key, a, b).values))
        [ 0.  1. 10. 11.]
    """
    key, a, b = _checks.key(key), check_rados(a, name="a"), check_rados(b, name="b")
    if a.offsets.shape != b.offsets.shape:
        raise ValueError(
            f"a and b must hold as many rados and features as each other, got {a.offsets.shape} "
            f"and {b.offsets.shape}. Sample both with the same n."
        )
    if not any(map(_checks.is_traced, (a.num_examples, b.num_examples))):
        _check_count(int(a.num_examples) + int(b.num_examples))
    merged = _merge(key, a, b)
    a.explain(np.nan)
    b.explain(np.nan)
    return merged


@jax.jit
def _merge(key: Array, a: Rados, b: Rados) -> Rados:
    fits = a.num_examples <= MAX_EXAMPLES - b.num_examples
    return build(
        Rados,
        center=jnp.where(fits, a.center + b.center, jnp.nan),
        offsets=a.offsets + b.offsets[jax.random.permutation(key, len(b.offsets))],
        num_examples=a.num_examples + b.num_examples,
    )


def _check_count(num_examples: int) -> None:
    if num_examples > MAX_EXAMPLES:
        raise ValueError(
            f"Rados can count at most {MAX_EXAMPLES:,} examples, got {num_examples:,}. Use fewer."
        )


def stream_rados(
    key: Array,
    batches: Iterable[tuple[Data, Data]],
    n: int,
    *,
    method: str = "iid",
    progress: bool = False,
) -> Rados:
    """The rados that `sample_rados` gives for all the batches joined, in one pass over them.

    Batches are repacked into chunks of one size, so memory does not grow with m, and their sizes
    cost no compilations. The running sums are float64 on the host, so they do not drift.

    Args:
        key: a JAX key.
        batches: yields (X, y) of any lengths. The first batch sets the dtype.
        n: the number of rados.
        method: "iid" or "hadamard", as in `sample_rados`.
        progress: whether to show a count of the examples; needs tqdm, from the `plot` extra.

    Example:
        >>> batches = ((np.ones((size, 2)), np.ones(size)) for size in (3, 5))
        >>> print(rj.stream_rados(jax.random.key(0), batches, 16).center)
        [4. 4.]
    """
    key, n = _checks.key(key), _checks.count("n", n)
    method = _checks.choice("method", method, METHODS)
    seen, totals = 0, [np.zeros(()), np.zeros(())]
    with _progress_bar(progress) as bar:
        for X, labels, size in _chunks(_checked(batches)):
            _check_count(seen + size)
            parts = _partial_sums(key, X, labels, n, method, np.int32(seen))
            totals = [
                total + np.asarray(part, np.float64)
                for total, part in zip(totals, parts, strict=True)
            ]
            seen += size
            if bar is not None:
                bar.update(size)
    if not seen:
        raise ValueError("batches held no rows; pass at least one (was the iterator used up?).")
    center, sums = (total.astype(X.dtype) for total in totals)
    return Rados(center, _offsets_from(key, sums, n, method), seen)


def _progress_bar(wanted: bool) -> Any:
    if not wanted:
        return contextlib.nullcontext()
    try:
        from tqdm import tqdm
    except ImportError:
        raise ImportError("progress=True needs tqdm: pip install tqdm.") from None
    return tqdm(unit=" examples", unit_scale=True)


def _checked(batches: Iterable[tuple[Data, Data]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The non-empty batches as NumPy arrays, with labels ±1."""
    columns: list[Any] = []
    negatives: set[float] = set()
    for number, batch in enumerate(batches):
        try:
            if not isinstance(batch, tuple | list) or len(batch) != 2:
                raise ValueError(f"batches must yield pairs (X, y), got {type(batch).__name__}.")
            X, y = _checks.numeric("X", batch[0]), batch[1]
            if X.shape[:1] == (0,) and len(y) == 0:
                continue
            X = _checks.check_matrix("X", _checks.host_floats(np.asarray(X)))
            y = np.asarray(_examples.read_labels(y, len(X)))
            # Two vectorised passes are much cheaper than a mask of the whole batch.
            if not (np.isfinite(X.min()) and np.isfinite(X.max())):
                _checks.require_finite("X", X, source=batch[0])
            _examples.check_labels(y)
            negatives.add(float(y.min()))
            _examples.check_labels(np.array([*negatives]))
            names = list(getattr(batch[0], "columns", [None] * X.shape[1]))
            columns = columns or names
            renamed = None not in (names[0], columns[0]) and names != columns
            if renamed or len(names) != len(columns):
                raise ValueError(
                    f"X must keep the first batch's {len(columns)} columns, in order; got "
                    f"{names if renamed else len(names)}."
                )
        except ValueError as error:
            raise ValueError(f"In batch {number}: {error}") from None
        yield X, 2 * (y > 0).astype(np.int8) - 1


def _chunks(
    batches: Iterable[tuple[np.ndarray, np.ndarray]],
) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Repacks rows into one reused buffer; yields it with the number of rows that count."""
    rows, labels, filled = np.empty((0, 0)), np.empty(0), 0
    for X, y in batches:
        if not len(rows):
            size = min(max(_CHUNK_BYTES // X[0].nbytes, 256), 2**16)
            rows, labels = _aligned((size, X.shape[1]), X.dtype), np.zeros(size, X.dtype)
        while len(X):
            take = min(len(X), len(rows) - filled)
            rows[filled : filled + take], labels[filled : filled + take] = X[:take], y[:take]
            X, y, filled = X[take:], y[take:], filled + take
            if filled == len(rows):
                yield rows, labels, filled
                filled = 0
    if filled:
        labels[filled:] = 0
        yield rows, labels, filled


def _aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Zeros on a 64-byte boundary, which JAX on a CPU reads without a copy."""
    size = shape[0] * shape[1] * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
