"""Cheap stand-ins for the Hessian, for the methods that never form it."""

from typing import NamedTuple

from jax import Array

from radojax._backend import dot, ops, xp
from radojax._data import DenseDesign
from radojax._problems._problem import Problem
from radojax._problems.losses import MultinomialFit, Point

# A diagonal entry may be moved by this factor, to keep it in proportion to the ridge.
_LEEWAY = 8

# The Kronecker factors are used if making them costs no more than this many gradient steps.
_AFFORDABLE_STEPS = 12

# The factor of the features comes from this many rows for each, and few rows cost nothing.
_ROWS_PER_FEATURE, _LEAST_SAMPLE = 40, 2**13

# A column counts as having a ridge of this share of its curvature at least, which keeps the
# eigenvalues within what float32 resolves.
_LEAST_RIDGE = 1e-4


class Diagonal(NamedTuple):
    """A positive diagonal matrix."""

    entries: Array

    def solve(self, b: Array) -> Array:
        return b / self.entries


class Kronecker(NamedTuple):
    """C ⊗ G plus the ridge, as in K-FAC (Martens and Grosse, 2015), by its eigenvectors.

    Attributes:
        features: (d, d), the eigenvectors of G against the ridge.
        classes: (K, K), those of C.
        eigenvalues: (d, K).
        shifts: (d,), the curvature against adding one number to all of a column's weights. The loss
            has none, so that direction is solved apart.
    """

    features: Array
    classes: Array
    eigenvalues: Array
    shifts: Array

    def solve(self, b: Array) -> Array:
        matrix = b.reshape(self.eigenvalues.shape)
        mean = matrix.mean(1, keepdims=True)
        rotated = dot(dot(self.features.T, matrix - mean), self.classes) / self.eigenvalues
        solved = dot(self.features, dot(rotated, self.classes.T))
        return (solved + mean / self.shifts[:, None]).ravel()


Preconditioner = Diagonal | Kronecker


def preconditioner(problem: Problem, point: Point, curvature: Array) -> Preconditioner:
    """The best one that is worth its cost, given the Hessian's positive diagonal at the point."""
    fit, ridge = problem.fit, problem.penalty.diagonal()
    if isinstance(fit, MultinomialFit) and affords_kronecker(problem):
        return _kronecker(fit, point, curvature, ridge)
    # Directions that few rows curve all have the ridge for their eigenvalue, and one step settles
    # such a cluster. The Hessian's own diagonal would spread it, so this follows the ridge instead.
    has_ridge = ridge > 0
    logs = xp.where(has_ridge, xp.log(curvature) - xp.log(xp.where(has_ridge, ridge, 1)), 0)
    typical = logs.sum() / xp.maximum(has_ridge.sum(dtype=logs.dtype), 1)
    moves = xp.clip(xp.exp(typical - logs), 1 / _LEEWAY, _LEEWAY)
    return Diagonal(curvature * xp.where(has_ridge, moves, 1))


def affords_kronecker(problem: Problem) -> bool:
    """Whether `preconditioner` is a `Kronecker`. It depends on shapes alone."""
    fit = problem.fit
    if not isinstance(fit, MultinomialFit) or problem.penalty.rest is not None:
        return False
    (m, d), count = fit.design.shape, fit.num_scores
    # In multiplications: a step has two products with X, and passes over the scores.
    step = m * count * (2 * d + 100)
    making = _sample_share(fit) * m * d * d / 2 + 8 * d**3 + 8 * count**3
    return isinstance(fit.design, DenseDesign) and making <= _AFFORDABLE_STEPS * step


def _sample_share(fit: MultinomialFit) -> float:
    m, d = fit.design.shape
    return min(max(_LEAST_SAMPLE, _ROWS_PER_FEATURE * d) / (m * fit.layout.size), 1.0)


def _kronecker(fit: MultinomialFit, point: Point, curvature: Array, ridge: Array) -> Kronecker:
    count, share = fit.num_scores, xp.full((), _sample_share(fit), curvature.dtype)
    curvature, ridge = (v.reshape(-1, count).mean(1) for v in (curvature, ridge))
    features, classes = fit.kronecker_factors(point.margins, share)
    # A sample can miss a rare column, whose exact curvature then fills in.
    missed = xp.maximum(count * (curvature - ridge) - 2 * ops.diagonal(features), 0)
    features = ops.plus_diagonal(features, missed)
    units = xp.sqrt(xp.maximum(ridge, _LEAST_RIDGE * curvature))
    g, features = ops.eigh(features / units[:, None] / units[None])
    c, classes = ops.eigh(classes + 1 / count**2)  # The sum lifts the shift's eigenvalue off 0.
    eigenvalues = xp.maximum(g, 0)[:, None] * xp.maximum(c, 0)[None] + 1
    return Kronecker(
        features / units[:, None], classes, eigenvalues, xp.where(ridge > 0, units**2, curvature)
    )
