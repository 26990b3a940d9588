"""Design matrices on the host, whose products are BLAS's and SciPy's."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Self, TypeVar, cast

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import (
    AnyArray,
    Index,
    Shaped,
    SparseMatrix,
    allowed_threads,
    host_array,
    in_threads,
    ops,
)
from radojax._data._design import DenseDesign, Design, scattered_order
from radojax._data._sparse import canonical

T = TypeVar("T")

_MOST_THREADS = 4  # These passes are bound by memory.

_BLOCK = 2**16  # The numbers in a block of rows that stays in the cache.
_NARROW = 32  # With fewer columns, NumPy's loop along a row is mostly overhead.

# Under this many rows, a block's product with itself spends its time writing the d×d result.
_LEAST_GRAM_ROWS = 1024

# With factors within this of 1, the unscaled squares can neither overflow nor underflow.
_MODERATE = 2.0**20

# A sparse Gram product costs this many times a dense one, for each multiplication.
_SPARSE_COST = 100


def row_blocks(X: Shaped, least: int = 64) -> list[slice]:
    """Slices that cut the rows of X into blocks for the cache."""
    m, d = X.shape
    size = max(_BLOCK // d, least)
    return [slice(start, min(start + size, m)) for start in range(0, m, size)]


def over_blocks(function: Callable[[slice], T], X: Shaped) -> list[T]:
    """Maps a function over blocks of rows on a few threads, since NumPy's own loops use one."""
    blocks = row_blocks(X)
    shares = len(blocks) // 8  # So many blocks repay starting a thread.
    cores = min(shares, _MOST_THREADS, allowed_threads()) if shares > 1 else 1
    size = -(-len(blocks) // cores)
    runs = [blocks[start : start + size] for start in range(0, len(blocks), size)]
    parts = in_threads(lambda run: list(map(function, run)), runs, cores)
    return [result for part in parts for result in part.result()]


def _late(factors: Array | None) -> Array | None:
    """The column factors, if they are moderate enough to apply after summing; else None.

    Applying them to the sums saves a pass over the rows.
    """
    if factors is not None and factors.min() > 1 / _MODERATE and factors.max() < _MODERATE:
        return factors
    return None


_Change = Callable[[np.ndarray, Index], np.ndarray]
"""Maps some rows, and the index that picked them, to their new values."""


class _ChangedRows:
    """An array whose rows are changed as they are read."""

    def __init__(self, rows: Array, change: _Change) -> None:
        self.base, self.change, self.shape, self.dtype = rows, change, rows.shape, rows.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Index) -> np.ndarray:
        return self.change(np.asarray(self.base[index]), index)


def _is_on_disk(rows: object) -> bool:
    base = getattr(rows, "base", None)
    return isinstance(rows, np.memmap) or (base is not None and _is_on_disk(base))


