"""A loss with its regularizer, and the proofs that the sum has no minimiser."""

import jax
import jax.numpy as jnp
from jax import Array

from radojax._linalg import dot, eps
from radojax.objectives import penalty
from radojax.pairs import LOG_EXP
from radojax.regularizers import Regularizer
from radojax.solvers._batching import only_if
from radojax.solvers._losses import Loss, RadoLoss


class Penalty:
    """A regularizer as ½θᵀQθ, which solvers treat with the loss, and a rest that needs a prox."""

    def __init__(self, regularizer: Regularizer | None, theta: Array) -> None:
        self.whole = regularizer
        self.quadratic, self.rest = jnp.zeros_like(theta), None
        if regularizer is not None:
            self.quadratic, self.rest = regularizer.split(theta)
        full = self.quadratic.ndim == 2
        self.diagonal = jnp.diagonal(self.quadratic) if full else self.quadratic

    def __call__(self, theta: Array) -> Array:
        return penalty(self.whole, theta)

    def apply(self, theta: Array) -> Array:
        """Qθ."""
        return self.quadratic * theta if self.quadratic.ndim == 1 else dot(self.quadratic, theta)

    def matrix(self) -> Array:
        return jnp.diag(self.quadratic) if self.quadratic.ndim == 1 else self.quadratic

    def metric(self, curvature: Array) -> Array:
        return curvature if self.rest is None else self.rest.metric(curvature)

    def prox(self, theta: Array, metric: Array) -> Array:
        return theta if self.rest is None else self.rest.scaled_prox(theta, metric)

    def growth(self, direction: Array) -> Array:
        if self.whole is None:
            return jnp.zeros((), direction.dtype)
        return self.whole.growth(direction).astype(direction.dtype)


def objective_scale(objective: Array, at_zero: Array) -> Array:
    """What a decrease is measured against: the objective, unless that is all but 0."""
    return jnp.abs(objective) + eps(objective) ** 0.5 * jnp.abs(at_zero)


def positive_curvature(diagonal: Array, reference: Array) -> Array:
    """The Hessian's diagonal, kept above 0 in a way that rescales with each feature."""
    curvature = jnp.maximum(diagonal, 0) + eps(diagonal) * reference
    # An all-zero feature has no scale of its own; it borrows one that leaves the rest unchanged.
    known = curvature != 0
    typical = jnp.log(jnp.where(known, curvature, 1)).sum() / jnp.maximum(known.sum(), 1)
    return jnp.where(known, curvature, jnp.exp(typical).astype(curvature.dtype))


class Problem:
    """Minimise loss(Aθ) + penalty(θ). If `working_size` > 0, so many columns may be copied out."""

    def __init__(self, loss: Loss, regularizer: Regularizer | None, working_size: int = 0) -> None:
        self.loss, self.working_size = loss, working_size
        self.penalty = Penalty(regularizer, loss.reference)
        self.origin = jnp.zeros(len(loss.rows), loss.rows.dtype)
        self.at_zero = loss.value(self.origin)

    def objective(self, theta: Array, z: Array) -> Array:
        return self.loss.value(z) + self.penalty(theta)

    def scale(self, objective: Array) -> Array:
        return objective_scale(self._size(objective), self.at_zero)

    def _size(self, objective: Array) -> Array:
        return jnp.abs(objective) + self.loss.cancels * jnp.abs(self.at_zero)

    def noise(self, theta: Array, objective: Array) -> Array:
        """How far rounding, in the margins and in their sum, can move the objective."""
        margins = jnp.sqrt((self.loss.reference * theta * theta).sum())
        return 4 * eps(theta) * (self._size(objective) + margins)

    def curvature(self, z: Array) -> Array:
        """A positive diagonal close to that of the smooth part's Hessian."""
        diagonal = self.loss.diagonal(z) + self.penalty.diagonal
        return positive_curvature(diagonal, self.loss.reference)

    def falls_along(self, theta: Array, z: Array) -> Array:
        """Whether an iterate, taken as a direction, proves that there is no minimiser."""
        if isinstance(self.loss, RadoLoss) and self.loss.row_space is not None:
            theta = self.loss.without_variance(theta)
            z = self.loss.margins(theta)
        return self.loss.falls_along(theta, z, self.penalty.growth(theta))


def recedes(loss: Loss, penalty: Penalty, theta: Array, step: Array) -> Array:
    """Whether a log or exp loss that looks converged is only nearing an infimum.

    That happens when a direction separates some examples and leaves the others at margin 0. The
    Newton step then keeps moving margins by about μ however little it gains, or θ has already run
    far along that direction. Coordinates that are merely converging are dropped from both.
    """
    if loss.pair != LOG_EXP:
        return jnp.array(False)

    def falls(found: Array, candidate: tuple[Array, Array]) -> tuple[Array, None]:
        direction, is_step = candidate
        weights = jnp.abs(direction) * jnp.sqrt(loss.reference)
        direction = jnp.where(weights > 1e-2 * weights.max(), direction, 0)
        growth = penalty.growth(direction)

        def test(direction: Array) -> Array:
            z = loss.margins(direction)
            moves = loss.layout.largest(jnp.abs(z).max()) > 0.1 * loss.mu
            slack = jnp.where(is_step & moves, eps(z) ** 0.5, 8 * eps(z))
            return loss.falls_along(direction, z, growth, slack)

        return found | only_if(growth == 0, test, direction, jnp.array(False)), None

    candidates = (jnp.stack([step, theta]), jnp.array([True, False]))
    return jax.lax.scan(falls, jnp.array(False), candidates)[0]
