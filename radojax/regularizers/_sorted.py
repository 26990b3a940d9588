"""Norms of the sorted magnitudes: SLOPE and ℓ∞."""

from collections.abc import Callable
from typing import Self

import jax
import numpy as np
import scipy.special
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import assign, largest, magnitude, ops, replace, xp
from radojax._utils import Data, Scalar, checks
from radojax.regularizers._regularizer import Regularizer
from radojax.regularizers._weights import (
    pad,
    read_feature_weights,
    repeated,
    require_one_per_feature,
)


class LInf(Regularizer):
    """Ω(θ) = max |θ_k|.

    Example:
        >>> print(rj.LInf(1.0).prox([3.0, -1.0], 1.0))
        [ 2. -1.]
    """

    is_norm = True

    def penalty(self, theta: Array) -> Array:
        return largest(magnitude(theta))

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        return clip_top(theta, weight)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        size = xp.abs(theta)
        is_top = xp.arange(len(size)) == size.argmax()
        others = xp.where(is_top, xp.where(is_top, 0, size).max(), size.max())
        return xp.maximum(others, xp.abs(theta + steps)) - largest(size)

    def _widened(self, extra: int, num_features: int) -> Self:
        return self

    def _face(self, theta: Array) -> Callable[[Array], Array]:
        return top_face(theta)


def top_face(theta: Array) -> Callable[[Array], Array]:
    """The projection on ℓ∞'s smooth directions: the largest magnitudes stay tied; 0 at θ = 0."""
    is_top = xp.abs(theta) == xp.abs(theta).max()
    signs = xp.where(is_top, xp.sign(theta), 0)
    return lambda v: xp.where(is_top, signs * (signs * v).sum() / is_top.sum(dtype=v.dtype), v)


def clip_top(theta: Array, weight: Array) -> Array:
    """The prox of the ℓ∞ norm: clips θ at the level that takes off `weight` in all."""
    sums = xp.cumsum(-xp.sort(-xp.abs(theta)))
    levels = (sums - weight) / xp.arange(1, len(theta) + 1, dtype=theta.dtype)
    level = xp.maximum(largest(levels), 0)
    return xp.clip(theta, -level, level)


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

    q: Scalar = 0.1
    weights: Data = None

    is_norm = True

    def __post_init__(self) -> None:
        super().__post_init__()
        assign(self, q=checks.fraction("q", self.q))
        if self.weights is not None:
            assign(self, weights=read_feature_weights(self.weights, non_increasing=True))

    def bind(self, num_features: int, dtype: DTypeLike) -> Self:
        checks.require_scalar("q", self.q)
        require_one_per_feature(self.weights, num_features)
        bound = super().bind(num_features, dtype)
        return replace(bound, weights=bound._xi(num_features, dtype))

    def _xi(self, d: int, dtype: DTypeLike) -> Array:
        if self.weights is not None:
            return checks.cast(self.weights, dtype)
        # The lower tail keeps the digits that 1 − kq/(2d) would round away.
        tails = np.arange(1, d + 1, dtype=dtype) / (2 * d) * checks.cast(self.q, dtype)
        special = jax.scipy.special if isinstance(tails, Array) else scipy.special
        return -special.ndtri(tails)

    def penalty(self, theta: Array) -> Array:
        sizes = xp.sort(magnitude(xp.asarray(theta)))
        return (self._xi(len(sizes), sizes.dtype)[::-1] * sizes).sum()

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        size = xp.abs(theta)
        order = xp.argsort(-size)
        lowered = size[order] - weight * self._xi(len(size), size.dtype)
        fitted = xp.maximum(ops.decreasing_fit(lowered), 0)
        return xp.sign(theta) * ops.set_at(xp.zeros_like(theta), order, fitted)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        # As a magnitude moves, the norm changes at the rate of the weight of its current rank. So
        # the cost of a move is the integral of a step function, and one sort serves all d
        # candidates. With j magnitudes below it, counting its own old place, that rate is xi[j - 1]
        # going up and xi[j] going down.
        old, new = xp.abs(theta), xp.abs(theta + steps)
        knots = xp.pad(xp.sort(old), (1, 0))
        rising = self._xi(len(old), old.dtype)[::-1]
        rates = xp.stack([xp.pad(rising, ends) for ends in ((0, 1), (1, 0))])
        areas = xp.pad(xp.cumsum(rates[:, :-1] * xp.diff(knots)[None], axis=1), ((0, 0), (1, 0)))
        up = xp.tile((new > old).astype(xp.int32), (2, 1))
        ends = xp.stack([old, new])
        quickest = {"method": "compare_all"} if ops.compiles and len(theta) <= 128 else {}
        j = xp.searchsorted(knots[1:], ends, side="right", **quickest)
        area, partial = areas[up, j], rates[up, j] * (ends - knots[j])
        return (area[1] - area[0]) + (partial[1] - partial[0])

    def on_subset(self, size: int) -> Self | None:
        return None if self.weights is None else replace(self, weights=self.weights[:size])

    def _widened(self, extra: int, num_features: int) -> Self:
        return replace(self, weights=pad(self.weights, (0, extra), 0))

    def _for_classes(self, count: int, num_features: int) -> Self:
        return replace(self, weights=repeated(self.weights, count, num_features))

    def _face(self, theta: Array) -> Callable[[Array], Array]:
        # Tied magnitudes stay tied and zeros stay zero, unless their SLOPE weights are all 0.
        sizes, xi = xp.sort(xp.abs(theta)), self._xi(len(theta), theta.dtype)[::-1]
        first, end = (xp.searchsorted(sizes, xp.abs(theta), side) for side in ("left", "right"))
        is_free, signs = xp.asarray(xi)[end - 1] == 0, xp.sign(theta)

        def project(v: Array) -> Array:
            sums = ops.add_at(xp.zeros_like(v), first, signs * v)[first]
            return xp.where(is_free, v, signs * sums / (end - first).astype(v.dtype))

        return project
