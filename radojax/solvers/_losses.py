"""Losses as the solvers see them: a function of the margins z = Aθ."""

import abc
import copy
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._linalg import dot, eps, ratio
from radojax._sharding import Layout
from radojax.objectives import masked_loss, split_loss
from radojax.pairs import LINEAR_MEAN, LOG_EXP, SQUARE_MEAN_VARIANCE, LossPair
from radojax.rados._types import Rados

_BLOCK = 1024


class Loss(abc.ABC):
    """A loss of linear margins. Solvers carry the margins along, to save passes over the data."""

    pair: LossPair
    rows: Array
    mu: Array

    layout: Layout = Layout()

    reference: Array
    """(d,), a natural scale for each feature's curvature, whatever the loss."""

    num_blocks: int = 1
    """How many blocks of rows make up the exact Hessian."""

    enough_blocks: int = 1
    """How many of them usually estimate it well enough for a Newton step."""

    cancels: bool = False
    """Whether the value is a difference of terms as large as its value at 0."""

    def margins(self, theta: Array) -> Array:
        return dot(self.rows, theta)

    def narrowed(self, columns: Array) -> "Loss":
        """The loss of a θ that is zero outside these columns. It copies them."""
        narrow = copy.copy(self)
        narrow.rows, narrow.reference = self.rows[:, columns], self.reference[columns]
        return narrow

    @abc.abstractmethod
    def value(self, z: Array) -> Array: ...

    def slopes(self, z: Array) -> Array:
        """The derivative of the loss in the margins."""
        return jax.grad(self.value)(z)

    def pull(self, slopes: Array) -> Array:
        """Aᵀ·slopes: turns a derivative in the margins into one in θ."""
        # On narrow rows, XLA's CPU reduction is twice as fast as its vector-matrix product.
        if self.rows.shape[1] <= 512 and jax.default_backend() == "cpu":
            return (self.rows * slopes[:, None]).sum(0)
        return dot(slopes, self.rows)

    def bend(self, z: Array, change: Array) -> Array:
        """The second derivative in the margins, times a change in them."""
        return jax.jvp(self.slopes, (z,), (change,))[1]

    @abc.abstractmethod
    def hessian(self, z: Array, blocks: Array | int) -> Array: ...

    @abc.abstractmethod
    def diagonal(self, z: Array) -> Array:
        """The Hessian's diagonal, without the d×d matrix."""

    @abc.abstractmethod
    def falls_along(
        self, direction: Array, z: Array, growth: Array, slack: Array | None = None
    ) -> Array:
        """Whether loss plus regularizer provably falls for ever along a direction.

        Args:
            direction: (d,).
            z: its margins.
            growth: the regularizer's slope far along it.
            slack: by how much, relative to its terms, a margin of 0 may be missed.
        """


