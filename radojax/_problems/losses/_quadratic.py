"""The square and linear losses in K classes."""

import numpy as np
from jax import Array

from radojax._backend import dot, eps, ops, xp
from radojax._problems.losses._classes import ClassFit
from radojax._problems.losses._margins import Product
from radojax.pairs import SQUARE_MEAN_VARIANCE, class_forms


class QuadraticClassFit(ClassFit):
    """A quadratic loss of the centred scores, so all classes share one Gram matrix."""

    def _shares(self) -> Array:
        """(m, K): the labels' probabilities."""
        if self.others is None:
            return ops.put(xp.zeros((self.num_scores, len(self.own)), self.mu.dtype).T, self.own, 1)
        return ops.put(1 * self.others, self.own, 1 - self.others.sum(1))

    def _at_zero(self) -> tuple[Array, Array]:
        """The two-class loss's slope and curvature at a margin of 0, each times K/(K − 1)."""
        u = xp.zeros_like(self.mu) if self.margin is None else -self.margin
        factor = self.num_scores / (self.num_scores - 1)
        slope, curvature = self.pair.slopes_at(u, self.mu), self.pair.curvatures_at(u, self.mu)
        return factor * slope, factor * curvature

    def loss_at_zero(self) -> Array:
        u = xp.zeros_like(self.mu) if self.margin is None else -self.margin
        return self.layout.total(self.weights.sum()) * self.pair.terms_at(u, self.mu)

    def value(self, z: Array) -> Array:
        if self.others is None and self.pair is SQUARE_MEAN_VARIANCE:  # Half the passes of `soft`.
            count, target = self.num_scores, 1 if self.margin is None else 1 + self.margin
            errors = _centred(z - target * self._shares())
            return count / (count - 1) * dot(self.weights, ops.row_dots(errors, errors))
        return dot(self.weights, class_forms(self.pair).soft(z, self._shares(), self.margin))

    def slopes(self, z: Array) -> Array:
        slope, curvature = self._at_zero()
        return self.weights[:, None] * _centred(slope * self._shares() + curvature * z)

    def curvature(self, z: Array) -> Product:
        weights = self._at_zero()[1] * self.weights[:, None]
        return lambda change: weights * _centred(change)

    def curvature_along(self, z: Array, change: Array) -> Array:
        return self.layout.total((change * self.curvature(z)(change)).sum())

    def shared_block(self) -> Array:
        """(d, d): each class's Hessian, among weights that sum to 0 over the classes."""
        return self.layout.total(self.design.gram(self._at_zero()[1] * self.weights))

    def kronecker_factors(self, z: Array, sample_share: Array | None) -> tuple[Array, Array]:
        count, gram = self.num_scores, self.shared_block()
        return (count - 1) * gram, xp.asarray((np.eye(count) - 1 / count) / (count - 1), z.dtype)

    def hessian(self, z: Array, sample_share: Array | None) -> tuple[Array, Array]:
        return xp.kron(*self.kronecker_factors(z, sample_share)), xp.ones((), z.dtype)

    def _own_curvatures(self, z: Array) -> Array:
        return (
            xp.ones_like(z)
            * ((1 - 1 / self.num_scores) * self._at_zero()[1] * self.weights)[:, None]
        )

    def ray_rates(self, z: Array, rounding: Array | None = None) -> tuple[Array, Array]:
        # Only the linear loss can be unbounded below, and its slopes are constant.
        rates = self.slopes(z) * z
        allowance = 8 * eps(z) * xp.abs(rates)
        if rounding is not None:
            allowance += xp.abs(self.slopes(z)) * rounding
        return self.layout.total(((rates + allowance).sum(), xp.zeros((), np.int32)))


def _centred(scores: Array) -> Array:
    return scores - scores.sum(1, keepdims=True) / scores.shape[1]
