"""Ridge, the lasso and their mixture."""

from typing import Self

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import assign, dot, magnitude, ops, replace, xp
from radojax._utils import Data, Scalar, checks, frames
from radojax.regularizers._regularizer import Regularizer, is_built_in
from radojax.regularizers._weights import (
    pad,
    read_feature_weights,
    read_gamma,
    repeated,
    require_one_per_feature,
)


class Ridge(Regularizer):
    """Ω(θ) = θᵀΓθ.

    Args:
        omega: the strength ω ≥ 0.
        gamma: None for the identity, a positive diagonal (d,), or a symmetric positive definite
            matrix (d, d).

    Example:
        >>> print(rj.Ridge(0.5, gamma=[1.0, 2.0])([2.0, 1.0]))
        3.0
    """

    gamma: Data = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is not None:
            self._keep_labels(self.gamma)
            assign(self, gamma=read_gamma(self.gamma))

    def bind(self, num_features: int, dtype: DTypeLike) -> Self:
        shapes = [(num_features,), (num_features, num_features)]
        if self.gamma is not None and self.gamma.shape not in shapes:
            raise ValueError(
                f"gamma must have shape {shapes[0]} or {shapes[1]} to match the penalised "
                f"features, got {self.gamma.shape}."
            )
        return super().bind(num_features, dtype)

    def _gamma(self, theta: Array) -> Array:
        return xp.ones_like(theta) if self.gamma is None else self.gamma

    def _apply(self, theta: Array) -> Array:
        gamma = self._gamma(theta)
        return gamma * theta if gamma.ndim == 1 else dot(gamma, theta)

    def penalty(self, theta: Array) -> Array:
        return (theta * self._apply(theta)).sum()

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        gamma = self._gamma(theta)
        if gamma.ndim == 1:
            return theta / (1 + 2 * weight * gamma)
        identity = xp.eye(len(theta), dtype=theta.dtype)
        return ops.cho_solve(ops.cholesky(identity + 2 * weight * gamma), theta)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        gamma = self._gamma(theta)
        diagonal = gamma if gamma.ndim == 1 else xp.diagonal(gamma)
        return steps * (2 * self._apply(theta) + steps * diagonal)

    def split(self, theta: Array) -> tuple[Array, None]:
        return 2 * self.omega * self._gamma(theta), None

    def _widened(self, extra: int, num_features: int) -> Self | None:
        return (
            None
            if np.ndim(self.gamma) == 2
            else replace(self, gamma=pad(self.gamma, (extra, 0), 1))
        )

    def _in_order(self, names: frames.Names, num_features: int) -> Self:
        if isinstance(order := self._order("gamma", names), slice):
            return self
        return replace(self, gamma=self.gamma[np.ix_(*[order] * self.gamma.ndim)], _labels=None)

    def _for_classes(self, count: int, num_features: int) -> Self:
        if np.shape(self.gamma) == (num_features,) * 2:
            kron = xp.kron if isinstance(self.gamma, Array) else np.kron
            return replace(self, gamma=kron(self.gamma, np.eye(count, dtype=self.gamma.dtype)))
        return replace(self, gamma=repeated(self.gamma, count, num_features))


class _PerFeature(Regularizer):
    """A sum of one term per feature, each with an optional factor in `weights`."""

    weights = None  # Not a field here: each subclass declares it, to come last in its constructor.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights is not None:
            self._keep_labels(self.weights)
            assign(self, weights=read_feature_weights(self.weights, non_increasing=False))

    @property
    def _factors(self) -> Array | float:
        return 1 if self.weights is None else self.weights

    def bind(self, num_features: int, dtype: DTypeLike) -> Self:
        require_one_per_feature(self.weights, num_features)
        return super().bind(num_features, dtype)

    def on_subset(self, size: int) -> Self | None:
        return self if self.weights is None else None

    def on_columns(self, columns: Array) -> Regularizer | None:
        if self.weights is None:
            return super().on_columns(columns)
        return replace(self, weights=xp.asarray(self.weights)[columns])

    def _widened(self, extra: int, num_features: int) -> Self:
        return replace(self, weights=pad(self.weights, (extra, 0), 1))

    def _in_order(self, names: frames.Names, num_features: int) -> Self:
        if self.weights is None or isinstance(order := self._order("weights", names), slice):
            return self
        return replace(self, weights=self.weights[order], _labels=None)

    def _for_classes(self, count: int, num_features: int) -> Self:
        return replace(self, weights=repeated(self.weights, count, num_features))


