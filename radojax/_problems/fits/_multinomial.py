"""The multinomial loss, which is the exp loss on rados that give each example a class."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jax import Array

from radojax._data import Design
from radojax._ground import compiled, dot, eps, logsumexp, ops, softmax, xp
from radojax._problems.fits._base import Point
from radojax._problems.fits._margins import Product
from radojax._problems.fits._rows import RowFit
from radojax.pairs import LOG_EXP


class MultinomialFit(RowFit):
    """Σ weights_i·(log Σ_k e^(z_ik) − Σ_k q_ik·z_ik). θ is a (d, K) matrix, flattened.

    Scores are measured from that of each row's likeliest label, whose slope is minus the sum of
    the others'. That keeps the digits of a probability near 1.
    """

    own: Array  # (m, K), 1 at the likeliest label and 0 elsewhere.
    others: Array  # (m, K), the label's probabilities q, but 0 at the likeliest.

    @classmethod
    def of(cls, design: Design, labels: Array, weights: Array, **fields: Any) -> Self:
        """From (m, K) rows of probabilities. A row's sum counts as a weight, as in optax."""
        totals, classes = labels.sum(1), xp.arange(labels.shape[1], dtype=np.int32)
        own = (labels.argmax(1).astype(np.int32)[None] == classes[:, None]).T.astype(labels.dtype)
        others = ((1 - own.T) * labels.T / totals[None]).T
        one = xp.ones((), labels.dtype)
        return cls(LOG_EXP, one, design, weights * totals, own, others, **fields)

    @property
    def num_scores(self) -> int:
        return self.own.shape[1]

    def margins(self, theta: Array) -> Array:
        return self.design.times(theta.reshape(-1, self.num_scores))

    def transpose_times(self, slopes: Array) -> Array:
        return self.design.transpose_times(slopes).ravel()

    def sizes(self) -> Array:
        return xp.repeat(super().sizes(), self.num_scores)

    def scaled(self, factors: Array) -> Self:
        return super().scaled(factors[:: self.num_scores])

    def _over_own(self, z: Array) -> Array:
        """By how much each class's score exceeds that of the example's own."""
        return z - (self.own * z).sum(1, keepdims=True)

    def _balanced(self, values: Array) -> Array:
        """The values, with that of each row's own class set to minus the sum of the others."""
        values = (1 - self.own) * values
        return values - self.own * values.sum(1, keepdims=True)

    def value(self, z: Array) -> Array:
        excess = self._over_own(z)
        return dot(self.weights, logsumexp(excess) - (self.others * excess).sum(1))

    def loss_at_zero(self) -> Array:
        return self.weights.sum() * float(np.log(self.num_scores))

    def _residuals(self, z: Array) -> Array:
        return self._balanced(softmax(z) - self.others)

    @compiled()
    def slopes(self, z: Array) -> Array:
        return self.weights[:, None] * self._residuals(z)

    def curvature(self, z: Array) -> Product:
        p = softmax(z)
        weighted = self.weights[:, None] * p

        def product(change: Array) -> Array:
            change = self._over_own(change)
            return weighted * (change - (p * change).sum(1, keepdims=True))

        return product

    def _from_pairs(self, block: Callable[[Array], Array]) -> Array:
        """The (d·K, d·K) matrix whose block for classes k ≠ l is −`block([k, l])`.

        Adding one vector to every class changes nothing, so each row of blocks sums to 0.
        """
        count, d = self.num_scores, self.design.shape[1]
        pairs = np.array(np.triu_indices(count, 1), np.int32).T
        differences = np.subtract(*np.eye(count, dtype=self.weights.dtype)[pairs.T])
        patterns = (differences[:, :, None] * differences[:, None]).reshape(len(pairs), -1)
        matrix = dot(ops.map(block, pairs).reshape(len(pairs), -1).T, xp.asarray(patterns))
        return matrix.reshape(d, d, count, count).transpose(0, 2, 1, 3).reshape(d * count, -1)

    def first_sample_share(self) -> float:
        return 1.0

    def hessian(self, z: Array, sample_share: Array) -> tuple[Array, Array]:
        p = softmax(z).T
        matrix = self._from_pairs(lambda k: self.design.gram(self.weights * p[k[0]] * p[k[1]]))
        return matrix, xp.ones_like(sample_share)

    def diagonal(self, z: Array) -> Array:
        p = softmax(z)
        complements = (1 - self.own) * (1 - p) - self.own * self._balanced(p)
        curvatures = self.weights[:, None] * p * complements
        return self.design.squares(curvatures).ravel()

    def score_products(self, point: Point) -> Array:
        r, weights = self._residuals(point.cache).T, self.weights * self._one_copy()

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
        rate = dot(self.weights, excess.max(1) - (self.others * excess).sum(1))
        return rate, (excess < 0).sum(dtype=np.int32)

    def _ray_rounding(self, direction: Array) -> Array:
        terms = self.design.term_sizes(direction.reshape(-1, self.num_scores))
        return 8 * eps(terms) * terms.max(1, keepdims=True)
