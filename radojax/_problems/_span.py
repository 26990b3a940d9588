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

from radojax._backend import STATIC, Node, dot, eps, in_one_piece, nan_unless, ops, replace, xp
from radojax._data import DenseDesign, Repeated, design_of
from radojax._problems.losses import DataFit, RowFit
from radojax.regularizers import (
    Regularizer,
    Ridge,
    Unpenalized,
    column_ridge,
    unpenalized_columns,
)

# Finding B costs m²·d. Past these numbers of rows it is faster to iterate on X itself. The first
# limit is the logistic loss's, and the second that of the losses whose small problem is solved by a
# few factorisations.
_MOST_ROWS, _MOST_ROWS_SOLVED_DIRECTLY = 512, 2048

_LARGEST_COPY = 2**27  # B has as many entries as X.

# A Cholesky factor of X·Xᵀ leaves B orthonormal to about eps times that matrix's condition number.
_BEST_CONDITIONED = 100


class _Factors(NamedTuple):
    """Rows = `table`·`basis`, and the table's inverse on the rows that are independent."""

    table: Array
    basis: Array
    inverse: Array


class Span(Node):
    """The change of variables. Unpenalised columns stay as they are, after the m new ones.

    Attributes:
        rows: (m, p), the penalised columns of X over the roots of Γ.
        roots: (p, 1), those roots.
        factors: those of `rows`, held constant.
        free: the positions of the unpenalised columns in X.
    """

    rows: Array
    roots: Array
    factors: _Factors
    free_columns: Array
    free: tuple[int, ...] = dataclasses.field(metadata=STATIC)

    @staticmethod
    def suits(fit: DataFit, regularizer: Regularizer | None) -> bool:
        if not isinstance(fit, RowFit) or fit.layout.axes or fit.hessian_is_sampled:
            return False
        (m, d), count = fit.design.shape, fit.num_scores
        if column_ridge(regularizer, count) is None or isinstance(fit.design, Repeated):
            return False
        is_machine = fit.pair.facts.smoothed is not None
        most = _MOST_ROWS_SOLVED_DIRECTLY if is_machine or fit.pair.facts.quadratic else _MOST_ROWS
        is_wide = m < (~unpenalized_columns(regularizer, d * count, count)).sum()
        is_at_hand = is_machine or isinstance(fit.design, DenseDesign)
        return is_wide and is_at_hand and m <= most and m * d <= _LARGEST_COPY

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
        factors = _factored(ops.stop_gradient(rows))
        if not fit.pair.smooth:  # At a kink, an error in the scores counts to first order.
            factors = factors._replace(table=dot(ops.stop_gradient(rows), factors.basis.T))
        return cls(rows, roots, factors, X[:, size:], free)

    @property
    def order(self) -> np.ndarray:
        return _free_last(len(self.roots) + len(self.free), self.free)

    def fit(self, fit: RowFit) -> RowFit:
        """The same loss on the small table."""
        table = ops.with_derivative_rule(
            lambda _: _moving_table(self.rows, self.factors), self.factors.table
        )
        return replace(fit, design=design_of(xp.concatenate([table, self.free_columns], axis=1)))

    def regularizer(self, omega: Array, num_scores: int) -> Regularizer:
        ridge, count = Ridge(1.0).with_omega(omega), len(self.free) * num_scores
        return Unpenalized(ridge, list(range(-count, 0))) if count else ridge

    def inward(self, theta: Array) -> Array:
        """The small problem's weights that give the same scores."""
        matrix, size = theta.reshape(len(self.order), -1), len(self.roots)
        matrix = matrix if _is_sorted(self.order) else matrix[self.order]
        # With B on the left, XLA's GPU compiler cannot tile this for a batch that shares θ.
        inside = dot((matrix[:size] * self.roots).T, self.factors.basis.T).T
        return xp.concatenate([inside, matrix[size:]]).ravel()

    def outward(self, weights: Array, alpha: Array | None = None) -> Array:
        """θ. For its derivative in X, give the optimum's α: minus the loss's slopes, over 2ω."""
        m = len(self.rows)
        matrix = weights.reshape(m + len(self.free), -1)
        inside = dot(matrix[:m].T, self.factors.basis).T
        if alpha is not None:
            parts = matrix[:m], alpha.reshape(m, -1), self.rows, self.factors
            inside = ops.with_derivative_rule(
                lambda known: _combined(ops.stop_gradient(known), *parts), inside
            )
        theta = xp.concatenate([inside / self.roots, matrix[m:]])
        return (theta if _is_sorted(self.order) else theta[np.argsort(self.order)]).ravel()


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
    condition = dot(inverse * inverse, squares).max()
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
    kept = is_independent[:, None] & is_independent[None]
    lower = ops.plus_diagonal(xp.where(kept, upper.T, 0), (~is_independent).astype(rows.dtype))
    basis = ops.set_at(xp.zeros_like(vectors), order, vectors).T
    return _Factors(dot(rows, basis.T), basis, xp.where(kept, ops.invert_triangular(lower), 0))


# Derivatives in X. θ does not depend on rotations of B within the span, so dB is taken to be the
# part of Z⁻¹·dX that is orthogonal to the span. The first derivative of θ needs only dBᵀ·c, which
# costs one matrix-vector product for each class. So B and Z⁻¹ get their derivatives only inside the
# other rules, where a second derivative finds them and a first one pays nothing.
def _moving_table(rows: Array, factors: _Factors) -> Array:
    return in_one_piece(lambda: _table_of(rows, factors), factors.table, factors)


@jax.custom_jvp
def _table_of(rows: Array, factors: _Factors) -> Array:
    return factors.table


@_table_of.defjvp
def _table_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    table, basis, _ = _following(*primals)
    return table, dot(tangents[0], basis.T)


def _following(rows: Array, factors: _Factors) -> _Factors:
    return in_one_piece(lambda: _factors_of(rows, factors), factors, factors)


@jax.custom_jvp
def _factors_of(rows: Array, factors: _Factors) -> _Factors:
    return factors


@_factors_of.defjvp
def _factors_jvp(primals: tuple, tangents: tuple) -> tuple[_Factors, _Factors]:
    _, basis, inverse = factors = _following(*primals)
    change = dot(tangents[0], basis.T)
    outside = tangents[0] - dot(change, basis)
    return factors, _Factors(change, dot(inverse, outside), -dot(dot(inverse, change), inverse))


def _combined(known: Array, weights: Array, alpha: Array, rows: Array, factors: _Factors) -> Array:
    return in_one_piece(lambda: _combination(known, weights, alpha, rows, factors), known, known)


@jax.custom_jvp
def _combination(
    known: Array, weights: Array, alpha: Array, rows: Array, factors: _Factors
) -> Array:
    return known


@_combination.defjvp
def _combination_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    _, weights, alpha, rows, factors = primals
    table, basis, inverse = _following(rows, factors)
    # Under a weak ridge, α = −slopes/(2ω) is dominated by rounding. So α is corrected to satisfy
    # Zᵀα = c, and the slopes only decide how dependent rows share it.
    alpha = alpha + dot(inverse.T, weights - dot(table.T, alpha))
    is_dependent = (ops.diagonal(inverse) == 0) & (table != 0).any(1)
    turn = dot(_once_differentiable(alpha, is_dependent.any()).T, tangents[3])
    inside = tangents[1].T - dot(turn, basis.T)
    return _combined(*primals), (dot(inside, basis) + turn).T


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
