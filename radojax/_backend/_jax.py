"""JAX as a back end: it differentiates, batches, and runs on accelerators."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from radojax._backend._isotonic import decreasing_fit
from radojax._backend._meshes import fori_loop, scan, varying, while_loop
from radojax._backend._operations import Backend, T, set_default
from radojax._backend._tracing import is_tracing
from radojax._backend._types import Flag, Index, Tree

U = TypeVar("U")
V = TypeVar("V")


class Jax(Backend[Array]):
    name = "jax"
    xp: ClassVar[ModuleType] = jnp
    compiles = True

    def while_loop(self, condition: Callable[[T], Flag], body: Callable[[T], T], state: T) -> T:
        if not is_tracing():
            return super().while_loop(condition, body, state)
        return while_loop(condition, body, state)

    def only_if(self, condition: Flag, compute: Callable[[U], T], operand: U, otherwise: T) -> T:
        if not is_tracing():
            return super().only_if(condition, compute, operand, otherwise)

        # Under `vmap`, a `cond` on each run's own condition would always compute, and on a copy of
        # the data for every run.
        def computed() -> T:
            return varying(self.in_own_run(condition, compute(operand), otherwise))

        return jax.lax.cond(self.in_any_run(condition), computed, lambda: varying(otherwise))

    def in_any_run(self, flag: Flag) -> Flag:
        return _in_any_run(flag) if is_tracing() else flag

    def in_own_run(self, flag: Flag, new: T, old: T) -> T:
        if not is_tracing():
            return new
        # In a `shard_map`, both rules must give a result that varies along the same axes.
        return self.unless_batched(lambda _, new, old: new, self.select, *varying((flag, new, old)))

    def fori_loop(self, start: int, stop: int, body: Callable[[Array, T], T], state: T) -> T:
        return fori_loop(start, stop, body, state)

    def scan(self, body: Callable[[T, U], tuple[T, V]], state: T, items: U) -> tuple[T, V]:
        return scan(body, state, items)

    def vectorized_map(self, function: Callable[[U], T], items: U) -> T:
        if len(jax.tree.leaves(items)[0]) > 1:
            return jax.vmap(function)(items)
        return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], items)))

    def unless_batched(
        self, alone: Callable[..., T], batched: Callable[..., T], *arguments: Tree
    ) -> T:
        leaves, structure = jax.tree.flatten(arguments)
        rebuild = functools.partial(jax.tree.unflatten, structure)
        call = jax.custom_batching.custom_vmap(lambda *leaves: alone(*rebuild(leaves)))

        @call.def_vmap
        def _(size: int, mapped: list[bool], *leaves: jax.Array) -> tuple[T, T]:
            axes = [0 if is_mapped else None for is_mapped in mapped]
            result = jax.vmap(lambda *leaves: batched(*rebuild(leaves)), axes)(*leaves)
            return result, jax.tree.map(lambda _: True, result)

        return call(*leaves)

    def select(self, condition: Flag, a: T, b: T) -> T:
        return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)

    def stop_gradient(self, tree: T) -> T:
        return jax.lax.stop_gradient(tree)

    def clamped(self, x: Array) -> Array:
        return _clamped(x)

    def barrier(self, tree: T) -> T:
        return jax.lax.optimization_barrier(tree)

    def with_derivative_rule(self, attach: Callable[[T], T], value: T) -> T:
        return attach(value) if is_tracing() else value

    def placeholder(self, compute: Callable[..., T], *arguments: Tree) -> T:
        types = jax.eval_shape(compute, *arguments)
        return jax.tree.map(lambda own: jnp.zeros(own.shape, own.dtype), types)

    def place(self, array: np.ndarray) -> Array:
        with jax.ensure_compile_time_eval():  # It stays concrete, so its values can be checked.
            return jax.device_put(array)

    def set_at(self, array: Array, index: Index, values: ArrayLike) -> Array:
        return jnp.asarray(array).at[index].set(values, unique_indices=True)

    def overwrite(self, buffer: Array, row: Index, values: ArrayLike) -> Array:
        return buffer.at[row].set(values, mode="drop", wrap_negative_indices=False)

    def add_at(self, array: Array, index: Index, values: ArrayLike) -> Array:
        return jnp.asarray(array).at[index].add(values)

    # A comparison fuses with its neighbours, where a gather or a scatter would not.
    def pick(self, matrix: Array, columns: Array) -> Array:
        return _row_sums(jnp.where(_in_columns(matrix, columns), matrix, 0))

    def put(self, buffer: Array, columns: Array, values: Array | float) -> Array:
        values = jnp.asarray(values)[:, None] if jnp.ndim(values) else values
        return jnp.where(_in_columns(buffer, columns), values, buffer)

    def ratio(self, a: Array, b: Array) -> Array:
        return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))

    def row_dots(self, a: Array, b: Array) -> Array:
        return _row_sums(a * b)

    def dot(self, a: Array, b: Array) -> Array:
        # A GPU's default for float32 is TF32, whose ten mantissa bits swamp the offsets of a rado.
        # Products of int8 accumulate in int32, where they are exact.
        exact = jnp.int32 if a.dtype == jnp.int8 else None
        return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST, preferred_element_type=exact)

    def diagonal(self, matrix: Array) -> Array:
        # `jnp.diagonal` is a gather, which compiles slowly.
        return jax.lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))

    def plus_diagonal(self, matrix: Array, diagonal: Array) -> Array:
        rows, columns = (jax.lax.broadcasted_iota(jnp.int32, matrix.shape, axis) for axis in (0, 1))
        return jnp.where(rows == columns, matrix + diagonal[None], matrix)

    def cholesky(self, matrix: Array) -> Array:
        return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)

    def cho_solve(self, lower: Array, b: Array) -> Array:
        return jax.scipy.linalg.cho_solve((lower, True), b)

    def invert_triangular(self, lower: Array) -> Array:
        identity = jnp.eye(len(lower), dtype=lower.dtype)
        return jax.scipy.linalg.solve_triangular(lower, identity, lower=True)

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        return jnp.linalg.eigh(matrix, symmetrize_input=False)

    def sigmoid(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)

    def softplus(self, x: Array) -> Array:
        return _softplus(x)

    def round_mantissa(self, x: Array, bits: int) -> Array:
        return jax.lax.reduce_precision(x, int(jnp.finfo(x.dtype).nexp), bits)

    def largest(self, values: Array, count: int) -> Array:
        return jnp.sort(jax.lax.top_k(values, count)[1]).astype(jnp.int32)

    def decreasing_fit(self, y: Array) -> Array:
        return decreasing_fit(y)


@jax.custom_batching.custom_vmap
def _in_any_run(flag: Flag) -> Flag:
    return flag


_in_any_run.def_vmap(lambda size, mapped, flags: (_in_any_run(flags.any(0)), False))


def _row_sums(matrix: Array) -> Array:
    """XLA's CPU reduction is slow on two columns, and does not fuse with its neighbours."""
    return matrix[:, 0] + matrix[:, 1] if matrix.shape[1] == 2 else matrix.sum(1)


def _in_columns(matrix: Array, columns: Array) -> Array:
    return jax.lax.broadcasted_iota(columns.dtype, matrix.shape, 1) == columns[:, None]


@jax.custom_jvp
def _clamped(x: Array) -> Array:
    largest = float(jnp.finfo(x.dtype).max) / 8  # A few of these can still be added.
    return jnp.clip(x, -largest, largest)


_clamped.defjvps(lambda tangent, *_: tangent)


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    # Inside a scan JAX may differentiate this body and ignore the custom rule. The slopes of max(x,
    # 0) and |x| must then agree at 0, so both are written with `abs`. Benchmark any other form:
    # with `where`, tall fits take 1.6 times as long.
    x = jnp.maximum(x, jnp.finfo(x.dtype).min)  # −inf would give NaN.
    size = jnp.abs(x)
    return x / 2 + size / 2 + jnp.log1p(jnp.exp(-size))


# Through the sigmoid, derivatives of every order are right at 0 and finite far from it.
_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


JAX = Jax()
set_default(JAX)
