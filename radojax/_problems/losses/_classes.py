"""What the fits to K classes share."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Self

import numpy as np
from jax import Array

from radojax._backend import STATIC, Layout, eps, host_array, ops, ratio, xp
from radojax._data import Design
from radojax._problems.losses._base import Point
from radojax._problems.losses._rows import RowFit
from radojax.pairs import LOG_EXP, LossPair


class ClassFit(RowFit):
    """A weighted sum of losses of K scores each. θ is a (d, K) matrix, flattened.

    Scores are taken relative to that of each row's likeliest label, whose slope is then minus the
    sum of the others'. This avoids cancellation in 1 − p when p is near 1.

    Attributes:
        own: (m,), each row's likeliest label.
        others: (m, K), the label's probabilities q, but 0 at the likeliest; None for hard labels.
    """

    own: Array
    others: Array | None
    num_classes: int = dataclasses.field(metadata=STATIC)
    margin: Array | None = None

    @classmethod
    def of(
        cls,
        design: Design,
        labels: Array,
        count: int,
        weights: Array,
        *,
        pair: LossPair = LOG_EXP,
        margin: Array | None = None,
        layout: Layout = Layout(),  # noqa: B008 (immutable)
        class_weights: Array | None = None,
    ) -> Self:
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
        return cls(
            pair,
            mu,
            design,
            weights,
            own,
            others,
            count,
            margin,
            layout=layout,
            class_weights=class_weights,
        )

    @abc.abstractmethod
    def kronecker_factors(self, z: Array, sample_share: Array) -> tuple[Array, Array]:
        """G (d, d) and C (K, K), whose Kronecker product is near the Hessian."""

    @abc.abstractmethod
    def _own_curvatures(self, z: Array) -> Array:
        """(m, K): the second derivative in each score alone."""

    def loss_at_zero(self) -> Array:
        if self.pair is LOG_EXP and self.margin is None:
            return self.layout.total(self.weights.sum()) * math.log(self.num_scores)
        zeros = xp.zeros((len(self.own), self.num_scores), self.weights.dtype)
        return self.layout.total(self.value(zeros))

    def diagonal(self, z: Array) -> Array:
        return self.layout.total(self.design.squares(self._own_curvatures(z))).ravel()

    def own_products(self, point: Point, v: Array) -> Array:
        curvatures = self._own_curvatures(point.margins)
        curvatures *= self.design.times(v)[:, None]
        return self.transpose_times(curvatures).reshape(len(v), -1)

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

    def _from_pairs(self, block: Callable[[Array], Array]) -> Array:
        """The (d·K, d·K) matrix whose block for classes k ≠ l is −`block([k, l])`.

        Adding one vector to every class changes nothing, so each row of blocks sums to 0.
        """
        count, d = self.num_scores, self.design.shape[1]
        upper = np.triu_indices(count, 1)
        numbers = np.zeros((count, count), np.int32)
        numbers[upper] = 1 + np.arange(len(upper[0]))
        blocks = self.layout.total(ops.map(block, host_array(upper, np.int32).T))
        blocks = xp.concatenate([xp.zeros_like(blocks[:1]), -blocks])[numbers + numbers.T]
        blocks = ops.overwrite(blocks, (np.arange(count, dtype=np.int32),) * 2, -blocks.sum(1))
        return blocks.transpose(2, 0, 3, 1).reshape(d * count, -1)

    def first_sample_share(self) -> float:
        return 1.0

    def _ray_rounding(self, direction: Array) -> Array:
        terms = self.design.term_sizes(direction.reshape(-1, self.num_scores))
        return 8 * eps(terms) * terms.max(1, keepdims=True)
