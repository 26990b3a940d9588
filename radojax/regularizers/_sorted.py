"""Norms of the sorted magnitudes: SLOPE and ℓ∞."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from radojax._ground import assign, by_platform, checks, eps, magnitude, replace
from radojax.regularizers._base import Regularizer
from radojax.regularizers._weights import pad, read_feature_weights, require_one_per_feature


class LInf(Regularizer):
    """Ω(θ) = max |θ_k|.

    Example:
        >>> print(rj.LInf(1.0).prox([3.0, -1.0], 1.0))
        [ 2. -1.]
    """

    is_norm = True

    def penalty(self, theta: Array) -> Array:
        return magnitude(theta).max()

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        return clip_top(theta, weight)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        size = jnp.abs(theta)
        is_top = jnp.arange(len(size)) == size.argmax()
        others = jnp.where(is_top, jnp.where(is_top, 0, size).max(), size.max())
        return jnp.maximum(others, jnp.abs(theta + steps)) - size.max()

    def _widened(self, extra: int, num_features: int) -> Self:
        return self


def clip_top(theta: Array, weight: Array) -> Array:
    """The prox of the ℓ∞ norm: clips θ at the level that takes off `weight` in all."""
    sums = jnp.cumsum(-jnp.sort(-jnp.abs(theta)))
    levels = (sums - weight) / jnp.arange(1, len(theta) + 1, dtype=theta.dtype)
    level = jnp.maximum(levels.max(), 0)
    return jnp.clip(theta, -level, level)


class Slope(Regularizer):
    """The sorted ℓ1 norm: Ω(θ) = Σ_k ξ_k·(k-th largest |θ|).

    Args:
        omega: the strength ω ≥ 0.
        q: in (0, 1); sets ξ_k = Φ⁻¹(1 − kq/(2d)).
        weights: non-negative, non-increasing ξ of shape (d,), used in place of those from `q`.

    Example:
        >>> print(rj.Slope(1.0, weights=[4, 3, 2, 1]).prox([8.0, 6.0, 4.0, 2.0], 1.0))
        [4. 3. 2. 1.]
    """

    q: Any = 0.1
    weights: Any = None

    is_norm = True

    def __post_init__(self) -> None:
        super().__post_init__()
        assign(self, q=checks.fraction("q", self.q))
        if self.weights is not None:
            assign(self, weights=read_feature_weights(self.weights, non_increasing=True))

    def bind(self, num_features: int, dtype: Any) -> Self:
        checks.require_scalar("q", self.q)
        require_one_per_feature(self.weights, num_features)
        bound = super().bind(num_features, dtype)
        return replace(bound, weights=bound._xi(num_features, dtype))

    def _xi(self, d: int, dtype: Any) -> Any:
        if self.weights is not None:
            return checks.cast(self.weights, dtype)
        # The lower tail keeps the digits that 1 − kq/(2d) would round away.
        tails = np.arange(1, d + 1, dtype=dtype) / (2 * d) * checks.cast(self.q, dtype)
        special = jax.scipy.special if isinstance(tails, Array) else scipy.special
        return -special.ndtri(tails)

    def penalty(self, theta: Array) -> Array:
        sizes = jnp.sort(magnitude(jnp.asarray(theta)))
        return (self._xi(len(sizes), sizes.dtype)[::-1] * sizes).sum()

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        size = jnp.abs(theta)
        order = jnp.argsort(-size)
        lowered = size[order] - weight * self._xi(len(size), size.dtype)
        fitted = jnp.maximum(_decreasing_fit(lowered), 0)
        return jnp.sign(theta) * jnp.zeros_like(theta).at[order].set(fitted, unique_indices=True)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        # A magnitude pays, as it moves, the weight of the rank it holds. So a move costs the
        # integral of a step function, and one sort serves all d candidates. With j magnitudes
        # below it, counting its own old place, it pays xi[j - 1] going up and xi[j] going down.
        old, new = jnp.abs(theta), jnp.abs(theta + steps)
        knots = jnp.pad(jnp.sort(old), (1, 0))
        rising = self._xi(len(old), old.dtype)[::-1]
        rates = jnp.stack([jnp.pad(rising, ends) for ends in ((0, 1), (1, 0))])
        areas = jnp.pad(jnp.cumsum(rates[:, :-1] * jnp.diff(knots)[None], axis=1), ((0, 0), (1, 0)))
        up = jnp.tile((new > old).astype(jnp.int32), (2, 1))
        ends = jnp.stack([old, new])
        method = "compare_all" if len(theta) <= 128 else "scan"
        j = jnp.searchsorted(knots[1:], ends, side="right", method=method)
        area, partial = areas[up, j], rates[up, j] * (ends - knots[j])
        return (area[1] - area[0]) + (partial[1] - partial[0])

    def on_subset(self, size: int) -> Self | None:
        return None if self.weights is None else replace(self, weights=self.weights[:size])

    def _widened(self, extra: int, num_features: int) -> Self:
        return replace(self, weights=pad(self.weights, (0, extra), 0))


class _Blocks(NamedTuple):
    """For each entry, the ends of its block and that block's mean."""

    first: Array
    last: Array
    means: Array
    changed: Array


def _decreasing_fit(y: Array) -> Array:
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
        # Deviations from the means keep the running sum small; a second look mends its rounding.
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
                cut(blocks)
                if on_cpu
                else jax.lax.fori_loop(0, d.bit_length(), lambda _, b: cut(b), blocks)
            )

        whole = _Blocks(0 * index, jnp.full_like(index, d - 1), jnp.zeros_like(y), jnp.array(True))
        return jax.lax.while_loop(lambda blocks: blocks.changed, turn, whole)

    fixed = jax.lax.stop_gradient(y)
    first, last, means, _ = by_platform(settled)
    return means + excess(y - means, first, last)[0]


def _take(values: Array, indices: Array) -> Array:
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
