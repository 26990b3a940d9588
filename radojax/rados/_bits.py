"""Random signs, addressed by example.

Each run of 64 examples has its own key, so the signs do not depend on how the rows are cut into
blocks, batches or devices.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

RUN = 64


def threefry(key: Array) -> Array:
    """`key`, or a Threefry key derived from it. The data of a Threefry key is 64 random bits."""
    if jax.random.key_impl(key) == "threefry2x32":
        return key
    words = as_in_a_loop(lambda key: jax.random.bits(key, (2,), jnp.uint32), key)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def as_in_a_loop(draw: Callable[[Array], Array], key: Array) -> Array:
    """`draw(key)`, mapped one key at a time, since under `vmap` an `rbg` key ignores the others."""
    if jax.random.key_impl(key) == "threefry2x32":
        return draw(key)
    return jax.custom_batching.sequential_vmap(draw)(key)


def keys_at(key: Array, first: Array | int, count: int) -> Array:
    """The keys numbered `first` to `first + count - 1`."""
    numbers = first + jnp.arange(count, dtype=jnp.int32)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)


def words(key: Array, first_run: Array | int, num_runs: int, n: int) -> Array:
    """(2·num_runs, n) uint32: bit b of word [w, j] is the sign of example 32w + b in rado j."""
    # `split` keeps both halves of each hash, where `bits` discards one.
    keys = jax.vmap(lambda run: jax.random.split(run, n))(keys_at(key, first_run, num_runs))
    return jax.random.key_data(keys).transpose(0, 2, 1).reshape(2 * num_runs, n)


def unpack(packed: Array, dtype: jnp.dtype) -> Array:
    """(w, n) words as (32w, n) signs."""
    bits = (packed[:, None] >> jnp.arange(32, dtype=jnp.uint32)[None, :, None]) & 1
    one = jnp.ones((), dtype)
    return jnp.where(bits == 1, one, -one).reshape(-1, packed.shape[1])


def signs(key: Array, first: Array | int, count: int, dtype: jnp.dtype) -> Array:
    """One sign for each of the examples `first` to `first + count - 1`."""
    packed = jax.random.key_data(keys_at(key, first // RUN, count // RUN + 2)).reshape(-1, 1)
    return jax.lax.dynamic_slice_in_dim(unpack(packed, dtype)[:, 0], first % RUN, count)


def scramble(x: Array) -> Array:
    """The multiply and shift rounds that end Austin Appleby's MurmurHash3."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    return (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)


def hashed_signs(seeds: Array, numbers: Array, dtype: jnp.dtype) -> Array:
    """(rados, rows): the sign of each row in the rados with these numbers, from its two words."""
    hashes = scramble(
        seeds[None, :, 0] + (seeds[None, :, 1] | 1) * numbers.astype(jnp.uint32)[:, None]
    )
    return 1 - 2 * (hashes >> 31).astype(dtype)
