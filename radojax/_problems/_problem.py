"""A data fit with its penalty."""

from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import dot, eps, ops, xp
from radojax._problems._penalty import Penalty
from radojax._problems._scaling import Scaling
from radojax._problems.losses import DataFit, MarginFit, MultinomialFit, Point
from radojax.regularizers import Regularizer, column_ridge, unpenalized_columns


class Problem(NamedTuple):
    """Minimise the fit's loss plus the penalty, in the scaling's coordinates.

    Attributes:
        entry_rounding: the relative rounding error of each column's entries, in units of eps. It
            exceeds 1 where an offset was subtracted from entries that were already rounded.
    """

    fit: DataFit
    penalty: Penalty
    scaling: Scaling
    loss_at_zero: Array
    entry_rounding: Array | None = None

    @classmethod
    def of(cls, fit: DataFit, regularizer: Regularizer | None, scaling: Scaling) -> "Problem":
        """From a fit whose columns are centred as the scaling says, but not yet scaled."""
        fit = fit.scaled(scaling.factors / ops.stop_gradient(fit.mu))
        penalty = _penalty(fit, regularizer, scaling)
        return cls(fit, penalty, scaling, ops.stop_gradient(fit.loss_at_zero()))

    @property
    def margin_fit(self) -> MarginFit:
        """The fit, for a method that needs its rows at hand."""
        assert isinstance(self.fit, MarginFit)
        return self.fit

    @property
    def regularizer(self) -> Regularizer:
        """The whole ω·Ω, for a method that needs one."""
        assert self.penalty.whole is not None
        return self.penalty.whole

    def with_omega(self, omega: Array) -> "Problem":
        return self._replace(
            penalty=_penalty(self.fit, self.regularizer.with_omega(omega), self.scaling)
        )

    def objective(self, point: Point) -> Array:
        return self.fit.loss(point) + self.penalty(point.theta)

    def gradient(self, theta: Array, slopes: Array) -> Array:
        """That of the ridge at θ, plus a loss with these slopes in the margins."""
        return self.penalty.apply(theta) + self.margin_fit.transpose_times(slopes)

    def scale(self, objective: Array) -> Array:
        """The size that decreases are relative to: the objective's own, however small.

        It has a floor in two cases. With no penalty, the least objective may be 0. And the squares
        of residuals that are mere rounding errors cannot be lowered.
        """
        floor: Array | float = eps(objective) ** 0.5
        if self.penalty.whole is not None:
            least = 4096 * eps(objective) * self.fit.pair.facts.quadratic
            floor = xp.where(self.penalty.whole.omega > 0, least, floor)
        return self._size(objective) + floor * xp.abs(self.loss_at_zero)

    def has_vanished(self, objective: Array) -> Array:
        """Whether the objective is so small that it may be tending to 0 along a ray."""
        return xp.abs(objective) < eps(objective) ** 0.5 * xp.abs(self.loss_at_zero)

    def noise(self, theta: Array, objective: Array, curvature: Array) -> Array:
        """How far rounding, in the margins and in their sum, can move the objective."""
        margins = xp.sqrt((curvature * theta * theta).sum())
        return 4 * eps(theta) * (self._size(objective) + margins)

    def _unshifted_columns(self) -> np.ndarray:
        """The columns whose weights sum to 0 over the classes, at some optimum.

        The loss ignores a number that is added to all of them. So does a penalty that leaves the
        column free, and a plain ridge is least without it.
        """
        regularizer, count = self.penalty.whole, self.fit.num_scores
        is_free = unpenalized_columns(regularizer, self.scaling.width, count)
        return is_free | (column_ridge(regularizer, count) is not None)

    def without_shifts(self, theta: Array) -> Array:
        """Weights that sum to 0 over the classes, in the columns where the optimum's do."""
        if (count := self.fit.num_scores) == 1:
            return theta
        matrix = theta.reshape(-1, count)
        if isinstance(self.fit, MultinomialFit) and self.fit.offsets is not None:
            has_rows = (self.fit.offsets == 0).astype(theta.dtype)
            means = xp.where(self._unshifted_columns(), dot(matrix, has_rows) / has_rows.sum(), 0)
            return (matrix - means[:, None] * has_rows[None]).ravel()
        shares = (self._unshifted_columns() / count).astype(theta.dtype)[:, None]
        return (matrix - shares * matrix.sum(1, keepdims=True)).ravel()

    def shift_curvatures(self, diagonal: Array) -> Array:
        """A curvature for each such column's shift, along which the Hessian is nearly singular."""
        means = diagonal.reshape(-1, self.fit.num_scores).mean(1)
        return xp.where(self._unshifted_columns(), means, 0)

    def pinned(self, hessian: Array) -> Array:
        """The Hessian made definite by the `shift_curvatures`, which do not move the optimum."""
        if (count := self.fit.num_scores) == 1:
            return hessian
        sizes = xp.diag(self.shift_curvatures(ops.diagonal(hessian)) / count)
        by_column = hessian.reshape(len(sizes), count, -1)
        return (by_column + xp.repeat(sizes, count, 1)[:, None]).reshape(hessian.shape)

    def _size(self, objective: Array) -> Array:
        return xp.abs(objective) + (xp.abs(self.loss_at_zero) if self.fit.cancels else 0)


def _penalty(fit: DataFit, regularizer: Regularizer | None, scaling: Scaling) -> Penalty:
    """With a ridge on the free weights of a class with no rows, which the loss does not see."""
    penalty = Penalty.of(regularizer, scaling.units)
    if not isinstance(fit, MultinomialFit) or fit.offsets is None:
        return penalty
    is_free = unpenalized_columns(regularizer, scaling.width, fit.num_scores)
    is_idle = (is_free[:, None] & (fit.offsets < 0)[None]).ravel()
    ridge = xp.where(is_idle, ops.stop_gradient(fit.layout.total(fit.weights.mean())), 0)
    return penalty.plus_ridge(ridge)
