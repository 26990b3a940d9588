"""The multinomial loss, which is the exp loss on rados that give each example a class."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from radojax._ground import compiled, eps
from radojax._problems._examples import falls
from radojax._problems._fit import MarginFit, Point


class MultinomialFit(MarginFit):
    """Σ weights_i·(log Σ_k e^(z_ik) − z_i at its own class). θ is a (d, K) matrix, flattened."""

    members: Array  # (m, K) booleans, true at each example's class.
    weights: Array

    @property
    def _num_classes(self) -> int:
        return self.members.shape[1]

    def margins(self, theta: Array) -> Array:
        return self.design.times(theta.reshape(-1, self._num_classes))

    def pull(self, slopes: Array) -> Array:
        return self.design.pull(slopes).ravel()

    def sizes(self) -> Array:
        return jnp.repeat(super().sizes(), self._num_classes)

    def scaled(self, factors: Array) -> Self:
        return super().scaled(factors[:: self._num_classes])

    def _over_own(self, z: Array) -> Array:
        """By how much each class's score exceeds that of the example's own."""
        return z - jnp.where(self.members, z, 0).sum(1, keepdims=True)

    def value(self, z: Array) -> Array:
        return (self.weights * jax.nn.logsumexp(self._over_own(z), axis=1)).sum()

    def loss_at_zero(self) -> Array:
        return self.value(jnp.zeros(self.members.shape, self.weights.dtype))

    @compiled()
    def slopes(self, z: Array) -> Array:
        # The own class's p − 1 is written as minus the others' sum, which keeps its digits.
        others = jnp.where(self.members, 0, jax.nn.softmax(z, axis=1))
        return self.weights[:, None] * jnp.where(self.members, -others.sum(1)[:, None], others)

    def hessian(self, z: Array, effort: Array) -> tuple[Array, Array]:
        count, d = self._num_classes, self.design.shape[1]

        def blocks(unit: Array) -> Array:
            curvatures = self.bend(z, jnp.broadcast_to(unit[None], z.shape))
            return jax.lax.map(self.design.gram, curvatures.T)

        product = jax.lax.map(blocks, jnp.eye(count, dtype=z.dtype))
        product = product.transpose(2, 0, 3, 1).reshape(d * count, d * count)
        return (product + product.T) / 2, jnp.ones_like(effort)

    def diagonal(self, z: Array) -> Array:
        p, slopes = jax.nn.softmax(z, axis=1), self.slopes(z)
        curvatures = jnp.where(self.members, -p * slopes, (1 - p) * slopes)
        return jax.vmap(self.design.squares, 1, 1)(curvatures).ravel()

    def _falls(self, z: Array, rounding: Array | float, growth: Array) -> Array:
        excess = self._over_own(z)
        excess = jnp.where((jnp.abs(excess) <= rounding) | (self.weights == 0)[:, None], 0, excess)
        return falls(True, (self.weights * excess.max(1)).sum(), (excess < 0).sum(), growth)

    def falls_along(self, point: Point, growth: Array) -> Array:
        # Scores that all move together differ by their rounding alone.
        rounding = 8 * eps(point.cache) * jnp.abs(point.cache).max(1, keepdims=True)
        return self._falls(point.cache, rounding, growth)

    def falls_along_each(self, directions: Array, growths: Array) -> Array:
        def one(ray: tuple[Array, Array]) -> Array:
            terms = self.design.term_sizes(ray[0].reshape(-1, self._num_classes))
            rounding = 8 * eps(terms) * terms.max(1, keepdims=True)
            return self._falls(self.margins(ray[0]), rounding, ray[1])

        return jax.lax.map(one, (directions, growths))