class ExampleLoss(Loss):
    """A pair's example loss. `signs` is 0 in rows that do not count."""

    def __init__(
        self, X: Array, signs: Array, pair: LossPair, mu: Array, masked: bool, layout: Layout
    ) -> None:
        self.rows, self.signs, self.pair, self.mu, self.layout = X, signs, pair, mu, layout
        self.mask = signs != 0 if masked else None
        self.reference = layout.total((X * X).sum(0)) / mu**2
        m, d = X.shape
        self.num_blocks = -(-m // _BLOCK)
        self.enough_blocks = min(self.num_blocks, max(16, d // 5))

    def value(self, z: Array) -> Array:
        return masked_loss(self.pair, self.signs * z, self.mu, self.mask)

    def _curvatures(self, z: Array) -> Array:
        return jnp.maximum(self.bend(z, jnp.ones_like(z)), 0)

    def hessian(self, z: Array, blocks: Array | int) -> Array:
        curvatures = self._curvatures(z)
        d = self.rows.shape[1]
        if self.num_blocks == 1:
            return dot(self.rows.T * curvatures[None], self.rows)
        # Golden-ratio order spreads any first few blocks evenly, in case the rows are sorted.
        order = np.argsort(np.arange(self.num_blocks) * 0.6180339887 % 1)
        starts = jnp.asarray(order * _BLOCK, jnp.int32)

        def add(index: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, start, new = self._block(starts[index], _BLOCK)
            weights = jnp.where(new, jax.lax.dynamic_slice_in_dim(curvatures, start, _BLOCK), 0)
            return totals[0] + dot(rows.T * weights[None], rows), totals[1] + weights.sum()

        zeros = (jnp.zeros((d, d), z.dtype), jnp.zeros((), z.dtype))
        total, weight = jax.lax.fori_loop(0, blocks, add, zeros)
        return total * ratio(curvatures.sum(), weight)

    def diagonal(self, z: Array) -> Array:
        curvatures = self._curvatures(z)

        def add(total: Array, rows: Array, start: Array, new: Array) -> Array:
            weights = jax.lax.dynamic_slice_in_dim(curvatures, start, len(rows))
            return total + dot(jnp.where(new, weights, 0), rows * rows)

        return self._over_blocks(add, jnp.zeros_like(self.reference))

    def _term_sizes(self, theta: Array) -> Array:
        """For each row, the sum of the magnitudes of the terms in its margin."""

        def fill(sizes: Array, rows: Array, start: Array, new: Array) -> Array:
            block = dot(jnp.abs(rows), jnp.abs(theta))
            return jax.lax.dynamic_update_slice_in_dim(sizes, block, start, 0)

        return self._over_blocks(fill, jnp.zeros_like(self.signs))

    def _over_blocks(self, update: Callable[..., Array], total: Array) -> Array:
        """Folds over blocks of rows, so that no array as large as X is made, even under `vmap`."""
        m, d = self.rows.shape
        size = min(m, max(2**18 // d, 16))

        def visit(index: Array, total: Array) -> Array:
            return update(total, *self._block(index * size, size))

        return jax.lax.fori_loop(0, -(-m // size), visit, total)

    def _block(self, first: Array, size: int) -> tuple[Array, Array, Array]:
        """A block of rows, its start, and which rows are new: the last overlaps the one before."""
        start = jnp.minimum(first, len(self.rows) - size)
        rows = jax.lax.dynamic_slice_in_dim(self.rows, start, size)
        return rows, start, start + jnp.arange(size) >= first

    def falls_along(
        self, direction: Array, z: Array, growth: Array, slack: Array | None = None
    ) -> Array:
        z = self.signs * z
        if self.pair == LINEAR_MEAN:
            return (z.sum() - 8 * eps(z) * jnp.abs(z).sum()) / self.mu > growth
        if self.pair != LOG_EXP:
            return jnp.array(False)
        allowed = jnp.zeros_like(z)
        if slack is not None:
            terms = self._term_sizes(direction)
            allowed = slack * jnp.minimum(terms, self.layout.largest(z.max()))
        wrong, right = self.layout.total(((z < -allowed).sum(), (z > allowed).sum()))
        return (growth == 0) & (wrong == 0) & (right > 0)


class RadoLoss(Loss):
    """A pair's rado loss. Margin 0 is that of the mean rado; the rest are measured from it."""

    cancels = True

    def __init__(self, rados: Rados, pair: LossPair, mu: Array) -> None:
        self.pair, self.mu, self.num_examples = pair, mu, rados.num_examples
        mean = rados.offsets.mean(0, keepdims=True)
        self.rows = jnp.concatenate([rados.center[None] + mean, rados.offsets - mean])
        self.sizes = jnp.abs(rados.offsets).max(0)
        spread = jnp.square(rados.offsets).mean(0)
        self.reference = 4 * (spread + rados.center**2 / self.num_examples) / mu**2
        n, d = rados.offsets.shape
        self.row_space = None
        if pair == SQUARE_MEAN_VARIANCE and n <= d:
            self.sizes = jnp.where(self.sizes > 0, self.sizes, eps(mean) * jnp.abs(rados.center))
            scaled = ratio(self.rows[1:], self.sizes[None])
            _, singular, basis = jnp.linalg.svd(jnp.nan_to_num(scaled), full_matrices=False)
            self.row_space = basis * (singular > 8 * eps(mean) * singular[0])[:, None]

    def value(self, z: Array) -> Array:
        return split_loss(self.pair, z[0], z[1:], self.num_examples, self.mu)

    def _bent_rows(self, z: Array) -> Array:
        return jax.vmap(self.bend, (None, 1), 1)(z, self.rows)

    def hessian(self, z: Array, blocks: Array | int) -> Array:
        product = dot(self.rows.T, self._bent_rows(z))
        return (product + product.T) / 2

    def diagonal(self, z: Array) -> Array:
        return jnp.maximum((self.rows * self._bent_rows(z)).sum(0), 0)

    def without_variance(self, direction: Array) -> Array:
        """The part of a direction on which the rados' margins are all equal, if n ≤ d."""
        if self.row_space is None:
            return direction
        scaled = direction * self.sizes
        for _ in range(2):  # The second projection removes the rounding of the first.
            scaled -= dot(dot(self.row_space, scaled), self.row_space)
        return ratio(scaled, self.sizes)

    def falls_along(
        self, direction: Array, z: Array, growth: Array, slack: Array | None = None
    ) -> Array:
        rounding = 32 * eps(z)
        spread_size, mean_size = (jnp.abs(v * direction).sum() for v in (self.sizes, self.rows[0]))
        if self.pair == LOG_EXP:
            gains = z[0] + z[1:] - self.mu * growth
            size = spread_size + mean_size
            allowed = rounding * size
            if slack is not None:
                allowed = jnp.maximum(allowed, slack * jnp.minimum(size, gains.max()))
            # A margin of exactly 0, as the empty rado has, needs the allowance; nothing else may.
            allowed = jnp.where(growth == 0, allowed, 0)
            return (gains >= -allowed).all() & (gains > allowed).any()
        if self.pair == LINEAR_MEAN:
            return 2 * (z[0] - rounding * mean_size) > self.mu * growth
        if self.pair == SQUARE_MEAN_VARIANCE:
            flat = jnp.abs(z[1:]).max() <= rounding * spread_size
            return flat & (4 * (z[0] - eps(z) ** 0.5 * mean_size) > self.mu * growth)
        return jnp.array(False)