class HostDense(DenseDesign):
    """A NumPy array. Its products cast to its dtype, since NumPy would widen a copy of X."""

    def keep_rows(self, kept: Array) -> DenseDesign:
        return self._changed(lambda rows, index: np.where(kept[index][:, None], rows, 0))

    def only_rows(self, rows: Array | None) -> Design:
        return (
            self
            if rows is None
            else HostDense(ops.take_rows(self.rows, rows), factors=self.factors)
        )

    def less_multiples(self, column: Array, multiples: Array) -> DenseDesign:
        return self._changed(lambda rows, _: rows - rows[:, column][:, None] * multiples[None])

    def _changed(self, change: _Change) -> "HostDense":
        """A copy with its rows changed; or a view, if they are mapped from a file."""
        view = HostView(cast(Array, _ChangedRows(self.rows, change)), factors=self.factors)
        return view if _is_on_disk(self.rows) else view._copied()

    def gram(self, weights: Array) -> Array:
        return self.sampled_gram(weights, 1)[0]

    def sampled_gram(self, weights: Array, share: Array | float | None) -> tuple[Array, Array]:
        blocks = row_blocks(self.rows, _LEAST_GRAM_ROWS)
        count = math.ceil(share * len(blocks)) if share is not None and share < 1 else len(blocks)
        boost = self.dtype.type(1)
        if count < len(blocks):
            blocks = [blocks[index] for index in scattered_order(len(blocks))[:count]]
            used = sum(weights[block].sum() for block in blocks)
            boost = weights.sum() / used if used > 0 else boost
        total = np.zeros((self.shape[1],) * 2, self.dtype)
        for rows in self._weighted(blocks, weights):
            total += rows.T @ rows  # NumPy sees the symmetry, and does half the work.
        if (late := _late(self.factors)) is not None:
            total *= np.outer(late, late)
        return boost * total, boost

    def squares(self, weights: Array) -> Array:
        late, total = _late(self.factors), host_array(0, self.dtype)
        for block in row_blocks(self.rows, 4):
            rows = self.rows[block]
            rows = rows if self.factors is None or late is not None else rows * self.factors
            total = total + weights[block].T @ (rows * rows)
        return (total if late is None else total * late * late).T

    def quadratic_forms(self, root: Array) -> Array:
        root = self._factored(root).astype(self.dtype)
        parts = (self.rows[block] @ root for block in row_blocks(self.rows, _LEAST_GRAM_ROWS))
        return host_array(np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts]))

    def _weighted(self, blocks: list[slice], weights: Array) -> Iterator[np.ndarray]:
        """Each block's rows times the roots of their weights, in one reused buffer.

        Where most of the weights are 0, those rows are left out.
        """
        early = self.factors if _late(self.factors) is None else None
        buffer = np.empty_like(self.rows[: max(block.stop - block.start for block in blocks)])
        for block in blocks:
            source, own = self.rows[block], weights[block]
            if 2 * np.count_nonzero(own) < len(own):
                kept = host_array(np.flatnonzero(own))
                source, own = ops.take_rows(source, kept), own[kept]
            rows = np.multiply(source, np.sqrt(own)[:, None], out=buffer[: len(own)])
            yield rows if early is None else np.multiply(rows, early, out=rows)

    def _times(self, v: Array) -> Array:
        # This leaves each column of the result contiguous, for sums across a row to vectorise.
        return (v.T.astype(self.dtype, copy=False) @ self.rows.T).T

    def _transpose_times(self, u: Array) -> Array:
        return (u.T.astype(self.dtype, copy=False) @ self.rows).T

    def _magnitudes_times(self, v: Array) -> Array:
        return host_array(
            np.concatenate([np.abs(self.rows[block]) @ v for block in row_blocks(self.rows)])
        )

    @functools.cached_property
    def _largest(self) -> np.ndarray:
        # Elementwise maxima of whole blocks vectorise, where a maximum down narrow columns crawls.
        first, *others = row_blocks(self.rows, 4)
        largest, scratch = np.abs(self.rows[first]), np.empty_like(self.rows[first])
        for block in others:
            part = np.s_[: block.stop - block.start]
            np.maximum(
                largest[part], np.abs(self.rows[block], out=scratch[part]), out=largest[part]
            )
        return (np.asfortranarray(largest) if self.shape[1] < _NARROW else largest).max(0)

    def _sizes(self) -> Array:
        return host_array(self._largest)


class HostView(HostDense):
    """A masked or centred X that may be too large for memory, so is only read in blocks."""

    def _stacked(self, function: Callable[[Array], AnyArray]) -> Array:
        return host_array(
            np.concatenate([function(self.rows[own]) for own in row_blocks(self.rows)])
        )

    def only_rows(self, rows: Array | None) -> Design:
        return self if rows is None else HostDense(self.rows[rows], factors=self.factors)

    def _copied(self) -> HostDense:
        rows = np.empty(self.shape, self.dtype)
        over_blocks(lambda block: np.copyto(rows[block], self.rows[block]), rows)
        return HostDense(host_array(rows), factors=self.factors)

    def dense(self) -> Array:
        return self._copied().dense()

    def columns(self, indices: Array) -> DenseDesign:
        factors = None if self.factors is None else self.factors[indices]
        return HostDense(self._stacked(lambda rows: rows[:, indices]), factors=factors)

    def take_rows(self, rows: Array) -> Array:
        return self._factored(self.rows[rows].T).T

    def take_column(self, column: Array) -> Array:
        return Design.take_column(self, column)

    def _times(self, v: Array) -> Array:
        return self._stacked(lambda rows: HostDense(rows)._times(v))

    def _transpose_times(self, u: Array) -> Array:
        parts = (
            HostDense(self.rows[own])._transpose_times(u[own]) for own in row_blocks(self.rows)
        )
        return functools.reduce(operator.add, parts)


