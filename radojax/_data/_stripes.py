"""Sums over the rows of a dense X that are equal modulo some width, on JAX."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from radojax._backend import by_platform, fori_loop
from radojax._data._dense import Dense

T = TypeVar("T")
Reader = Callable[[int, int], tuple[Array, Any]]

_GPU_BLOCK = 2**23  # The entries of X that a GPU sums in one launch.
_STRIPES_A_TURN = 2  # A turn of the loop reads and writes each total once, for this many stripes.


def striped_sums(term: Callable[..., T], width: int, X: Dense, per_row: Any, shared: Any) -> T:
    """Cuts the rows into stripes of `width`, and adds up `term(read, width, shared)` over them.

    `read(start, size)` gives some of the stripe's rows, and their entries of `per_row`. The last
    stripe is padded with zeros. `term` must not close over traced values.
    """
    return by_platform(
        lambda cpu: (_in_cache if cpu else _in_blocks)(term, width, X, per_row, shared)
    )


def _padded(values: Array, width: int) -> Array:
    missing = -len(values) % width if len(values) else width
    return jnp.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1))


def _reader(stripe: tuple[Array, Any]) -> Reader:
    return lambda start, size: jax.tree.map(lambda values: values[start : start + size], stripe)


def _in_blocks(term: Callable[..., T], width: int, X: Dense, per_row: Any, shared: Any) -> T:
    """Many stripes at once, but not so many that a GPU holds copies of a large X."""
    size = width * max(_GPU_BLOCK // (width * X.shape[1]), 1)
    if X.shape[0] <= size:
        return _at_once(term, width, X, per_row, shared)

    def of_block(read: Reader, size: int, shared: Any) -> T:
        rows, own = read(0, size)
        return _at_once(term, width, Dense(rows), own, shared)

    return _in_cache(of_block, size, X, per_row, shared)


def _at_once(term: Callable[..., T], width: int, X: Dense, per_row: Any, shared: Any) -> T:
    stripes = jax.tree.map(
        lambda values: _padded(values, width).reshape(-1, width, *values.shape[1:]),
        (X.block(lambda whole: whole), per_row),
    )
    return jax.tree.map(
        lambda x: x.sum(0), jax.vmap(lambda own: term(_reader(own), width, shared))(stripes)
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _in_cache(term: Callable[..., T], width: int, X: Dense, per_row: Any, shared: Any) -> T:
    """A loop that reads X once and copies nothing, where a CPU would make a pass for each sum."""
    stripes, left = divmod(X.shape[0], width)
    turns, spare = divmod(stripes, _STRIPES_A_TURN)

    def read(stripe: Array | int, start: int, size: int) -> tuple[Array, Any]:
        # XLA vectorises one slice of X, but not a slice of a slice.
        take = functools.partial(
            jax.lax.dynamic_slice_in_dim, start_index=stripe * width + start, slice_size=size
        )
        return X.block(take), jax.tree.map(take, per_row)

    def added(totals: T, first: Array | int, count: int) -> T:
        parts = (term(functools.partial(read, first + k), width, shared) for k in range(count))
        return jax.tree.map(lambda *values: functools.reduce(jnp.add, values), totals, *parts)

    def turn(index: Array, totals: T) -> T:
        return added(totals, index * _STRIPES_A_TURN, _STRIPES_A_TURN)

    last = jax.tree.map(lambda values: _padded(values, width), read(stripes, 0, left))
    totals = added(term(_reader(last), width, shared), stripes - spare, spare)
    return fori_loop(0, turns, turn, totals) if turns else totals


@_in_cache.defjvp
def _in_cache_jvp(term: Callable[..., T], width: int, primals: tuple, tangents: tuple) -> tuple:
    # The transpose of the loop would build an m×d array in every turn.
    change = jax.jvp(functools.partial(_at_once, term, width), primals, tangents)[1]
    return _in_cache(term, width, *primals), change
