"""A ridge problem with fewer rows than columns, as a small one in the span of its rows.

At the optimum θ = Γ⁻¹·Xᵀ·α for some α, so θ can be sought among the combinations of m orthonormal
vectors B. The table Z = X·Bᵀ is m×m and has the same scores, and the same ridge applies to its
weights c. All classes share B, and so do the fits of a batch that share X.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from radojax._backend import (
    STATIC,
    Node,
    after,
    conjugate_gradients,
    differentiated_by,
    dot,
    eps,
    largest,
    nan_unless,
    ops,
    ratio,
    replace,
    xp,
)
from radojax._data import design_of
from radojax._problems.losses import RowFit
from radojax.regularizers import (
    Regularizer,
    Ridge,
    Unpenalized,
    column_ridge,
    unpenalized_columns,
)

# A Cholesky factor of X·Xᵀ leaves B orthonormal to about eps times that matrix's condition number.
_BEST_CONDITIONED = 100


class _Factors(NamedTuple):
    """Rows = `table`·`basis`, and the table's inverse on the rows that are independent."""

    table: Array
    basis: Array
    inverse: Array

    def along(self, change: Array) -> Array:
        """The parts of some vectors along those of the basis that lie in the span."""
        return xp.where((ops.diagonal(self.inverse) != 0)[None], dot(change, self.basis.T), 0)


class Span(Node):
    """The change of variables. Unpenalised columns stay as they are, after the m new ones.

    Attributes:
        rows: (m, p), the penalised columns of X over the roots of Γ.
        roots: (p, 1), those roots.
        factors: those of `rows`, held constant.
        origin: (p,), the scores that the last free column has taken over; see `_origin`.
        free: the positions of the unpenalised columns in X.
    """

    rows: Array
    roots: Array
    factors: _Factors
    free_columns: Array
    origin: Array | None
    row_weights: Array
    free: tuple[int, ...] = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, fit: RowFit, regularizer: Regularizer) -> "Span":
        X, count = fit.design.dense(), fit.num_scores
        is_free = unpenalized_columns(regularizer, X.shape[1] * count, count)
        free, size = tuple(np.flatnonzero(is_free).tolist()), int((~is_free).sum())
        order = _free_last(len(is_free), free)
        X = X if _is_sorted(order) else X[:, order]
        ridge = column_ridge(regularizer, count)
        assert ridge is not None
        rows, roots = X[:, :size], xp.ones((size, 1), X.dtype)
        if ridge.gamma is not None:
            roots = xp.sqrt(ridge.gamma)[:, None]
            rows = rows / roots.T
        origin = None
        if free:
            rows, origin = _origin(rows, X[:, -1], fit.weights)
        factors = _factored(ops.stop_gradient(rows))
        if not fit.pair.smooth:  # At a kink, an error in the scores counts to first order.
            factors = factors._replace(table=dot(ops.stop_gradient(rows), factors.basis.T))
        return cls(rows, roots, factors, X[:, size:], origin, fit.weights, free)

    @property
    def order(self) -> np.ndarray:
        return _free_last(len(self.roots) + len(self.free), self.free)

    def fit(self, fit: RowFit) -> RowFit:
        """The same loss on the small table."""
        table = _moving_table(self.factors.table, self.rows, self.factors)
        return replace(fit, design=design_of(xp.concatenate([table, self.free_columns], axis=1)))

    def regularizer(self, omega: Array, num_scores: int) -> Regularizer:
        ridge, count = Ridge(1.0).with_omega(omega), len(self.free) * num_scores
        return Unpenalized(ridge, list(range(-count, 0))) if count else ridge

    def inward(self, theta: Array) -> Array:
        """The small problem's weights that give the same scores."""
        matrix, size = theta.reshape(len(self.order), -1), len(self.roots)
        matrix = matrix if _is_sorted(self.order) else matrix[self.order]
        # With B on the left, XLA's GPU compiler cannot tile this for a batch that shares θ.
        penalised = matrix[:size] * self.roots
        inside = dot(penalised.T, self.factors.basis.T).T
        return xp.concatenate([inside, self._moved(matrix[size:], penalised)]).ravel()

    def outward(self, weights: Array, alpha: Array | None = None) -> Array:
        """θ. For its derivative in X, give the optimum's α: minus the loss's slopes, over 2ω."""
        m = len(self.rows)
        matrix = weights.reshape(m + len(self.free), -1)
        inside = dot(matrix[:m].T, self.factors.basis).T
        if alpha is not None:
            given = alpha.reshape(m, -1)

            def attach(known: Array) -> Array:
                frozen, *others = ops.stop_gradient((self, matrix[:m], given))
                shared = given + frozen._sharing(*others)
                return _combined(
                    ops.stop_gradient(known), matrix[:m], shared, self.rows, self.factors
                )

            inside = ops.with_derivative_rule(attach, inside)
        theta = xp.concatenate([inside / self.roots, self._moved(matrix[m:], -inside)])
        return (theta if _is_sorted(self.order) else theta[np.argsort(self.order)]).ravel()

    def _sharing(self, weights: Array, alpha: Array) -> Array:
        """The correction to α that gives Zᵀα = c, shared among dependent rows by their weights.

        Rounding in the scores moves α of all the copies of a row alike, so all must move back.
        """
        table, _, inverse = self.factors
        last, shares = self.free_columns[:, -1:], self.row_weights[:, None]

        def correction(alpha: Array) -> Array:
            columns = xp.concatenate([dot(table, inverse), last], axis=1)
            errors = dot(inverse.T, weights - dot(table.T, alpha)), -dot(last.T, alpha)
            gram, b = dot(columns.T, shares * columns), xp.concatenate(errors)
            # Copies change this matrix in a few directions only, so iterating is quick. A factor
            # could run beside the derivative's own: see `after`.
            end = conjugate_gradients(
                lambda v: dot(gram, v.reshape(b.shape)).ravel(),
                b.ravel(),
                lambda v: ratio(v.reshape(b.shape), ops.diagonal(gram)[:, None]).ravel(),
                lambda at: at.energy <= eps(b) ** 1.5 * at.first_energy,
                4 * len(b),
            )
            return shares * dot(columns, end.x.reshape(b.shape))

        num_dependent = ((ops.diagonal(inverse) == 0) & (self.row_weights > 0)).sum()
        return ops.only_if(num_dependent > last.shape[1], correction, alpha, xp.zeros_like(alpha))

    def _moved(self, free: Array, penalised: Array) -> Array:
        """The free weights, with the origin's scores under `penalised` added to the last."""
        if self.origin is None:
            return free
        return xp.concatenate([free[:-1], free[-1:] + dot(self.origin, penalised)[None]])


