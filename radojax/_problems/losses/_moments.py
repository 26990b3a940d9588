"""The fit to the exact moments of all the rados."""

from typing import Self

from jax import Array

from radojax._backend import dot, eps, ops, replace, xp
from radojax._data import design_of
from radojax._problems.losses._base import Point
from radojax._problems.losses._margins import Product
from radojax._problems.losses._rados import ROUNDING_UNITS, AggregateFit
from radojax.pairs import LossPair, RadoRay, moment_loss
from radojax.rados import Moments

_LEAST_VARIANCE = 16  # Units of rounding.


class MomentFit(AggregateFit):
    """A rado loss that the mean and covariance determine.

    Its vector of "margins" is the mean rado's margin, followed by θ itself.
    """

    covariance: Array

    @classmethod
    def of(cls, moments: Moments, pair: LossPair, mu: Array) -> "MomentFit":
        return cls(
            pair, mu, design_of(moments.center[None]), moments.total_weight, moments.covariance
        )

    def sizes(self) -> Array:
        spreads = xp.sqrt(xp.abs(xp.diagonal(ops.stop_gradient(self.covariance))))
        return xp.maximum(spreads, super().sizes() / xp.sqrt(self.total_weight))

    def scaled(self, factors: Array) -> Self:
        covariance = self.covariance * factors[:, None] * factors[None]
        return replace(super().scaled(factors), covariance=covariance)

    def margins(self, theta: Array) -> Array:
        return xp.concatenate([self.design.times(theta), theta])

    def transpose_times(self, slopes: Array) -> Array:
        return self.design.transpose_times(slopes[:1]) + slopes[1:]

    def value(self, z: Array) -> Array:
        z = self._in_mu(z)
        variance = dot(z[1:], dot(self.covariance, z[1:]))
        # Rounding can leave the covariance indefinite, which would make the objective unbounded
        # below. So the variance has a floor at its own rounding error.
        rounding = eps(z) * dot(z[1:] * z[1:], xp.abs(xp.diagonal(self.covariance)))
        least = _LEAST_VARIANCE * rounding
        variance = xp.where(variance < least, least, variance)
        return moment_loss(self.pair, z[0], variance, self.total_weight)

    def loss_at_zero(self) -> Array:
        return self.value(xp.zeros(len(self.covariance) + 1, self.covariance.dtype))

    def _rates(self) -> tuple[Array, Array]:
        """The loss is linear in the mean and in the variance; these are its two slopes."""
        zero, one = xp.zeros_like(self.mu), xp.ones_like(self.mu)
        return moment_loss(self.pair, one, zero, zero), moment_loss(self.pair, zero, one, zero)

    def _per_variance(self) -> Array:
        return 2 * self._in_mu(self._in_mu(self._rates()[1]))

    def slopes(self, z: Array) -> Array:
        return ops.set_at(self.curvature(z)(z), 0, self._in_mu(self._rates()[0]))

    def curvature(self, z: Array) -> Product:
        rate, zero = self._per_variance(), xp.zeros_like(z[:1])
        return lambda change: xp.concatenate([zero, rate * dot(self.covariance, change[1:])])

    def hessian(self, z: Array, sample_share: Array | None) -> tuple[Array, Array]:
        return self._per_variance() * self.covariance, xp.ones_like(self.mu)

    def diagonal(self, z: Array) -> Array:
        return self._per_variance() * xp.diagonal(self.covariance)

    def dual_feasible_products(
        self, start: Point, end: Point, directions: Array
    ) -> tuple[Array, Array]:
        products, energies = super().dual_feasible_products(start, end, directions)
        # There are no rows to measure again, so curvature below the covariance's rounding error
        # counts as 0.
        rounding = 8 * eps(energies) * dot(directions * directions, self.diagonal(start.margins))
        return products, xp.where(energies > rounding, energies, 0)

    def _ray(self, direction: Array, z: Array) -> RadoRay:
        rounding = ROUNDING_UNITS * eps(z) * self.design.term_sizes(direction)[0]
        # On all the rados, only a loss that ignores the variance can be unbounded below.
        return RadoRay(z[0], xp.full(1, xp.inf, z.dtype), rounding, rounding)
