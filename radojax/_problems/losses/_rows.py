"""What the fits to weighted rows share, whatever the number of classes."""

import abc
import dataclasses

import numpy as np
from jax import Array

from radojax._backend import AnyArray, compiled, ops, ratio, xp
from radojax._data import DenseDesign
from radojax._problems.losses._base import Point
from radojax._problems.losses._margins import MarginFit

# A sample of this many rows for each feature estimates the Hessian to about 20%. Tables with fewer
# rows than the second number are never sampled.
_ROWS_PER_FEATURE, _LEAST_SAMPLE = 100, 2**14


class RowFit(MarginFit):
    """A weighted sum of one loss for each row.

    Attributes:
        weights: (m,), each row's sample weight times its class's weight.
        class_weights: (m,), the second factor alone, or None. Unlike the first, it is no count of
            copies, which matters to standard errors.
    """

    weights: Array
    class_weights: Array | None = dataclasses.field(default=None, kw_only=True)

    @abc.abstractmethod
    def ray_rates(self, z: Array, rounding: Array | None = None) -> tuple[Array, Array]:
        """The loss's slope far along margins z, rounded up, and how many examples they separate."""

    @abc.abstractmethod
    def _ray_rounding(self, direction: Array) -> Array:
        """How far rounding may move a direction's margins."""

    def rounded_ray_rates(self, directions: Array) -> tuple[Array, Array]:
        """`ray_rates` of (k, d) directions, with margins within rounding of 0 taken as 0."""
        return ops.map(lambda v: self.ray_rates(self.margins(v), self._ray_rounding(v)), directions)

    def is_unbounded_along(self, point: Point, growth: Array) -> Array:
        return is_unbounded(self.pair.facts.never_flat, *self.ray_rates(point.margins), growth)

    def is_unbounded_along_each(self, directions: Array, growths: Array) -> Array:
        return is_unbounded(
            self.pair.facts.never_flat, *self.rounded_ray_rates(directions), growths
        )

    def first_sample_share(self) -> float:
        m, d = self.design.shape
        if not isinstance(self.design, DenseDesign):
            return 1.0
        return min(max(_LEAST_SAMPLE, _ROWS_PER_FEATURE * d) / m, 1.0)

    def variance_shares(self) -> Array | float:
        rows = self.design.sample()
        if rows is None:
            return 1.0
        used = (rows != 0).any(1, keepdims=True)
        rows = ratio(rows, xp.abs(rows).max(0, keepdims=True))
        # Measured from one of its own entries, a constant column has a scatter of exactly 0.
        gaps = xp.where(used, rows - rows[used[:, 0].argmax()][None], 0)
        mean = ratio(gaps.sum(0), used.sum(dtype=rows.dtype))
        scatter = xp.where(used, xp.square(gaps - mean[None]), 0).sum(0)
        shares = xp.where(scatter > 0, ratio(scatter, (rows * rows).sum(0)), 1)
        return xp.repeat(-self.layout.largest(-shares), self.num_scores)

    def _one_copy(self) -> AnyArray:
        """The weight of one copy of each row."""
        return np.ones((), self.weights.dtype) if self.class_weights is None else self.class_weights


@compiled(0)
def is_unbounded(never_flat: bool, rate: Array, num_separated: Array, growth: Array) -> Array:
    """Whether an objective has no minimiser along a ray, from `ray_rates` and the penalty's slope.

    Either its slope is negative, or it is 0 and a strictly decreasing loss approaches its infimum.
    """
    creeps = never_flat & (rate == 0) & (growth == 0) & (num_separated > 0)
    return (rate + growth < 0) | creeps
