"""The multinomial loss, and Crammer and Singer's hinge."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
from jax import Array

from radojax._backend import compiled, dot, eps, largest, ops, ratio, remembered, replace, xp
from radojax._data import DenseDesign
from radojax._problems.losses._base import Point
from radojax._problems.losses._classes import ClassFit
from radojax._problems.losses._margins import Product

# A Newton step is dual feasible if it predicts that no probability falls by more than this share.
# On an exponential tail it predicts a fall of 100%.
_LARGEST_FALL = 0.8


_ABSENT = 64  # How far below the others' the score of a class with no rows is: e⁻⁶⁴ is 2e-28.
_SMALL_TABLE = 2**19  # Up to this value of m·d·K², one product forms the whole Hessian.


class _Softmax(NamedTuple):
    """(m, K) probabilities, and each row's log Σ e^z as its top score plus a rest."""

    probabilities: Array
    top: Array
    log_sum: Array

    @classmethod
    def of(cls, z: Array) -> "_Softmax":
        top = ops.stop_gradient(z.max(1))
        terms = xp.exp(z - top[:, None])
        total = terms.sum(1)
        terms *= (1 / total)[:, None]
        return cls(terms, top, xp.log(total))


class MultinomialFit(ClassFit):
    """Σ weights_i·(log Σ_k e^(z_ik) − Σ_k q_ik·z_ik), or with the hinge pair a max for the log Σ.

    A margin, which needs hard labels, is taken off each row's own score. Passes over the m×K scores
    cost as much as the products with X, so they work in place where they can.

    Attributes:
        offsets: (K,), added to every row's scores. They are 0 but for a class with no rows.
    """

    offsets: Array | None = dataclasses.field(default=None, kw_only=True)

    def without_absent_classes(self, column: int) -> tuple[Self, Array]:
        """The fit in the limit where a class with no rows has an intercept of −∞, to rounding.

        `column` is unpenalised, and is an intercept if it is constant. Also returns the (K,)
        weights in that column which stand for the offsets.
        """
        values, is_used = self.design.take_column(xp.int32(column)), self.weights > 0
        ends = (xp.where(is_used, side * values, -xp.inf).max() for side in (1, -1))
        high, low = map(self.layout.largest, ops.stop_gradient(tuple(ends)))
        labels = self.own[:, None] == xp.arange(self.num_scores, dtype=np.int32)[None]
        labels = labels if self.others is None else labels | (self.others > 0)
        counts = self.layout.total((labels & is_used[:, None]).sum(0, dtype=np.int32))
        is_absent = (counts == 0) & (high == -low) & (high != 0) & ((counts > 0).sum() > 1)
        depth = _ABSENT * (1 if self.margin is None else 1 + xp.abs(self.margin))
        offsets = ops.stop_gradient(-depth * is_absent.astype(high.dtype))
        return replace(self, offsets=offsets), ratio(offsets, high)

    def _offset(self, z: Array) -> Array:
        return z if self.offsets is None else z + self.offsets[None]

    @remembered
    def _last_softmax(self, arguments: Array) -> _Softmax:
        """A step needs it three times at the same scores. Keeping it saves a quarter of a fit."""
        return _Softmax.of(arguments)

    def _softmax(self, z: Array) -> _Softmax:
        return self._last_softmax(self._arguments(z))

    def probabilities(self, z: Array) -> Array:
        return self._softmax(z).probabilities

    def _arguments(self, z: Array) -> Array:
        return self._offset(z) if self.margin is None else self.violations(z)

    def violations(self, z: Array) -> Array:
        """(m, K): by how much each class breaks the margin; 0 for the example's own."""
        excess = self._over_own(self._offset(z))
        return excess if self.margin is None else ops.put(excess + self.margin, self.own, 0)

    def violation_changes(self, change: Array) -> Array:
        """What a change in the scores adds to the `violations`."""
        return self._over_own(change)

    def violation_slopes(self, multipliers: Array) -> Array:
        """The derivative of Σ multipliers·violations in the scores."""
        return self._balanced(1 * multipliers)

    def violation_hessian(self, shares: Array, weights: Array) -> Array:
        """Σ weights_i times the covariance of row i's violations' gradients, under its shares."""
        (m, d), count = self.design.shape, self.num_scores
        if not (isinstance(self.design, DenseDesign) and m * d * count**2 <= _SMALL_TABLE):
            return self._from_pairs(functools.partial(self._pair_block, shares.T, weights))
        # One product gives the blocks of all the pairs of classes.
        is_own, rows = np.eye(count, dtype=bool)[None], self.design.dense()
        pairs = xp.where(is_own, 0, (weights[:, None] * shares)[:, :, None] * shares[:, None])
        covariances = xp.where(is_own, pairs.sum(2, keepdims=True), -pairs)
        weighted = (covariances[:, :, None] * rows[:, None, :, None]).reshape(m, -1)
        return self.layout.total(dot(rows.T, weighted)).reshape(d * count, -1)

    def violation_diagonal(self, shares: Array, weights: Array) -> Array:
        """The diagonal of `violation_hessian`."""
        variances = weights[:, None] * shares * (1 - shares)
        return self.layout.total(self.design.squares(variances)).ravel()

    def violation_product(self, shares: Array, weights: Array) -> Product:
        """The product with `violation_hessian`."""
        weighted = weights[:, None] * shares

        def product(v: Array) -> Array:
            change = self.margins(v)
            change -= ops.row_dots(shares, change)[:, None]
            change *= weighted
            return self.transpose_times(change)

        return product

    def no_multipliers(self) -> Array:
        """(m, K): those of rows that violate nothing."""
        zeros = xp.zeros((self.num_scores, len(self.own)), self.weights.dtype).T
        return ops.put(zeros, self.own, 1)

    def only_rows(self, rows: Array | None) -> Self:
        """The fit to a back end's `subset` of the rows, whose labels are hard."""
        weights, own = (ops.take_rows(values, rows) for values in (self.weights, self.own))
        return replace(self, design=self.design.only_rows(rows), weights=weights, own=own)

    def _pair_block(self, by_class: Array, weights: Array, pair: Array) -> Array:
        first, second = by_class[pair[0]], by_class[pair[1]]
        weights = weights * first * second
        if not self.pair.smooth:
            # An interior-point step needs no exact matrix. Leaving out the pairs of two unlikely
            # classes changes a row's covariance by a few per cent at most, in any direction.
            weights = xp.where(xp.maximum(first, second) * self.num_scores > 0.03, weights, 0)
        return self.design.gram(weights)

    def value(self, z: Array) -> Array:
        if not self.pair.smooth:
            return dot(self.weights, largest(self.violations(z), 1))
        u = self._arguments(z)
        p, top, log_sum = self._last_softmax(u)
        terms = (top - ops.pick(u, self.own)) + log_sum

        def lost_digits(known: tuple[Array, Array]) -> Array:
            """log Σ rounds away the other classes' terms once they are far below the row's own."""
            others = xp.minimum(ops.put(1 * known[0], self.own, 0).sum(1), 0.5)
            return xp.where(others < 0.5, -xp.log1p(-others) - known[1], 0)

        is_tiny = dot(self.weights, terms) < self.weights.sum() / 16
        terms += ops.only_if(
            is_tiny, lost_digits, ops.stop_gradient((p, terms)), xp.zeros_like(terms)
        )
        if self.others is not None:
            terms -= self._label_scores(self._over_own(z))
        return dot(self.weights, terms)

    def _residuals(self, z: Array, weights: Array) -> Array:
        p = self.probabilities(z)
        return self._balanced(weights[:, None] * (p if self.others is None else p - self.others))

    @compiled()
    def slopes(self, z: Array) -> Array:
        return self._residuals(z, self.weights)

    def _log_changes(self, p: Array, change: Array) -> Array:
        """What a change in the scores adds to the log of each probability, to first order."""
        change = self._over_own(change)
        change -= ops.row_dots(p, change)[:, None]
        return change

    def curvature(self, z: Array) -> Product:
        p = self.probabilities(z)

        def product(change: Array) -> Array:
            change = self._log_changes(p, change)
            change *= p
            change *= self.weights[:, None]
            return change

        return product

    def curvature_along(self, z: Array, change: Array) -> Array:
        p = self.probabilities(z)
        change = self._log_changes(p, change)
        change *= change
        return self.layout.total(dot(self.weights, ops.row_dots(p, change)))

    def _feasible_rows(self, z: Array, change: Array) -> Array:
        # The model predicts the probabilities p·(1 + δ). While those are positive, their divergence
        # from p, which is what they add to the duality gap, is at most the model's gain Σ p·δ².
        p = self.probabilities(z)
        unseen = (p < xp.finfo(p.dtype).tiny) | (self.weights == 0)[:, None]
        return (self._log_changes(p, change) > -_LARGEST_FALL) | unseen

    def kronecker_factors(self, z: Array, sample_share: Array) -> tuple[Array, Array]:
        p = self.probabilities(z)
        shared = self.layout.total(dot(p.T * self.weights[None], p))
        shared = ops.plus_diagonal(shared, -ops.diagonal(shared))
        classes = ops.plus_diagonal(-shared, shared.sum(1))
        weights = self.weights * ops.row_dots(p, self._complements(p))
        features = self.layout.total(self.design.sampled_gram(weights, sample_share)[0])
        return features, ratio(classes, shared.sum())

    def _complements(self, p: Array) -> Array:
        """1 − p, without cancellation for each row's own class."""
        return ops.put(1 - p, self.own, ops.put(1 * p, self.own, 0).sum(1))

    def hessian(self, z: Array, sample_share: Array | None) -> tuple[Array, Array]:
        p = self.probabilities(z)
        return self.violation_hessian(p, self.weights), xp.ones((), z.dtype)

    def _own_curvatures(self, z: Array) -> Array:
        p = self.probabilities(z)
        curvatures = self._complements(p)
        curvatures *= p
        curvatures *= self.weights[:, None]
        return curvatures

    def score_products(self, point: Point, sampling: bool) -> Array:
        r = self._residuals(point.margins, xp.ones_like(self.weights)).T
        weights = self.weights * (self.weights if sampling else self._one_copy())

        def block(k: Array) -> Array:
            products = weights * r[k[0]] * r[k[1]]
            gram = self.design.gram
            return gram(xp.maximum(-products, 0)) - gram(xp.maximum(products, 0))

        return self._from_pairs(block)

    def ray_rates(self, z: Array, rounding: Array | None = None) -> tuple[Array, Array]:
        if rounding is None:  # Scores that all move together differ by their rounding alone.
            rounding = 8 * eps(z) * xp.abs(z).max(1, keepdims=True)
        excess = self._over_own(z) * xp.sign(self.weights)[:, None]
        excess = xp.where(xp.abs(excess) <= rounding, 0, excess)
        if self.offsets is not None:
            excess = xp.where(self.offsets[None] < 0, 0, excess)
        rate = dot(self.weights, excess.max(1) - self._label_scores(excess))
        return self.layout.total((rate, (excess < 0).sum(dtype=np.int32)))
