"""A SciPy sparse matrix as a design matrix, in plain JAX arrays."""

import dataclasses
import functools
import sys
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import (
    STATIC,
    HostMatrix,
    SparseMatrix,
    aligned_empty,
    host_array,
    ops,
    replace,
)
from radojax._data._design import Design

# Summing entries in runs of this many leaves an eighth of the additions to a scatter, which is
# several times slower than a gather.
_RUN = 8

# Columns of a Gram matrix that are computed together: enough to fill the vector registers.
_GRAM_COLUMNS = 16


def is_sparse(value: object) -> bool:
    """Whether `value` is a SciPy sparse matrix or array. If it is, SciPy is already loaded."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def canonical(matrix: SparseMatrix) -> SparseMatrix:
    """A sparse matrix by rows, with one entry for each place. The original is left as it is."""
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def as_dense(matrix: HostMatrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def dense_column(matrix: HostMatrix, index: int) -> np.ndarray:
    return (
        matrix[:, index] if isinstance(matrix, np.ndarray) else as_dense(matrix[:, [index]])[:, 0]
    )


class _Runs(NamedTuple):
    """Each line's entries, cut into runs and padded with zeros. A line is a row, or a column."""

    values: Array  # (_RUN, runs)
    positions: Array  # (_RUN, runs), within the line.
    lines: Array  # (runs,), increasing.

    @classmethod
    def of(cls, matrix: SparseMatrix) -> "_Runs":
        """From a matrix that is compressed by these lines."""
        lengths = np.diff(matrix.indptr)
        counts = -(-lengths // _RUN)
        lines = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        firsts = np.cumsum(counts) - counts
        size = ops.padded_size(max(len(lines), 1), unit=256, steps=8)
        slots = np.repeat(_RUN * firsts - matrix.indptr[:-1], lengths)
        slots += np.arange(len(slots))

        def spread(entries: np.ndarray, dtype: DTypeLike) -> Array:
            padded, result = np.zeros(size * _RUN, dtype), aligned_empty((_RUN, size), dtype)
            padded[slots] = entries
            result[...] = padded.reshape(size, _RUN).T
            return host_array(result)

        lines = np.pad(lines, (0, size - len(lines)), constant_values=len(counts) - 1)
        return cls(
            spread(matrix.data, matrix.dtype), spread(matrix.indices, np.int32), host_array(lines)
        )

    def times(self, v: Array, num_lines: int) -> Array:
        terms = (
            values.reshape(-1, *[1] * (v.ndim - 1)) * _gather(v, positions)
            for values, positions in zip(self.values, self.positions, strict=True)
        )
        sums = functools.reduce(jnp.add, terms)
        return jax.ops.segment_sum(sums, self.lines, num_lines, indices_are_sorted=True)


def _gather(v: Array, indices: Array) -> Array:
    return jnp.asarray(v).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Sparse(Design):
    """X by rows and by columns, so that both of its products gather."""

    by_row: _Runs
    by_column: _Runs
    dimensions: tuple[int, int] = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, matrix: SparseMatrix, dtype: DTypeLike) -> "Sparse":
        """From any SciPy format. The matrix is left as it is."""
        with np.errstate(over="ignore"):  # What overflows is reported as infinite.
            rows = canonical(matrix).astype(dtype, copy=False)
        m, d = map(int, rows.shape)
        return cls(_Runs.of(rows), _Runs.of(rows.tocsc()), (m, d))

    @property
    def shape(self) -> tuple[int, int]:
        return self.dimensions

    @property
    def dtype(self) -> np.dtype:
        return self.by_row.values.dtype

    def gram(self, weights: Array) -> Array:
        d = self.shape[1]

        def columns(indices: Array) -> Array:
            chosen = jax.nn.one_hot(indices, d, dtype=self.dtype, axis=0)
            return self.transpose_times(weights[:, None] * self.times(chosen)).T

        indices = jnp.arange(d + -d % _GRAM_COLUMNS).reshape(-1, _GRAM_COLUMNS)
        return jax.lax.map(jax.checkpoint(columns), indices).reshape(-1, d)[:d]

    def squares(self, weights: Array) -> Array:
        values = self.by_column.values
        if self.factors is not None:
            values = values * _gather(self.factors, self.by_column.lines)[None]
        return self.by_column._replace(values=values * values).times(weights, self.shape[1])

    def deviations(self, weights: Array, origin: Array, unit: Array) -> tuple[Array, Array]:
        """(k, d) each: Σ w·(x − origin) and Σ w·((x − origin)·unit)², for (m, k) weights w."""
        values, _, columns = self.by_column

        def sums(entries: Array, weights: Array) -> Array:
            return self.by_column._replace(values=entries).times(weights, self.shape[1]).T

        is_stored = values != 0
        gaps = jnp.where(is_stored, values - _gather(origin, columns)[None], 0)
        # In a full column, the weight of the implicit zeros would be a rounding error.
        counted = (weights != 0).astype(np.int32)
        is_full = sums(is_stored.astype(np.int32), counted) == counted.sum(0, np.int32)[:, None]
        stored = sums(is_stored.astype(self.dtype), weights)
        missing = jnp.where(is_full, 0, weights.sum(0)[:, None] - stored)
        squares = sums(jnp.square(gaps * _gather(unit, columns)[None]), weights)
        return (
            sums(gaps, weights) - missing * origin[None],
            squares + missing * jnp.square(origin * unit)[None],
        )

    def keep_rows(self, kept: Array) -> Self:
        def only(runs: _Runs, rows: Array) -> _Runs:
            return runs._replace(values=jnp.where(_gather(kept, rows), runs.values, 0))

        by_row = only(self.by_row, self.by_row.lines[None])
        return replace(
            self, by_row=by_row, by_column=only(self.by_column, self.by_column.positions)
        )

    def take_rows(self, rows: Array) -> Array:
        values, columns, lines = self.by_row
        places = jnp.minimum(jnp.searchsorted(ordered := jnp.sort(rows), lines), len(rows) - 1)
        wanted = jnp.where((ordered[places] == lines)[None], values, 0)
        taken = (
            jnp.zeros((len(rows), self.shape[1]), self.dtype).at[places[None], columns].add(wanted)
        )
        return self._factored(taken[jnp.searchsorted(ordered, rows)].T).T

    def sample(self) -> None:
        return None

    def _times(self, v: Array) -> Array:
        return self.by_row.times(v, self.shape[0])

    def _transpose_times(self, u: Array) -> Array:
        return self.by_column.times(u, self.shape[1])

    def _magnitudes_times(self, v: Array) -> Array:
        return self.by_row._replace(values=jnp.abs(self.by_row.values)).times(v, self.shape[0])

    def _sizes(self) -> Array:
        largest = functools.reduce(jnp.maximum, map(jnp.abs, self.by_column.values))
        return jnp.zeros(self.shape[1], self.dtype).at[self.by_column.lines].max(largest)

    def _grouped_sums(self, weights: Array, groups: Array, num_groups: int) -> Array:
        values, columns, rows = self.by_row
        sums = jnp.zeros((num_groups, self.shape[1]), self.dtype)
        return sums.at[groups[rows][None], columns].add(values * weights[rows][None])
