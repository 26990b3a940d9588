"""The design matrix: all that the solvers and samplers may ask of X."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import numpy as np
from jax import Array

from radojax._backend import Node, dot, ops, replace, xp
from radojax._utils import checks

# Multiples of the golden ratio, modulo 1, spread evenly however few of them are taken.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


RowMap = Callable[[Array, Array], Array]


def scattered_order(count: int) -> np.ndarray:
    """An order of blocks in which any first few lie all over X, in case its rows are sorted."""
    return np.argsort(np.arange(count) * _GOLDEN_RATIO % 1)


class Design(Node, abc.ABC):
    """An (m, d) matrix X, with an optional factor for each column that is applied on the fly.

    Products take a vector, or a matrix with one vector in each column.
    """

    factors: Array | None = dataclasses.field(default=None, kw_only=True)

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype: ...

    def scaled(self, factors: Array) -> Self:
        """X·diag(factors), with no copy."""
        return replace(self, factors=self._factored(factors))

    def times(self, v: Array) -> Array:
        """X·v."""
        return self._times(self._factored(v))

    def transpose_times(self, u: Array) -> Array:
        """Xᵀ·u."""
        return self._factored(self._transpose_times(u))

    def term_sizes(self, v: Array) -> Array:
        """|X|·|v|, which bounds the rounding error of X·v when multiplied by eps."""
        return self._magnitudes_times(xp.abs(self._factored(v)))

    def sizes(self) -> Array:
        """(d,): the largest magnitude in each column."""
        return self._factored(self._sizes())

    def grouped_sums(self, weights: Array, groups: Array, num_groups: int) -> Array:
        """(num_groups, d): Σ weights_i·x_i over the rows i of each group. For the samplers."""
        return self._factored(self._grouped_sums(weights, groups, num_groups).T).T

    def run_sums(self, weights: Array, run: int, num_groups: int, first: Array | int) -> Array:
        """(num_groups, k, d): `grouped_sums` for each column of the (m, k) weights.

        Runs of `run` rows go to the groups in turn, with the rows here numbered from `first`.
        """
        groups = (first + xp.arange(len(weights), dtype=xp.int32)) // run % num_groups
        sums = ops.map(lambda column: self.grouped_sums(column, groups, num_groups), weights.T)
        return sums.swapaxes(0, 1)

    def quadratic_forms(self, root: Array) -> Array:
        """(m,): ‖x_i·root‖² for a (d, k) matrix, from a few of its columns at a time."""
        parts = (self.times(root[:, k : k + 32]) for k in range(0, root.shape[1], 32))
        return functools.reduce(xp.add, (xp.einsum("ij,ij->i", part, part) for part in parts))

    @abc.abstractmethod
    def take_rows(self, rows: Array) -> Array:
        """(k, d): a dense copy of a few rows."""

    def only_rows(self, rows: Array | None) -> "Design":
        """X with the rows of a back end's `subset` alone."""
        assert rows is None
        return self

    def dense(self) -> Array:
        """(m, d): all the rows, which may be a copy."""
        return self.take_rows(xp.arange(self.shape[0], dtype=np.int32))

    def take_column(self, column: Array) -> Array:
        """(m,): a dense copy of one column."""
        return self.times(
            (xp.arange(self.shape[1], dtype=column.dtype) == column).astype(self.dtype)
        )

    def _factored(self, v: Array) -> Array:
        if self.factors is None:
            return v
        return v * self.factors.reshape(-1, *[1] * (v.ndim - 1))

    @abc.abstractmethod
    def gram(self, weights: Array) -> Array:
        """(d, d): Xᵀ·diag(weights)·X, for weights ≥ 0."""

    def row_gram(self, weights: Array) -> Array:
        """(m, m): X·diag(weights)·Xᵀ, for weights ≥ 0. It may make a dense copy of X."""
        checks.require_room("A dense copy of X", self.shape, self.dtype, "Use fewer columns.")
        rows = self.scaled(xp.sqrt(weights)).dense()
        return dot(rows, rows.T)

    def sampled_gram(self, weights: Array, share: Array | None) -> tuple[Array, Array]:
        """An estimate of `gram` from at least this share of the rows.

        Also returns the factor by which the rows that were used were weighted up.
        """
        return self.gram(weights), xp.ones((), self.dtype)

    @abc.abstractmethod
    def squares(self, weights: Array) -> Array:
        """(d,): the diagonal of `gram`; (d, k) for (m, k) weights."""

    @abc.abstractmethod
    def keep_rows(self, kept: Array) -> "Design":
        """X with the other rows set to zero, whatever they held. It may copy."""

    @abc.abstractmethod
    def sample(self) -> Array | None:
        """A few rows from all over X, without the factors; None if X must not be centred."""

    @abc.abstractmethod
    def _times(self, v: Array) -> Array: ...

    @abc.abstractmethod
    def _transpose_times(self, u: Array) -> Array: ...

    @abc.abstractmethod
    def _magnitudes_times(self, v: Array) -> Array: ...

    @abc.abstractmethod
    def _sizes(self) -> Array: ...

    def _grouped_sums(self, weights: Array, groups: Array, num_groups: int) -> Array:
        raise NotImplementedError("The samplers run on JAX.")


class DenseDesign(Design):
    """X as an array. No method makes another array of its size, unless it says that it copies."""

    rows: Array

    @property
    def shape(self) -> tuple[int, int]:
        m, d = self.rows.shape
        return m, d

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    def columns(self, indices: Array) -> "DenseDesign":
        """A copy of some columns."""
        taken = xp.take(self.rows, indices, axis=1, mode="clip")
        return type(self)(taken, factors=None if self.factors is None else self.factors[indices])

    def take_rows(self, rows: Array) -> Array:
        return self._factored(xp.asarray(self.rows)[rows].T).T

    def take_column(self, column: Array) -> Array:
        values = xp.asarray(self.rows)[:, column]
        return values if self.factors is None else values * self.factors[column]

    def dense(self) -> Array:
        return self.rows if self.factors is None else self.rows * self.factors[None]

    def less_multiples(self, column: Array, multiples: Array) -> "DenseDesign":
        """Subtracts `multiples[k]` times one column from each column k. It may copy."""
        rows = self.rows - self.rows[:, column][:, None] * multiples[None]
        return type(self)(rows, factors=self.factors)

    def with_rows_mapped(self, function: RowMap, per_row: Array) -> "DenseDesign":
        """The rows `function(rows, per_row)`, which treats each row alone. It may copy."""
        return type(self)(function(self.rows, per_row), factors=self.factors)

    def sample(self) -> Array:
        return self.rows[:: -(-len(self.rows) // 256)]
