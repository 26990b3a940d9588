"""The design matrix: all that the solvers and samplers may ask of X."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._ground import Node, a_few_at_a_time, by_platform, dot, ratio, replace

T = TypeVar("T")

# The numbers in a block of rows. A CPU wants them in its cache; a GPU wants few, large launches.
_CPU_BLOCK, _GPU_BLOCK = 2**17, 2**24

# Under this many rows, a block's product with itself spends its time writing the d×d result.
_LEAST_GRAM_ROWS = 1024

# Multiples of the golden ratio, modulo 1, spread evenly however few of them are taken.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Design(Node, abc.ABC):
    """An (m, d) matrix X, with an optional factor for each column that is applied on the fly.

    Products take a vector, or a matrix with one vector in each column.
    """

    factors: Any = dataclasses.field(default=None, kw_only=True)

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

    def pull(self, u: Array) -> Array:
        """Xᵀ·u."""
        return self._factored(self._pull(u))

    def term_sizes(self, v: Array) -> Array:
        """|X|·|v|: what the rounding of X·v is relative to."""
        return self._magnitudes_times(jnp.abs(self._factored(v)))

    def sizes(self) -> Array:
        """(d,): the largest magnitude in each column."""
        return self._factored(self._sizes())

    def grouped_sums(self, weights: Array, groups: Array, num_groups: int) -> Array:
        """(num_groups, d): Σ weights_i·x_i over the rows i of each group."""
        return self._factored(self._grouped_sums(weights, groups, num_groups).T).T

    def run_sums(self, weights: Array, run: int, num_groups: int, first: Array | int) -> Array:
        """(num_groups, k, d): `grouped_sums` for each column of the (m, k) weights.

        Runs of `run` rows go to the groups in turn, with the rows here numbered from `first`.
        """
        groups = (first + jnp.arange(len(weights), dtype=jnp.int32)) // run % num_groups
        sums = jax.lax.map(lambda column: self.grouped_sums(column, groups, num_groups), weights.T)
        return sums.swapaxes(0, 1)

    def _factored(self, v: Array) -> Array:
        if self.factors is None:
            return v
        return v * self.factors.reshape(-1, *[1] * (v.ndim - 1))

    @abc.abstractmethod
    def gram(self, weights: Array) -> Array:
        """(d, d): Xᵀ·diag(weights)·X."""

    def sampled_gram(self, weights: Array, share: Array) -> tuple[Array, Array]:
        """An estimate of `gram` from at least this share of the rows, for weights ≥ 0.

        Also returns the factor by which the rows that were used were weighted up.
        """
        return self.gram(weights), jnp.ones((), self.dtype)

    @abc.abstractmethod
    def squares(self, weights: Array) -> Array:
        """(d,): the diagonal of `gram`."""

    @abc.abstractmethod
    def keep_rows(self, kept: Array) -> Self:
        """X with the other rows set to zero, whatever they held."""

    @abc.abstractmethod
    def sample(self) -> Array | None:
        """A few rows from all over X, without the factors; None if X must not be centred."""

    @abc.abstractmethod
    def _times(self, v: Array) -> Array: ...

    @abc.abstractmethod
    def _pull(self, u: Array) -> Array: ...

    @abc.abstractmethod
    def _magnitudes_times(self, v: Array) -> Array: ...

    @abc.abstractmethod
    def _sizes(self) -> Array: ...

    @abc.abstractmethod
    def _grouped_sums(self, weights: Array, groups: Array, num_groups: int) -> Array: ...


class Dense(Design):
    """X as an array. No method makes another array of its size, unless it says that it copies."""

    rows: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    def columns(self, indices: Array) -> "Dense":
        """A copy of some columns."""
        taken = jnp.take(self.rows, indices, axis=1, mode="clip")
        return Dense(taken, factors=None if self.factors is None else self.factors[indices])

    def less_multiples(self, column: Array, multiples: Array) -> "Dense":
        """A copy in which column k has lost `multiples[k]` times the column at one index."""
        return replace(self, rows=self.rows - self.rows[:, column][:, None] * multiples[None])

    def keep_rows(self, kept: Array) -> Self:
        return replace(self, rows=jnp.where(kept[:, None], self.rows, 0))

    def sample(self) -> Array:
        return self.rows[:: -(-len(self.rows) // 256)]

    def gram(self, weights: Array) -> Array:
        return _gram(self, weights)

    def sampled_gram(self, weights: Array, share: Array | None) -> tuple[Array, Array]:
        def compute(on_cpu: bool) -> tuple[Array, Array]:
            size = self._block_rows(on_cpu, _LEAST_GRAM_ROWS)
            in_blocks = functools.partial(_gram_in_blocks, size)
            if on_cpu:
                return in_blocks(self, weights, share)
            # Each run of a batch weighs its own copy of a block.
            most = _GPU_BLOCK // (size * self.shape[1])
            return a_few_at_a_time(in_blocks, most, self, weights, share)

        return self._by_platform(compute)

    def squares(self, weights: Array) -> Array:
        def add(total: Array, rows: Array, weights: Array, _: Array) -> Array:
            scaled = rows if self.factors is None else rows * self.factors[None]
            return total + dot(weights, scaled * scaled)

        zeros = jnp.zeros(self.shape[1], self.dtype)
        return self._by_platform(lambda cpu: self._fold(add, zeros, weights, self._block_rows(cpu)))

    def run_sums(self, weights: Array, run: int, num_groups: int, first: Array | int) -> Array:
        if not isinstance(first, int) or first:
            return super().run_sums(weights, run, num_groups, first)
        (m, d), period = self.shape, run * num_groups

        def sums(rows: Array, weights: Array) -> Array:
            rows, weights = (
                v.reshape(len(v) // period, num_groups, run, v.shape[1]) for v in (rows, weights)
            )
            return dot(weights.swapaxes(2, 3), rows).sum(0)

        def with_blocks(on_cpu: bool) -> Array:
            size = period * max((_CPU_BLOCK if on_cpu else _GPU_BLOCK) // (period * d), 1)

            def add(index: Array, total: Array) -> Array:
                take = functools.partial(jax.lax.dynamic_slice_in_dim, slice_size=size)
                return total + sums(take(self.rows, index * size), take(weights, index * size))

            ends = (
                jnp.pad(v[m - m % size :], ((0, -m % period), (0, 0))) for v in (self.rows, weights)
            )
            return jax.lax.fori_loop(0, m // size, add, sums(*ends)) if m >= size else sums(*ends)

        total = by_platform(with_blocks)
        return total if self.factors is None else total * self.factors[None, None]

    def _times(self, v: Array) -> Array:
        return dot(self.rows, v)

    def _pull(self, u: Array) -> Array:
        def compute(on_cpu: bool) -> Array:
            return (self.rows * u[:, None]).sum(0) if on_cpu else dot(u, self.rows)

        # On many narrow rows, XLA's CPU reduction is faster than its vector-matrix product.
        if u.ndim == 1 and self.shape[1] <= 512 and self.rows.size > _CPU_BLOCK:
            return by_platform(compute)
        return dot(u.T, self.rows).T

    def _magnitudes_times(self, v: Array) -> Array:
        def fill(result: Array, rows: Array, _: Array, start: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(result, dot(jnp.abs(rows), v), start, 0)

        start, ones = jnp.zeros_like(self._times(v)), jnp.ones(len(self.rows), v.dtype)
        return self._by_platform(lambda cpu: self._fold(fill, start, ones, self._block_rows(cpu)))

    def _sizes(self) -> Array:
        return jnp.abs(self.rows).max(0)

    def _grouped_sums(self, weights: Array, groups: Array, num_groups: int) -> Array:
        return jax.ops.segment_sum(self.rows * weights[:, None], groups, num_groups)

    def _by_platform(self, compute: Callable[[bool], T]) -> T:
        """A matrix that is one block on any platform is traced once."""
        return compute(True) if self.rows.size <= _CPU_BLOCK else by_platform(compute)

    def _block_rows(self, on_cpu: bool, least: int = 16) -> int:
        m, d = self.shape
        return min(max((_CPU_BLOCK if on_cpu else _GPU_BLOCK) // d, least), m)

    def _fold(
        self,
        update: Callable[[T, Array, Array, Array], T],
        total: T,
        weights: Array,
        size: int,
        share: Array | None = None,
    ) -> T:
        """Folds `update(total, rows, their weights, first row)` over a share of the row blocks."""
        m = len(self.rows)
        if size == m:
            return update(total, self.rows, weights, jnp.int32(0))
        count = -(-m // size)
        # Any first few blocks in this order lie all over X, in case its rows are sorted.
        firsts = jnp.asarray(size * np.argsort(np.arange(count) * _GOLDEN_RATIO % 1), jnp.int32)

        def visit(index: Array, total: T) -> T:
            # The last block overlaps the one before; the rows that they share get no weight.
            start = jnp.minimum(firsts[index], m - size)
            new = start + jnp.arange(size, dtype=jnp.int32) >= firsts[index]
            take = functools.partial(
                jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=size
            )
            return update(total, take(self.rows), jnp.where(new, take(weights), 0), start)

        used = count if share is None else jnp.ceil(share * count).astype(jnp.int32)
        return jax.lax.fori_loop(0, used, visit, total)


def _gram_in_blocks(
    size: int, design: Dense, weights: Array, share: Array | None
) -> tuple[Array, Array]:
    def add(totals: tuple[Array, Array], rows: Array, weights: Array, _: Array) -> Any:
        rows = design._factored(rows.T)
        return totals[0] + dot(rows * weights[None], rows.T), totals[1] + weights.sum()

    (m, d), dtype = design.shape, design.dtype
    zeros = (jnp.zeros((d, d), dtype), jnp.zeros((), dtype))
    total, used = design._fold(add, zeros, weights, size, share)
    if share is None or size == m:
        return total, jnp.ones((), dtype)
    boost = jnp.where((share < 1) & (used > 0), ratio(weights.sum(), used), 1)
    return boost * total, boost


@jax.custom_jvp
def _gram(design: Dense, weights: Array) -> Array:
    return design.sampled_gram(weights, None)[0]


@_gram.defjvp
def _gram_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The transpose of the loop over blocks would build an m×d array in every turn.
    def at_once(design: Dense, weights: Array) -> Array:
        rows = design._factored(design.rows.T)
        return dot(rows * weights[None], rows.T)

    return _gram(*primals), jax.jvp(at_once, primals, tangents)[1]
