"""A dense design matrix on JAX."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from radojax._backend import STATIC, a_few_at_a_time, by_platform, dot, fori_loop, ratio, replace
from radojax._data._design import DenseDesign, RowMap, scattered_order

T = TypeVar("T")

# The numbers in a block of rows. A CPU wants them in its cache; a GPU wants few, large launches.
_CPU_BLOCK, _GPU_BLOCK = 2**17, 2**24

# Under this many rows, a block's product with itself spends its time writing the d×d result.
_LEAST_GRAM_ROWS = 1024

_LARGEST_COPY = 2**23  # Up to this many entries, a masked or centred X is simply copied.

# XLA's CPU product with a few columns is up to twice as fast if they fill its vector registers.
_LANES, _FEW_COLUMNS = 8, range(9, 32)


class Dense(DenseDesign):
    """A dense X, read in blocks of rows whose size suits the platform that it is compiled for."""

    def keep_rows(self, kept: Array) -> DenseDesign:
        return self.with_rows_mapped(_kept, kept)

    def less_multiples(self, column: Array, multiples: Array) -> DenseDesign:
        if self.rows.size <= _LARGEST_COPY:
            return super().less_multiples(column, multiples)
        return replace(self._view(), centring=(column, multiples))

    def with_rows_mapped(self, function: RowMap, per_row: Array) -> DenseDesign:
        if self.rows.size <= _LARGEST_COPY:
            return super().with_rows_mapped(function, per_row)
        return replace(self._view(), function=function, per_row=per_row)

    def _view(self) -> "DenseView":
        return DenseView(self.rows, factors=self.factors)

    def block(self, take: Callable[[Array], Array]) -> Array:
        """The rows that `take` picks along an array's first axis, without the factors."""
        return take(self.rows)

    def gram(self, weights: Array) -> Array:
        return _gram(self, weights)

    def sampled_gram(self, weights: Array, share: Array | None) -> tuple[Array, Array]:
        def compute(on_cpu: bool) -> tuple[Array, Array]:
            size = self._block_rows(on_cpu, _LEAST_GRAM_ROWS)
            in_blocks = functools.partial(_gram_in_blocks, size)
            if on_cpu:
                return in_blocks(self, weights, share)
            # Under `vmap` each run makes its own weighted copy of a block, so only a few run at
            # once.
            most = _GPU_BLOCK // (size * self.shape[1])
            return a_few_at_a_time(in_blocks, most, self, weights, share)

        return self._by_platform(compute)

    def squares(self, weights: Array) -> Array:
        def add(total: Array, rows: Array, weights: Array, _: Array) -> Array:
            scaled = rows if self.factors is None else rows * self.factors[None]
            return total + dot(weights.T, scaled * scaled).T

        zeros = jnp.zeros((self.shape[1], *weights.shape[1:]), self.dtype)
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
                take = functools.partial(
                    jax.lax.dynamic_slice_in_dim, start_index=index * size, slice_size=size
                )
                return total + sums(self.block(take), take(weights))

            def rest(whole: Array) -> Array:
                return whole[m - m % size :]

            ends = (
                jnp.pad(v, ((0, -m % period), (0, 0))) for v in (self.block(rest), rest(weights))
            )
            return fori_loop(0, m // size, add, sums(*ends)) if m >= size else sums(*ends)

        total = by_platform(with_blocks)
        return total if self.factors is None else total * self.factors[None, None]

    def _times(self, v: Array) -> Array:
        if v.ndim == 1 or v.shape[1] not in _FEW_COLUMNS:
            return dot(self.rows, v)
        padded = jnp.pad(v, ((0, 0), (0, -v.shape[1] % _LANES)))
        return dot(self.rows, padded)[:, : v.shape[1]]

    def _transpose_times(self, u: Array) -> Array:
        def compute(on_cpu: bool) -> Array:
            return (self.rows * u[:, None]).sum(0) if on_cpu else dot(u, self.rows)

        # On many narrow rows, XLA's CPU reduction is faster than its vector-matrix product. It uses
        # threads, which a few blocks do not repay.
        if u.ndim == 1 and self.shape[1] <= 512 and self.rows.size > 8 * _CPU_BLOCK:
            return by_platform(compute)
        return dot(u.T, self.rows).T

    def _magnitudes_times(self, v: Array) -> Array:
        return self._by_rows(lambda rows: dot(jnp.abs(rows), v), v.shape[1:])

    def _by_rows(self, function: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
        """`function(rows)` a block at a time, where each row gives a result of this shape."""

        def fill(result: Array, rows: Array, _: Array, start: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(result, function(rows), start, 0)

        start = jnp.zeros((len(self.rows), *shape), self.dtype)
        ones = jnp.ones(len(self.rows), self.dtype)
        return self._by_platform(lambda cpu: self._fold(fill, start, ones, self._block_rows(cpu)))

    def _sizes(self) -> Array:
        if self.rows.size <= _LARGEST_COPY:
            return jnp.abs(self.rows).max(0)

        def raise_to(largest: Array, rows: Array, *_: Array) -> Array:
            return jnp.maximum(largest, jnp.abs(rows).max(0))

        zeros, ones = jnp.zeros(self.shape[1], self.dtype), jnp.ones(len(self.rows), self.dtype)
        return by_platform(lambda cpu: self._fold(raise_to, zeros, ones, self._block_rows(cpu)))

    def _grouped_sums(self, weights: Array, groups: Array, num_groups: int) -> Array:
        return jax.ops.segment_sum(self.rows * weights[:, None], groups, num_groups)

    def _by_platform(self, compute: Callable[[bool], T]) -> T:
        """`by_platform`, except that a matrix small enough to be one block is traced only once."""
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
            return update(total, self.block(lambda whole: whole), weights, jnp.int32(0))
        count = -(-m // size)
        firsts = jnp.asarray(size * scattered_order(count), jnp.int32)

        def visit(index: Array, total: T) -> T:
            # The last block overlaps the one before; the rows that they share get no weight.
            start = jnp.minimum(firsts[index], m - size)
            new = start + jnp.arange(size, dtype=jnp.int32) >= firsts[index]
            new = new.reshape(-1, *[1] * (weights.ndim - 1))
            take = functools.partial(
                jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=size
            )
            return update(total, self.block(take), jnp.where(new, take(weights), 0), start)

        used = count if share is None else jnp.ceil(share * count).astype(jnp.int32)
        return fori_loop(0, used, visit, total)


def _kept(rows: Array, kept: Array) -> Array:
    return jnp.where(kept[:, None], rows, 0)


class DenseView(Dense):
    """A large X whose rows are masked, scaled or centred as each block is read, so never copied.

    Attributes:
        function: with `per_row`, as in `with_rows_mapped`.
        centring: the arguments of `less_multiples`, which comes second.
    """

    function: RowMap | None = dataclasses.field(default=None, metadata=STATIC)
    per_row: Array | None = None
    centring: tuple[Array, Array] | None = None

    def _view(self) -> "DenseView":
        assert self.centring is None
        return self

    def block(self, take: Callable[[Array], Array]) -> Array:
        rows = take(self.rows)
        if self.function is not None and self.per_row is not None:
            rows = self.function(rows, take(self.per_row))
        if self.centring is not None:
            rows = rows - rows[:, self.centring[0]][:, None] * self.centring[1][None]
        return rows

    def _copy(self, take: Callable[[Array], Array] = lambda whole: whole) -> Dense:
        return Dense(self.block(take), factors=self.factors)

    def dense(self) -> Array:
        return self._copy().dense()

    def take_rows(self, rows: Array) -> Array:
        return self._copy(lambda whole: jnp.asarray(whole)[rows]).dense()

    def sample(self) -> Array:
        return self.block(lambda whole: whole[:: -(-len(whole) // 256)])

    def take_column(self, column: Array) -> Array:
        return self._by_rows(lambda rows: Dense(rows, factors=self.factors).take_column(column), ())

    def columns(self, indices: Array) -> DenseDesign:
        taken = self._by_rows(lambda rows: Dense(rows).columns(indices).rows, indices.shape)
        return Dense(taken, factors=None if self.factors is None else self.factors[indices])

    def _times(self, v: Array) -> Array:
        return _view_product(False, self, v)

    def _transpose_times(self, u: Array) -> Array:
        return _view_product(True, self, u)

    def _grouped_sums(self, weights: Array, groups: Array, num_groups: int) -> Array:
        return self._copy()._grouped_sums(weights, groups, num_groups)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _view_product(transposes: bool, view: DenseView, v: Array) -> Array:
    if not transposes:
        return view._by_rows(lambda rows: Dense(rows)._times(v), v.shape[1:])

    def add(total: Array, rows: Array, weights: Array, _: Array) -> Array:
        return total + dot(weights.T, rows).T

    zeros = jnp.zeros((view.shape[1], *v.shape[1:]), view.dtype)
    return by_platform(lambda cpu: view._fold(add, zeros, v, view._block_rows(cpu)))


@_view_product.defjvp
def _view_product_jvp(transposes: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # As for `_gram`, the loop over blocks has no cheap transpose.
    def at_once(view: DenseView, v: Array) -> Array:
        return view._copy()._transpose_times(v) if transposes else view._copy()._times(v)

    return _view_product(transposes, *primals), jax.jvp(at_once, primals, tangents)[1]


def _gram_in_blocks(
    size: int, design: Dense, weights: Array, share: Array | None
) -> tuple[Array, Array]:
    def add(
        totals: tuple[Array, Array], rows: Array, weights: Array, _: Array
    ) -> tuple[Array, Array]:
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
        rows = design.dense().T
        return dot(rows * weights[None], rows.T)

    return _gram(*primals), jax.jvp(at_once, primals, tangents)[1]
