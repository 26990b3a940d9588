"""The fits to a set of rados, and to the moments of all of them."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from radojax._data import Dense
from radojax._ground import dot, eps, replace
from radojax._problems._fit import MarginFit, Point
from radojax.objectives import moment_loss, split_loss
from radojax.pairs import LossPair, RadoRay
from radojax.rados import Moments, Rados

# A margin of a rado is a sum of d terms, each of which is itself a rounded sum.
_ROUNDING_UNITS = 32


class _Aggregates(MarginFit):
    """Margin 0 is the mean rado's."""

    total_weight: Any

    cancels = True

    @abc.abstractmethod
    def _ray(self, direction: Array, z: Array) -> RadoRay: ...

    def falls_along(self, point: Point, growth: Array) -> Array:
        assert self.pair.facts.falls_on_rados is not None
        return self.pair.facts.falls_on_rados(self._ray(*point), growth)

    def falls_along_each(self, directions: Array, growths: Array) -> Array:
        return jax.vmap(lambda v, growth: self.falls_along(self.at(v), growth))(directions, growths)


class RadoFit(_Aggregates):
    """A pair's rado loss. After the mean rado's margin come the others, measured from it."""

    @classmethod
    def of(cls, rados: Rados, pair: LossPair, mu: Array) -> "RadoFit":
        mean = rados.offsets.mean(0, keepdims=True)
        rows = jnp.concatenate([rados.center[None] + mean, rados.offsets - mean])
        return cls(pair, mu, Dense(rows), rados.num_examples)

    @property
    def non_negative(self) -> bool:
        return False

    @property
    def may_fall_for_ever(self) -> bool:
        return self.pair.facts.falls_on_rados is not None

    def value(self, z: Array) -> Array:
        s = jax.lax.stop_gradient(self.mu) * z
        return split_loss(self.pair, s[0], s[1:], self.total_weight, self.mu)

    def _rows_and_bent(self, z: Array) -> tuple[Array, Array]:
        assert isinstance(self.design, Dense)
        rows = self.design.rows * self.design.factors[None]
        return rows, jax.vmap(self.bend, (None, 1), 1)(z, rows)

    def hessian(self, z: Array, effort: Array) -> tuple[Array, Array]:
        rows, bent = self._rows_and_bent(z)
        product = dot(rows.T, bent)
        return (product + product.T) / 2, jnp.ones_like(effort)

    def diagonal(self, z: Array) -> Array:
        return jnp.multiply(*self._rows_and_bent(z)).sum(0)

    def _ray(self, direction: Array, z: Array) -> RadoRay:
        rounding = _ROUNDING_UNITS * eps(z) * self.design.term_sizes(direction)
        return RadoRay(z[0], z[1:], rounding[0], rounding[1:].max())


class MomentFit(_Aggregates):
    """A rado loss that two moments settle. After the mean rado's margin comes θ itself."""

    covariance: Array

    @classmethod
    def of(cls, moments: Moments, pair: LossPair, mu: Array) -> "MomentFit":
        return cls(pair, mu, Dense(moments.center[None]), moments.total_weight, moments.covariance)

    def sizes(self) -> Array:
        spreads = jnp.sqrt(jnp.abs(jnp.diagonal(jax.lax.stop_gradient(self.covariance))))
        return jnp.maximum(spreads, super().sizes() / jnp.sqrt(self.total_weight))

    def scaled(self, factors: Array) -> Self:
        covariance = self.covariance * factors[:, None] * factors[None]
        return replace(super().scaled(factors), covariance=covariance)

    def margins(self, theta: Array) -> Array:
        return jnp.concatenate([self.design.times(theta), theta])

    def pull(self, slopes: Array) -> Array:
        return self.design.pull(slopes[:1]) + slopes[1:]

    def value(self, z: Array) -> Array:
        z = z * (jax.lax.stop_gradient(self.mu) / self.mu)
        variance = dot(z[1:], dot(self.covariance, z[1:]))
        return moment_loss(self.pair, z[0], variance, self.total_weight)

    def loss_at_zero(self) -> Array:
        return self.value(jnp.zeros(len(self.covariance) + 1, self.covariance.dtype))

    def _per_variance(self) -> Array:
        """The loss is linear in the variance; this is twice its slope."""
        zero = jnp.zeros_like(self.total_weight)
        return 2 * jax.grad(moment_loss, 2)(self.pair, zero, zero, self.total_weight)

    def hessian(self, z: Array, effort: Array) -> tuple[Array, Array]:
        return self._per_variance() * self.covariance, jnp.ones_like(effort)

    def diagonal(self, z: Array) -> Array:
        return self._per_variance() * jnp.diagonal(self.covariance)

    def settled_products(self, start: Point, end: Point, directions: Array) -> tuple[Array, Array]:
        products, energies = super().settled_products(start, end, directions)
        # With no rows to go back to, curvature below the covariance's rounding is not there.
        rounding = 8 * eps(energies) * dot(directions * directions, self.diagonal(start.cache))
        return products, jnp.where(energies > rounding, energies, 0)

    def _ray(self, direction: Array, z: Array) -> RadoRay:
        rounding = _ROUNDING_UNITS * eps(z) * self.design.term_sizes(direction)[0]
        # Only a loss that ignores the variance can fall for ever on all the rados.
        return RadoRay(z[0], jnp.full(1, jnp.inf, z.dtype), rounding, rounding)