def _origin(rows: Array, column: Array, weights: Array) -> tuple[Array, Array]:
    """The rows less multiples of one of them, which a free column can absorb; and that row.

    With m rows, m + 1 weights would leave a direction that only the ridge holds, however weak it
    is. For a column of ones this measures every row from the shortest, which itself becomes 0.
    No row has more taken off than its own size.
    """
    sizes = xp.maximum(xp.abs(rows).max(1), xp.finfo(rows.dtype).tiny / eps(rows))
    is_pivot = xp.arange(len(rows)) == xp.where(weights > 0, xp.abs(column) / sizes, 0).argmax()
    origin = ratio(xp.where(is_pivot[:, None], rows, 0).sum(0), xp.where(is_pivot, column, 0).sum())
    is_emptied = is_pivot & (column != 0)
    return xp.where(is_emptied[:, None], 0, rows - column[:, None] * origin[None]), origin


def _free_last(width: int, free: tuple[int, ...]) -> np.ndarray:
    return np.argsort(np.isin(np.arange(width), free), kind="stable").astype(np.int32)


def _is_sorted(order: np.ndarray) -> bool:
    return bool((np.diff(order) > 0).all())


def _factored(rows: Array) -> _Factors:
    """By Cholesky's method where that is accurate, and else by Householder's, which is slower."""
    gram = dot(rows, rows.T)
    squares = ops.diagonal(gram)
    is_zero = xp.abs(rows).max(1) == 0  # Such rows pad X, or are masked.
    lower = ops.cholesky(ops.plus_diagonal(gram, is_zero.astype(gram.dtype)))
    inverse = ops.invert_triangular(lower)
    condition = largest(dot(inverse * inverse, squares))
    is_accurate = (condition <= _BEST_CONDITIONED) & (
        is_zero | (squares > xp.finfo(gram.dtype).tiny / eps(gram))
    ).all()
    table, inverse = (xp.where(is_accurate & ~is_zero[:, None], v, 0) for v in (lower, inverse))
    found = _Factors(table, dot(inverse, rows), inverse)
    return ops.only_if(~is_accurate, _by_reflections, rows, found)


