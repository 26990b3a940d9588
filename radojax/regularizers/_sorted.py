"""Norms of the sorted magnitudes: SLOPE and ℓ∞."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax import _checks
from radojax._linalg import eps, magnitude
from radojax._pytree import assign, replace
from radojax.regularizers._base import Regularizer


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
        assign(self, q=_checks.fraction("q", self.q))
        if self.weights is not None:
            assign(self, weights=_non_increasing(self.weights))

    def bind(self, num_features: int, dtype: Any) -> Self:
        _checks.require_scalar("q", self.q)
        bound = super().bind(num_features, dtype)
        if self.weights is None:
            return replace(bound, weights=_normal_quantiles(bound.q, num_features))
        if self.weights.shape != (num_features,):
            raise ValueError(
                f"weights must have shape ({num_features},), one per penalised feature, got "
                f"{self.weights.shape}."
            )
        return bound

    def penalty(self, theta: Array) -> Array:
        return (self.weights[::-1] * jnp.sort(magnitude(theta))).sum()

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        size = jnp.abs(theta)
        order = jnp.argsort(-size)
        fitted = jnp.maximum(_decreasing_fit(size[order] - weight * self.weights), 0)
        return jnp.sign(theta) * jnp.zeros_like(theta).at[order].set(fitted, unique_indices=True)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        # A magnitude pays, as it moves, the weight of the rank it holds. So a move costs the
        # integral of a step function, and one sort serves all d candidates. With j magnitudes
        # below it, counting its own old place, it pays xi[j - 1] going up and xi[j] going down.
        old, new = jnp.abs(theta), jnp.abs(theta + steps)
        knots = jnp.pad(jnp.sort(old), (1, 0))
        rates = jnp.stack([jnp.pad(self.weights[::-1], pad) for pad in ((0, 1), (1, 0))])
        areas = jnp.pad(jnp.cumsum(rates[:, :-1] * jnp.diff(knots)[None], axis=1), ((0, 0), (1, 0)))
        up = jnp.tile((new > old).astype(jnp.int32), (2, 1))
        ends = jnp.stack([old, new])
        method = "compare_all" if len(theta) <= 128 else "scan"
        j = jnp.searchsorted(knots[1:], ends, side="right", method=method)
        area, partial = areas[up, j], rates[up, j] * (ends - knots[j])
        return (area[1] - area[0]) + (partial[1] - partial[0])

    def on_subset(self, size: int) -> Self:
        return replace(self, weights=self.weights[:size])


@functools.partial(jax.jit, static_argnums=1)
def _normal_quantiles(q: Array, d: int) -> Array:
    # The lower tail keeps the digits that 1 − kq/(2d) would round away.
    return -jax.scipy.special.ndtri(jnp.arange(1, d + 1, dtype=q.dtype) * q / (2 * d))


def _non_increasing(value: Any) -> Any:
    weights = _checks.numeric("weights", value)
    if weights.ndim != 1 or weights.size == 0:
        raise ValueError(f"weights must have shape (d,), got {weights.shape}.")
    if not _checks.is_traced(weights):
        weights = np.array(weights, np.float64)
    valid = (weights[1:] <= weights[:-1]).all() & (weights[-1] >= 0) & (weights[0] < np.inf)
    if _checks.is_traced(weights):
        return weights * jnp.where(valid, 1, jnp.nan)
    if not valid:
        raise ValueError(f"weights must be finite, non-negative and non-increasing, got {weights}.")
    return weights


def _decreasing_fit(y: Array) -> Array:
    """The non-increasing vector nearest to `y`.

    The fit is the slope of the least concave majorant of y's running sum. Each pass cuts every
    block where that sum stands highest above the block's chord, so about log d vectorised passes
    replace the d sequential steps of pooling adjacent violators.
    """
    d = len(y)
    index = jnp.arange(d, dtype=jnp.int32)

    def block_means(values: Array, first: Array) -> tuple[Array, Array]:
        sizes = jnp.zeros_like(values).at[first].add(1)[first]
        return jnp.zeros_like(values).at[first].add(values)[first] / sizes, sizes

    def cut(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, _ = state
        means, sizes = block_means(fixed, first)
        deviations = fixed - means
        sums = jnp.cumsum(deviations) - deviations
        # Take out the drift that the rounding of the mean leaves in the running sum.
        last = first + sizes.astype(jnp.int32) - 1
        drift = (sums[last] + deviations[last] - sums[first]) / sizes
        heights = sums - sums[first] - drift * (index - first)
        peaks = jnp.zeros_like(y).at[first].max(heights)[first]
        cuts = (heights == peaks) & (heights > eps(y) * jnp.abs(means))
        return jax.lax.cummax(jnp.where(cuts, index, first)), cuts.any()

    fixed = jax.lax.stop_gradient(y)
    first, _ = jax.lax.while_loop(lambda s: s[1], cut, (jnp.zeros_like(index), jnp.array(True)))
    return block_means(y, first)[0]
