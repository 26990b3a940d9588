"""The multinomial loss, which is the exp loss on rados that give each example a class."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from radojax._backend import STATIC, compiled, dot, eps, ops, ratio, xp
from radojax._data import Design
from radojax._problems.losses._base import Point
from radojax._problems.losses._margins import Product
from radojax._problems.losses._rows import RowFit
from radojax.pairs import LOG_EXP

# The share of a probability that a step may be predicted to take. An exponential tail takes it all.
_LARGEST_FALL = 0.8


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


class MultinomialFit(RowFit):
    """Σ weights_i·(log Σ_k e^(z_ik) − Σ_k q_ik·z_ik). θ is a (d, K) matrix, flattened.

    Scores are measured from that of each row's likeliest label, whose slope is minus the sum of
    the others'. That keeps the digits of a probability near 1. Passes over the m×K scores cost as
    much as the products with X, so they work in place where they can.

    Attributes:
        own: (m,), each row's likeliest label.
        others: (m, K), the label's probabilities q, but 0 at the likeliest; None for hard labels.
    """

    own: Array
    others: Array | None
    num_classes: int = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, design: Design, labels: Array, count: int, weights: Array, **fields: Any) -> Self:
        """From (m,) class numbers as floats, or (m, K) probabilities. NaN in them spoils the loss.

        A row's sum of probabilities counts as a weight, as in optax.
        """
        if labels.ndim == 1:
            own, others = xp.where(labels > 0, labels, 0).astype(np.int32), None
            weights = weights + 0 * labels
        else:
            totals, own = labels.sum(1), labels.argmax(1).astype(np.int32)
            others, weights = ops.put(ratio(labels, totals[:, None]), own, 0), weights * totals
        mu = xp.ones((), labels.dtype)
        return cls(LOG_EXP, mu, design, weights, own, others, count, **fields)

    @property
    def num_scores(self) -> int:
        return self.num_classes

    def margins(self, theta: Array) -> Array:
        return self.design.times(theta.reshape(-1, self.num_scores))

    def transpose_times(self, slopes: Array) -> Array:
        return super().transpose_times(slopes).ravel()

    def sizes(self) -> Array:
        return xp.repeat(super().sizes(), self.num_scores)

    def scaled(self, factors: Array) -> Self:
        return super().scaled(factors[:: self.num_scores])

    @functools.cached_property
    def _softmax(self) -> Callable[[Array], _Softmax]:
        """A step needs the loss, its slopes and its curvature at the same scores."""
        return ops.remembering(_Softmax.of)

    def _over_own(self, z: Array) -> Array:
        """By how much each class's score exceeds that of the example's own."""
        return z - ops.pick(z, self.own)[:, None]

    def _balanced(self, buffer: Array) -> Array:
        """The values, with that of each row's own class set to minus the sum of the others."""
        buffer = ops.put(buffer, self.own, 0)
        return ops.put(buffer, self.own, -buffer.sum(1))

    def _label_scores(self, excess: Array) -> Array | float:
        """Σ_k q_ik·z_ik, for scores that are measured from each row's own."""
        return 0.0 if self.others is None else ops.row_dots(self.others, excess)

    def value(self, z: Array) -> Array:
        _, top, log_sum = self._softmax(z)
        terms = (top - ops.pick(z, self.own)) + log_sum
        if self.others is not None:
            terms -= self._label_scores(self._over_own(z))
        return dot(self.weights, terms)

    def loss_at_zero(self) -> Array:
        return self.layout.total(self.weights.sum()) * float(np.log(self.num_scores))

    def _residuals(self, z: Array, weights: Array) -> Array:
        p = self._softmax(z).probabilities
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
        p = self._softmax(z).probabilities

        def product(change: Array) -> Array:
            change = self._log_changes(p, change)
            change *= p
            change *= self.weights[:, None]
            return change

        return product

    def curvature_along(self, z: Array, change: Array) -> Array:
        p = self._softmax(z).probabilities
        change = self._log_changes(p, change)
        change *= change
        return self.layout.total(dot(self.weights, ops.row_dots(p, change)))

    def _feasible_rows(self, z: Array, change: Array) -> Array:
        # The model predicts the probabilities p·(1 + δ). While those are positive, their divergence
        # from p, which is what they add to the duality gap, is at most the model's gain Σ p·δ².
        p = self._softmax(z).probabilities
        unseen = (p < xp.finfo(p.dtype).tiny) | (self.weights == 0)[:, None]
        return (self._log_changes(p, change) > -_LARGEST_FALL) | unseen

    def kronecker_factors(self, z: Array, sample_share: Array) -> tuple[Array, Array]:
        """G (d, d) and C (K, K), whose Kronecker product is near the Hessian."""
        p = self._softmax(z).probabilities
        shared = self.layout.total(dot(p.T * self.weights[None], p))
        shared = ops.plus_diagonal(shared, -ops.diagonal(shared))
        classes = ops.plus_diagonal(-shared, shared.sum(1))
        weights = self.weights * ops.row_dots(p, self._complements(p))
        features = self.layout.total(self.design.sampled_gram(weights, sample_share)[0])
        return features, ratio(classes, shared.sum())

    def _complements(self, p: Array) -> Array:
        """1 − p, with its digits for the own class."""
        return ops.put(1 - p, self.own, ops.put(1 * p, self.own, 0).sum(1))

    def _from_pairs(self, block: Callable[[Array], Array]) -> Array:
        """The (d·K, d·K) matrix whose block for classes k ≠ l is −`block([k, l])`.

        Adding one vector to every class changes nothing, so each row of blocks sums to 0.
        """
        count, d = self.num_scores, self.design.shape[1]
        upper = np.triu_indices(count, 1)
        numbers = np.zeros((count, count), np.int32)
        numbers[upper] = np.arange(len(upper[0]))
        blocks = self.layout.total(ops.map(block, np.array(upper, np.int32).T))
        is_own = np.eye(count, dtype=bool)[:, :, None, None]
        blocks = xp.where(is_own, 0, blocks[numbers + numbers.T])
        blocks = xp.where(is_own, blocks.sum(1, keepdims=True), -blocks)
        return blocks.transpose(2, 0, 3, 1).reshape(d * count, -1)

    def first_sample_share(self) -> float:
        return 1.0

    def hessian(self, z: Array, sample_share: Array) -> tuple[Array, Array]:
        p = self._softmax(z).probabilities.T
        matrix = self._from_pairs(lambda k: self.design.gram(self.weights * p[k[0]] * p[k[1]]))
        return matrix, xp.ones_like(sample_share)

    def _own_curvatures(self, z: Array) -> Array:
        """(m, K): the second derivative in each score alone."""
        p = self._softmax(z).probabilities
        curvatures = self._complements(p)
        curvatures *= p
        curvatures *= self.weights[:, None]
        return curvatures

    def diagonal(self, z: Array) -> Array:
        return self.layout.total(self.design.squares(self._own_curvatures(z))).ravel()

    def own_products(self, point: Point, v: Array) -> Array:
        curvatures = self._own_curvatures(point.margins)
        curvatures *= self.design.times(v)[:, None]
        return self.transpose_times(curvatures).reshape(len(v), -1)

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
        rate = dot(self.weights, excess.max(1) - self._label_scores(excess))
        return self.layout.total((rate, (excess < 0).sum(dtype=np.int32)))

    def _ray_rounding(self, direction: Array) -> Array:
        terms = self.design.term_sizes(direction.reshape(-1, self.num_scores))
        return 8 * eps(terms) * terms.max(1, keepdims=True)