def _by_reflections(rows: Array) -> _Factors:
    # Householder QR is row-wise stable if its rows, here X's columns, are sorted by size (Cox and
    # Higham, 1998).
    order = xp.argsort(-xp.abs(rows).max(0))
    vectors, upper = xp.linalg.qr(rows[:, order].T)
    pivots, sizes = xp.abs(ops.diagonal(upper)), xp.abs(upper).max(0)
    is_independent = pivots > eps(rows) ** 0.6 * sizes
    # A dependent row got an arbitrary vector, which later rows then used. With such rows last,
    # their vectors are outside the span, and the table has an empty column for each.
    dependent_last = xp.argsort(~is_independent, stable=True)
    turn, upper = xp.linalg.qr(after(vectors, upper[:, dependent_last]))
    back = xp.argsort(dependent_last)
    kept = (is_independent[:, None] & is_independent[None])[dependent_last][:, dependent_last]
    lower = ops.plus_diagonal(xp.where(kept, upper.T, 0), (~ops.diagonal(kept)).astype(rows.dtype))
    inverse = xp.where(kept, ops.invert_triangular(after(turn, lower)), 0)[back][:, back]
    basis = ops.set_at(xp.zeros_like(vectors), order, dot(vectors, turn[:, back])).T
    return _Factors(dot(rows, basis.T), basis, inverse)


# Derivatives in X. θ does not depend on rotations of B within the span, so dB is taken to be the
# part of Z⁻¹·dX that is orthogonal to the span. The first derivative of θ needs only dBᵀ·c, which
# costs one matrix-vector product for each class. So B and Z⁻¹ get their derivatives only inside the
# other rules, where a second derivative finds them and a first one pays nothing.
@differentiated_by
def _moving_table(table: Array, inputs: tuple, tangents: tuple) -> Array:
    rows, factors = inputs
    return _following(factors, rows).along(tangents[0])


@differentiated_by
def _following(factors: _Factors, inputs: tuple, tangents: tuple) -> _Factors:
    (_, basis, inverse), change = factors, factors.along(tangents[0])
    outside = tangents[0] - dot(change, basis)
    return _Factors(change, dot(inverse, outside), -dot(dot(inverse, change), inverse))


@differentiated_by
def _combined(known: Array, inputs: tuple, tangents: tuple) -> Array:
    weights, alpha, rows, factors = inputs
    table, basis, inverse = factors = _following(factors, rows)
    # Under a weak ridge, α = −slopes/(2ω) is dominated by rounding. So α is corrected to satisfy
    # Zᵀα = c, and the slopes only decide how dependent rows share it.
    alpha = alpha + dot(inverse.T, weights - dot(table.T, alpha))
    is_dependent = (ops.diagonal(inverse) == 0) & (table != 0).any(1)
    turn = dot(_once_differentiable(alpha, is_dependent.any()).T, tangents[2])
    inside = tangents[0].T - factors.along(turn)
    return (dot(inside, basis) + turn).T


@jax.custom_jvp
def _once_differentiable(alpha: Array, is_dependent: Array) -> Array:
    """α, with a NaN derivative if some rows are linearly dependent.

    Perturbing such rows adds a dimension to the span, which a second derivative of θ would miss.
    """
    return alpha


@_once_differentiable.defjvp
def _once_differentiable_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    factor = 1 + nan_unless(~primals[1], primals[0].dtype)
    return _once_differentiable(*primals), factor * tangents[0]