class Lasso(_PerFeature):
    """Ω(θ) = Σ_k weights_k·|θ_k|.

    Args:
        omega: the strength ω ≥ 0.
        weights: (d,), a factor ≥ 0 for each feature; ones by default.

    Example:
        >>> print(rj.Lasso(1.0).prox([3.0, -0.5], 1.0))
        [2. 0.]
    """

    weights: Data = None

    is_norm = True

    def penalty(self, theta: Array) -> Array:
        return (self._factors * magnitude(theta)).sum()

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        return _soft_threshold(theta, weight * self._factors)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        return self._factors * (xp.abs(theta + steps) - xp.abs(theta))

    def metric(self, curvature: Array) -> Array:
        return curvature

    def scaled_prox(self, theta: Array, metric: Array) -> Array:
        return _soft_threshold(theta, self.omega * self._factors / metric)


def _soft_threshold(theta: Array, threshold: Array) -> Array:
    return theta - xp.clip(theta, -threshold, threshold)


class ElasticNet(_PerFeature):
    """Ω(θ) = Σ_k weights_k·(ρ·|θ_k| + (1 − ρ)·θ_k²).

    Args:
        omega: the strength ω ≥ 0.
        l1_ratio: ρ, in [0, 1].
        weights: (d,), a factor ≥ 0 on both terms of each feature; ones by default.

    Example:
        >>> print(rj.ElasticNet(1.0, l1_ratio=0.5)([2.0, 0.0]))
        3.0
    """

    l1_ratio: Scalar = 0.5
    weights: Data = None

    def __post_init__(self) -> None:
        super().__post_init__()
        rho = checks.scalar("l1_ratio", self.l1_ratio, "in [0, 1]", lambda x: (x >= 0) & (x <= 1))
        assign(self, l1_ratio=rho)

    def bind(self, num_features: int, dtype: DTypeLike) -> Self:
        checks.require_scalar("l1_ratio", self.l1_ratio)
        return super().bind(num_features, dtype)

    def penalty(self, theta: Array) -> Array:
        terms = self.l1_ratio * magnitude(theta) + (1 - self.l1_ratio) * theta * theta
        return (self._factors * terms).sum()

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        weight = weight * self._factors
        shrink = 1 + 2 * weight * (1 - self.l1_ratio)
        return _soft_threshold(theta, weight * self.l1_ratio) / shrink

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        absolute, square = xp.abs(theta + steps) - xp.abs(theta), steps * (2 * theta + steps)
        return self._factors * (self.l1_ratio * absolute + (1 - self.l1_ratio) * square)

    def growth(self, direction: Array) -> Array:
        size = self.omega * (self._factors * xp.abs(direction)).sum()
        return xp.where((self.l1_ratio == 1) | (size == 0), size, xp.inf)

    def split(self, theta: Array) -> tuple[Array, Regularizer]:
        quadratic = 2 * self.omega * (1 - self.l1_ratio) * self._factors * xp.ones_like(theta)
        return quadratic, replace(
            Lasso(0.0), omega=self.omega * self.l1_ratio, weights=self.weights
        )


def column_ridge(regularizer: Regularizer | None, num_scores: int) -> Ridge | None:
    """The `Ridge` that this is on its penalised columns, if Γ is diagonal and alike for classes."""
    if regularizer is None or not is_built_in(regularizer):
        return None
    ridge = regularizer._innermost()
    if isinstance(ridge, Ridge) and np.ndim(ridge.gamma) <= (num_scores == 1):
        return ridge
    return None