def _with_entries(matrix: SparseMatrix, entries: np.ndarray) -> SparseMatrix:
    """Other values in the same places. SciPy's constructor would check those places again."""
    other = copy.copy(matrix)
    other.data = entries
    return other


class HostSparse(Design):
    """A SciPy matrix by rows."""

    matrix: SparseMatrix

    @classmethod
    def of(cls, matrix: SparseMatrix, dtype: DTypeLike) -> Self:
        """From any SciPy format. The matrix is left as it is."""
        import scipy.sparse

        return cls(scipy.sparse.csr_array(canonical(matrix).astype(dtype, copy=False)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    def gram(self, weights: Array) -> Array:
        m, d = self.shape
        rows = self._with(self._scaled_entries() * self._by_entry(np.sqrt(weights)))
        if _SPARSE_COST * np.square(np.diff(rows.indptr), dtype=float).sum() < m * d * d:
            return (rows.T @ rows).toarray()
        dense = (rows[block] @ np.eye(d, dtype=self.dtype) for block in row_blocks(rows, 4096))
        return host_array(sum(block.T @ block for block in dense))

    def row_gram(self, weights: Array) -> Array:
        return type(self)(self._with(self._scaled_entries()).T.tocsr()).gram(weights)

    def squares(self, weights: Array) -> Array:
        if (late := _late(self.factors)) is None:
            return self._with(np.square(self._scaled_entries())).T @ weights
        return ((self._squared_transposed @ weights).T * late * late).T

    @functools.cached_property
    def _squared_transposed(self) -> SparseMatrix:
        return _with_entries(self._transposed, np.square(self.matrix.data))

    @functools.cached_property
    def _transposed(self) -> SparseMatrix:
        return self.matrix.T  # SciPy takes longer to transpose a small matrix than to multiply.

    def keep_rows(self, kept: Array) -> Self:
        entries = np.where(self._by_entry(kept), self.matrix.data, 0)
        return type(self)(self._with(entries), factors=self.factors)

    def take_rows(self, rows: Array) -> Array:
        return self._factored(self.matrix[rows].toarray().T).T

    def only_rows(self, rows: Array | None) -> Design:
        return self if rows is None else type(self)(self.matrix[rows], factors=self.factors)

    def sample(self) -> None:
        return None

    def _with(self, entries: np.ndarray) -> SparseMatrix:
        return _with_entries(self.matrix, entries)

    def _by_entry(self, per_row: AnyArray) -> np.ndarray:
        return np.repeat(per_row, np.diff(self.matrix.indptr))

    def _scaled_entries(self) -> np.ndarray:
        entries = self.matrix.data
        return entries if self.factors is None else entries * self.factors[self.matrix.indices]

    def _times(self, v: Array) -> Array:
        return self.matrix @ v.astype(self.dtype, copy=False)

    def _transpose_times(self, u: Array) -> Array:
        return self._transposed @ u.astype(self.dtype, copy=False)

    def _magnitudes_times(self, v: Array) -> Array:
        return self._with(np.abs(self.matrix.data)) @ v

    def _sizes(self) -> Array:
        largest = np.zeros(self.shape[1], self.dtype)
        np.maximum.at(largest, self.matrix.indices, np.abs(self.matrix.data))
        return host_array(largest)
