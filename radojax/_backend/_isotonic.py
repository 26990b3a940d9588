"""Isotonic regression in JAX, which the prox of SLOPE needs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._backend._linalg import eps
from radojax._backend._meshes import fori_loop, while_loop
from radojax._backend._transforms import by_platform


class _Blocks(NamedTuple):
    """For each entry, the ends of its block and that block's mean."""

    first: Array
    last: Array
    means: Array
    changed: Array


def decreasing_fit(y: Array) -> Array:
    """The non-increasing vector nearest to `y`.

    The fit is the slope of the least concave majorant of y's running sum. Each pass cuts every
    block where that sum stands highest above the block's chord, so about log d vectorised passes
    replace the d sequential steps of pooling adjacent violators. Sums over blocks are differences
    of running sums, since a GPU adds into one place slowly and in no fixed order.
    """
    d = len(y)
    index, integers = jnp.arange(d, dtype=jnp.int32), jnp.dtype(f"int{8 * y.dtype.itemsize}")

    def excess(deviations: Array, first: Array, last: Array) -> tuple[Array, Array]:
        """Each block's mean deviation, and the sum of its deviations before each entry."""
        sums = jnp.pad(jnp.cumsum(deviations), (1, 0))
        start = _take(sums, first)
        lengths = (last + 1 - first).astype(y.dtype)
        return (_take(sums, last + 1) - start) / lengths, sums[:-1] - start

    def cut(blocks: _Blocks) -> _Blocks:
        first, last = blocks.first, blocks.last
        # Summing deviations from the block means keeps the running sum small. A second pass
        # corrects the rounding in the means.
        means = blocks.means + excess(fixed - blocks.means, first, last)[0]
        drift, sums = excess(fixed - means, first, last)
        heights = sums - drift * (index - first).astype(y.dtype)
        # Positive floats sort as their bits do, and integers have a native atomic maximum.
        bits = jnp.where(heights > eps(y) * jnp.abs(means), heights, 0).view(integers)
        cuts = (bits > 0) & (bits == _take(jnp.zeros_like(bits).at[first].max(bits), first))
        ends = jnp.where(jnp.roll(cuts, -1), index, last)
        first = jax.lax.cummax(jnp.where(cuts, index, first))
        return _Blocks(first, jax.lax.cummin(ends, reverse=True), means, cuts.any())

    def settled(on_cpu: bool) -> _Blocks:
        # A GPU waits for the host at each test of the loop, so it makes many passes between tests.
        def turn(blocks: _Blocks) -> _Blocks:
            return (
                cut(blocks) if on_cpu else fori_loop(0, d.bit_length(), lambda _, b: cut(b), blocks)
            )

        whole = _Blocks(0 * index, jnp.full_like(index, d - 1), jnp.zeros_like(y), jnp.array(True))
        return while_loop(lambda blocks: blocks.changed, turn, whole)

    fixed = jax.lax.stop_gradient(y)
    first, last, means, _ = by_platform(settled)
    return means + excess(y - means, first, last)[0]


def _take(values: Array, indices: Array) -> Array:
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
