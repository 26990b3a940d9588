"""The fit to a set of rados."""

import abc

import jax
from jax import Array

from radojax._backend import dot, eps, ops, xp
from radojax._data import DenseDesign, design_of
from radojax._problems.losses._base import Point
from radojax._problems.losses._margins import MarginFit, Product
from radojax.pairs import LossPair, RadoRay, split_loss
from radojax.rados import Rados

# The rounding error of a rado's margin, in units of eps: it sums d terms, each of which is itself a
# rounded sum.
ROUNDING_UNITS = 32


class CoupledFit(MarginFit):
    """A loss that couples its margins, so that its second derivative in them is not diagonal."""

    def _columns_and_products(self, z: Array) -> tuple[Array, Array]:
        assert isinstance(self.design, DenseDesign)
        columns = self.design.dense().T
        return columns, ops.vectorized_map(self.curvature(z), columns)

    def hessian(self, z: Array, sample_share: Array | None) -> tuple[Array, Array]:
        columns, products = self._columns_and_products(z)
        matrix = dot(columns, products.T)
        return (matrix + matrix.T) / 2, xp.ones((), z.dtype)

    def diagonal(self, z: Array) -> Array:
        return xp.multiply(*self._columns_and_products(z)).sum(1)

    def is_unbounded_along_each(self, directions: Array, growths: Array) -> Array:
        return ops.vectorized_map(
            lambda ray: self.is_unbounded_along(self.at(ray[0]), ray[1]), (directions, growths)
        )


class AggregateFit(CoupledFit):
    """A fit to rados or to their moments. Its first margin is that of the mean rado."""

    total_weight: Array

    cancels = True

    @abc.abstractmethod
    def _ray(self, direction: Array, z: Array) -> RadoRay: ...

    def is_unbounded_along(self, point: Point, growth: Array) -> Array:
        assert self.pair.facts.is_unbounded_on_rados is not None
        return self.pair.facts.is_unbounded_on_rados(self._ray(*point), growth)


class RadoFit(AggregateFit):
    """A pair's rado loss. Its margins are the mean rado's, then each rado's less that one."""

    @classmethod
    def of(cls, rados: Rados, pair: LossPair, mu: Array) -> "RadoFit":
        mean = rados.offsets.mean(0, keepdims=True)
        rows = xp.concatenate([rados.center[None] + mean, rados.offsets - mean])
        return cls(pair, mu, design_of(rows), rados.weight)

    @property
    def non_negative(self) -> bool:
        return False

    @property
    def may_be_unbounded(self) -> bool:
        return self.pair.facts.is_unbounded_on_rados is not None

    def value(self, z: Array) -> Array:
        s = ops.stop_gradient(self.mu) * z
        return split_loss(self.pair, s[0], s[1:], self.total_weight, self.mu)

    def slopes(self, z: Array) -> Array:
        if self.pair.facts.rado_slopes is None:
            return jax.grad(self.value)(z)
        spread = self.pair.facts.rado_slopes(self._in_mu(z[1:]))
        # A smooth built-in loss falls at one rate when all the margins rise together.
        common = self.pair.rescaled(-xp.ones_like(z[:1]), 0 * self.mu)
        return self._in_mu(xp.concatenate([common, spread]))

    def curvature(self, z: Array) -> Product:
        closed_form = self.pair.facts.rado_curvature
        if closed_form is None:
            return lambda change: jax.jvp(self.slopes, (z,), (change,))[1]

        def product(change: Array) -> Array:
            spread = closed_form(self._in_mu(z[1:]), self._in_mu(change[1:]))
            return self._in_mu(xp.concatenate([xp.zeros_like(z[:1]), spread]))

        return product

    def _ray(self, direction: Array, z: Array) -> RadoRay:
        rounding = ROUNDING_UNITS * eps(z) * self.design.term_sizes(direction)
        return RadoRay(z[0], z[1:], rounding[0], rounding[1:].max())
