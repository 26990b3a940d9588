"""Sums of the edges over subsets that take example i with its own probability."""

import jax
import jax.numpy as jnp
from jax import Array

from radojax._linalg import dot
from radojax.rados import _bits


def tilted_offsets(key: Array, edges: Array, margins: Array, n: int, first: Array | int) -> Array:
    """(n, d): Σ_i (b_ji − p_i)·edges_i, where b_ji is 1 with probability p_i = sigmoid(−margins_i).

    A Threefry hash for each of the nm draws would cost several times the product. So example i
    gets one hash, (a_i, c_i), and draw j compares a scrambled a_i + j·c_i with p_i. The scrambling
    is a bijection and a_i is uniform, so each row is an exact draw, to 2^-32 in each probability.
    Rows are only pseudo-independent of each other, which is enough to estimate their covariance.
    """
    m, d = edges.shape
    most = max((2**20 if jax.default_backend() == "cpu" else 2**26) // n, 256)
    num_blocks = -(-m // most)
    block = -(-m // num_blocks)
    # Draw the rarer outcome, whose probability keeps its digits; the complement flips the sign.
    rare = jax.nn.sigmoid(-jnp.abs(margins))
    flips = jnp.where(margins < 0, -1, 1).astype(edges.dtype)
    seeds = jax.random.key_data(_bits.keys_at(_bits.threefry(key), first, m))

    def blocks(array: Array) -> Array:
        padding = [(0, num_blocks * block - m)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(num_blocks, block, *array.shape[1:])

    def add(total: Array, item: tuple[Array, ...]) -> tuple[Array, None]:
        rows, p, flip, seed = item
        draws = _scramble(seed[:, :1] + (seed[:, 1:] | 1) * jnp.arange(n, dtype=jnp.uint32)[None])
        drawn = draws < jnp.round(p * 2.0**32).astype(jnp.uint32)
        return total + dot(rows.T, jnp.where(drawn, flip * (1 - p), -flip * p)), None

    items = (blocks(edges), blocks(rare[:, None]), blocks(flips[:, None]), blocks(seeds))
    return jax.lax.scan(add, jnp.zeros((d, n), edges.dtype), items)[0].T


def _scramble(x: Array) -> Array:
    """The multiply and shift rounds that end Austin Appleby's MurmurHash3."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    return (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
