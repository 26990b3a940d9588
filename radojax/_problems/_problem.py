"""A data fit with its penalty."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._ground import compiled, dot, eps, plus_diagonal
from radojax._problems._fit import DataFit, Point
from radojax._problems._frame import Frame
from radojax.regularizers import Regularizer


class Penalty(NamedTuple):
    """ω·Ω in a frame's units: ½θᵀQθ, which solvers treat with the loss, and a rest with a prox."""

    whole: Regularizer | None
    quadratic: Array
    rest: Regularizer | None
    units: Array

    @staticmethod
    @compiled()
    def of(regularizer: Regularizer | None, units: Array) -> "Penalty":
        if regularizer is None:
            return Penalty(None, jnp.zeros_like(units), None, units)
        quadratic, rest = regularizer.split(units)
        rows, columns = (units, units) if quadratic.ndim == 1 else (units[:, None], units[None])
        # The barrier stops XLA from squaring the units first, which could overflow.
        return Penalty(
            regularizer, jax.lax.optimization_barrier(quadratic / rows) / columns, rest, units
        )

    @compiled()
    def __call__(self, theta: Array) -> Array:
        return (theta * self.apply(theta)).sum() / 2 + self.rest_value(theta)

    def rest_value(self, theta: Array) -> Array:
        if self.rest is None:
            return jnp.zeros((), theta.dtype)
        return self.rest.omega * self.rest.penalty(theta / self.units)

    def apply(self, theta: Array) -> Array:
        """Qθ."""
        return self.quadratic * theta if self.quadratic.ndim == 1 else dot(self.quadratic, theta)

    def added_to(self, hessian: Array) -> Array:
        """`hessian` + Q."""
        full = self.quadratic.ndim == 2
        return hessian + self.quadratic if full else plus_diagonal(hessian, self.quadratic)

    def diagonal(self) -> Array:
        return self.quadratic if self.quadratic.ndim == 1 else jnp.diagonal(self.quadratic)

    def metric(self, curvature: Array) -> Array:
        """The diagonal metric nearest to `curvature` in which `prox` works."""
        return curvature if self.rest is None else self.rest.metric(curvature)

    def prox(self, theta: Array, metric: Array) -> Array:
        """The minimiser of ½ Σ metric_k·(x_k − θ_k)² plus the rest."""
        if self.rest is None:
            return theta
        if self.rest.is_norm:
            # The units move into the metric unsquared, where they cannot overflow.
            return self.rest.scaled_prox(theta, metric * self.units)
        return self.units * self.rest.scaled_prox(theta / self.units, metric * self.units**2)

    @compiled()
    def growth(self, direction: Array) -> Array:
        """The slope of ω·Ω far along a direction, or an upper bound on it."""
        if self.whole is None:
            return jnp.zeros((), direction.dtype)
        return jnp.asarray(self.whole.growth(direction / self.units), direction.dtype)


class Problem(NamedTuple):
    """Minimise the fit's loss plus the penalty, over the frame's coordinates."""

    fit: DataFit
    penalty: Penalty
    frame: Frame
    loss_at_zero: Array

    @classmethod
    def of(cls, fit: DataFit, regularizer: Regularizer | None, frame: Frame) -> "Problem":
        """From a fit whose columns are centred as the frame says, but not yet scaled."""
        fit = fit.scaled(1 / (frame.units * jax.lax.stop_gradient(fit.mu)))
        return cls(fit, Penalty.of(regularizer, frame.units), frame, fit.loss_at_zero())

    def objective(self, point: Point) -> Array:
        return self.fit.loss(point) + self.penalty(point.theta)

    def scale(self, objective: Array) -> Array:
        """What a decrease is measured against: the objective, unless that is all but 0."""
        return self._size(objective) + eps(objective) ** 0.5 * jnp.abs(self.loss_at_zero)

    def noise(self, theta: Array, objective: Array, curvature: Array) -> Array:
        """How far rounding, in the margins and in their sum, can move the objective."""
        margins = jnp.sqrt((curvature * theta * theta).sum())
        return 4 * eps(theta) * (self._size(objective) + margins)

    def _size(self, objective: Array) -> Array:
        return jnp.abs(objective) + (jnp.abs(self.loss_at_zero) if self.fit.cancels else 0)
