"""A regularizer as the solvers use it."""

import math
from typing import NamedTuple

from jax import Array

from radojax._backend import compiled, dot, ops, xp
from radojax.regularizers import Lasso, LInf, Regularizer, is_built_in


class Penalty(NamedTuple):
    """ω·Ω in scaled coordinates, split into ½θᵀQθ and a non-smooth rest that has a prox."""

    whole: Regularizer | None
    quadratic: Array
    rest: Regularizer | None
    units: Array

    @staticmethod
    @compiled()
    def of(regularizer: Regularizer | None, units: Array) -> "Penalty":
        if regularizer is None:
            return Penalty(None, xp.zeros_like(units), None, units)
        quadratic, rest = regularizer.split(units)
        rows, columns = (units, units) if quadratic.ndim == 1 else (units[:, None], units[None])
        # The barrier stops XLA from squaring the units first, which could overflow.
        return Penalty(regularizer, ops.barrier(quadratic / rows) / columns, rest, units)

    @compiled()
    def __call__(self, theta: Array) -> Array:
        return self.ridge(theta) + self.rest_value(theta)

    def ridge(self, theta: Array) -> Array:
        """½θᵀQθ."""
        return (theta * self.apply(theta)).sum() / 2

    def rest_value(self, theta: Array) -> Array:
        if self.rest is None:
            return xp.zeros((), theta.dtype)
        return self.rest.omega * self.rest.penalty(theta / self.units)

    def apply(self, theta: Array) -> Array:
        """Qθ."""
        return self.quadratic * theta if self.quadratic.ndim == 1 else dot(self.quadratic, theta)

    def added_to(self, hessian: Array) -> Array:
        """`hessian` + Q."""
        full = self.quadratic.ndim == 2
        return hessian + self.quadratic if full else ops.plus_diagonal(hessian, self.quadratic)

    def plus_ridge(self, diagonal: Array) -> "Penalty":
        """The penalty with more on the diagonal of Q."""
        if self.quadratic.ndim == 2:
            return self._replace(quadratic=ops.plus_diagonal(self.quadratic, diagonal))
        return self._replace(quadratic=self.quadratic + diagonal)

    def diagonal(self) -> Array:
        return self.quadratic if self.quadratic.ndim == 1 else xp.diagonal(self.quadratic)

    def costs(self) -> Array:
        """The c for which the rest is at least c_k·|θ_k| for every k; 0 where none is known."""
        zeros = xp.zeros_like(self.units)
        if self.rest is None or not is_built_in(self.rest):
            return zeros
        return self.rest.omega * self.rest.coordinate_costs(zeros, 1 / self.units)

    def dual_exponent(self) -> float | None:
        """∞ if the rest is the ℓ1 norm of `costs`·θ, and 1 if it is their ℓ∞ norm."""
        if self.rest is None or not is_built_in(self.rest):
            return None
        return {Lasso: math.inf, LInf: 1.0}.get(type(self.rest._innermost()))

    def metric(self, curvature: Array) -> Array:
        """The diagonal metric nearest to `curvature` in which `prox` works."""
        return curvature if self.rest is None else self.rest.metric(curvature)

    def prox(self, theta: Array, metric: Array) -> Array:
        """The minimiser of ½ Σ metric_k·(x_k − θ_k)² plus the rest."""
        if self.rest is None:
            return theta
        if self.rest.is_norm:
            # A norm is homogeneous, so the units enter the metric unsquared and cannot overflow.
            return self.rest.scaled_prox(theta, metric * self.units)
        return self.units * self.rest.scaled_prox(theta / self.units, metric * self.units**2)

    def proximal_step(self, theta: Array, gradient: Array, curvature: Array) -> tuple[Array, Array]:
        """The end of a proximal gradient step, and the rest's subgradient there."""
        metric = self.metric(curvature)
        shifted = theta - gradient / metric
        end = self.prox(shifted, metric)
        return end, metric * (shifted - end)

    @compiled()
    def growth(self, direction: Array) -> Array:
        """The slope of ω·Ω far along a direction, or an upper bound on it."""
        if self.whole is None:
            return xp.zeros((), direction.dtype)
        return xp.asarray(self.whole.growth(direction / self.units), direction.dtype)
