"""Cheap stand-ins for the Hessian, for the methods that never form it."""

from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import after, dot, ops, ratio, typical, xp
from radojax._data import DenseDesign
from radojax._problems._problem import Problem
from radojax._problems.losses import ClassFit, Point
from radojax.regularizers import unpenalized_columns

# A diagonal entry may be moved by this factor, to keep it in proportion to the ridge.
_LEEWAY = 8

# The features' Kronecker factor is estimated from this many rows for each feature, and never from
# fewer rows than the second number.
_ROWS_PER_FEATURE, _LEAST_SAMPLE = 40, 2**13

# The ridge is raised to at least this share of each column's curvature, which keeps the generalised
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
    """

    features: Array
    classes: Array
    eigenvalues: Array

    def solve(self, b: Array) -> Array:
        rotated = dot(dot(self.features.T, b), self.classes) / self.eigenvalues
        return dot(self.features, dot(rotated, self.classes.T))


class Centred(NamedTuple):
    """A preconditioner for (d, K) weights in which each score sees the columns less its own means.

    A class's curvature comes mostly from rows near it, so its intercept is nearly collinear with
    its weights along the mean of those rows. Centring removes that flat direction. A sparse X,
    which is never centred, has one too.

    Attributes:
        intercept: (d,), 1 at the intercept's column, and 0 elsewhere.
        means: (d, K), the columns' means, weighted by each score's curvature, in multiples of the
            intercept's column.
    """

    inner: Diagonal | Kronecker
    intercept: Array
    means: Array

    def solve(self, b: Array) -> Array:
        matrix = b.reshape(self.means.shape)
        x = self.inner.solve(matrix - self.means * dot(self.intercept, matrix)[None])
        return (x - self.intercept[:, None] * (self.means * x).sum(0)[None]).reshape(b.shape)


class ShiftsApart(NamedTuple):
    """Treats apart the direction that adds one number to all of a column's K weights.

    The loss is constant along it, so only the ridge gives it curvature.

    Attributes:
        shifts: (d, 1), the curvature against such a shift.
    """

    inner: Diagonal | Kronecker | Centred
    shifts: Array

    def solve(self, b: Array) -> Array:
        matrix = b.reshape(len(self.shifts), -1)
        shared = _class_mean(matrix)
        x = self.inner.solve(matrix - shared)
        return (x + (shared / self.shifts - _class_mean(x))).ravel()


Preconditioner = Diagonal | Centred | ShiftsApart


def preconditioner(
    problem: Problem, point: Point, curvature: Array, with_kronecker: bool = False
) -> Preconditioner:
    """A preconditioner, given the Hessian's diagonal at the point."""
    fit = problem.margin_fit
    ridge, count = problem.penalty.diagonal(), fit.num_scores
    free = np.flatnonzero(unpenalized_columns(problem.penalty.whole, len(ridge), count))
    is_off_centre = len(free) > 0 and not isinstance(fit.design, DenseDesign)
    if problem.penalty.rest is not None or not (count > 1 or is_off_centre):
        return jacobi(curvature, ridge)
    curvature, ridge = (v.reshape(-1, count) for v in (curvature, ridge))
    intercept = xp.asarray(np.isin(np.arange(len(ridge)), free[-1:]), ridge.dtype)
    floor = xp.maximum(_class_mean(ridge), _LEAST_RIDGE * _class_mean(curvature))
    means, own = xp.zeros_like(ridge), dot(intercept, curvature)[None]
    if len(free):
        means = fit.own_products(point, intercept) * (1 - intercept[:, None]) / own
    inner: Diagonal | Kronecker
    if with_kronecker:
        assert isinstance(fit, ClassFit)
        inner = _kronecker(fit, point, (curvature - ridge).sum(1), xp.sqrt(floor[:, 0]), intercept)
    else:
        inner = jacobi(xp.maximum(curvature - own * means * means, floor), ridge)
    if count == 1:
        return Centred(inner, intercept, means)
    shifts = xp.where(_class_mean(ridge) > 0, floor, _class_mean(curvature))
    return ShiftsApart(Centred(inner, intercept, means) if len(free) else inner, shifts)


def _class_mean(matrix: Array) -> Array:
    # Each step calls this several times, and `np.mean` has more overhead than a sum.
    return matrix.sum(1, keepdims=True) / matrix.shape[1]


def jacobi(curvature: Array, ridge: Array) -> Diagonal:
    """The diagonal preconditioner for a matrix with this diagonal, which includes the ridge."""
    # Directions in which the loss is nearly flat all have the ridge as their eigenvalue, and a
    # Krylov method resolves such a cluster in one step. Jacobi scaling would spread the cluster, so
    # the diagonal is pulled towards a multiple of the ridge.
    shares = ridge / curvature
    moves = xp.clip(shares / typical(shares), 1 / _LEEWAY, _LEEWAY)
    return Diagonal(curvature * xp.where(shares > 0, moves, 1))


def kronecker_rows(m: int, d: int) -> int:
    """How many of m rows the features' Kronecker factor is estimated from."""
    return min(max(_LEAST_SAMPLE, _ROWS_PER_FEATURE * d), m)


def _kronecker(
    fit: ClassFit, point: Point, curvature: Array, units: Array, intercept: Array
) -> Kronecker:
    """Builds it from each column's total curvature and the square root of its ridge (`units`)."""
    m, d = fit.design.shape[0] * fit.layout.size, len(units)
    share = xp.full((), kronecker_rows(m, d) / m, curvature.dtype)
    features, classes = fit.kronecker_factors(point.margins, share)
    # A sample can miss a rare column, whose exact curvature then fills in.
    features = ops.plus_diagonal(features, xp.maximum(curvature - 2 * ops.diagonal(features), 0))
    column = dot(features, intercept)
    own = dot(intercept, column)
    features -= column[:, None] * ratio(column, own)[None]  # This centres the other columns.
    features = ops.plus_diagonal(features, own * intercept)
    g, features = ops.eigh(features / units[:, None] / units[None])
    # Adding a constant removes the null vector of ones.
    c, classes = ops.eigh(after(features, classes + 1 / len(classes) ** 2))
    eigenvalues = xp.maximum(g, 0)[:, None] * xp.maximum(c, 0)[None] + 1
    return Kronecker(features / units[:, None], classes, eigenvalues)
