"""The Hessian of a loss plus its ridge, factored in the cheapest form that it allows."""

import abc

from jax import Array

from radojax._backend import Factor, Node, compiled, dot, eps, ops, xp
from radojax._data import DenseDesign
from radojax._problems._problem import Problem
from radojax._problems.losses import ExampleFit, MultinomialFit, Point, QuadraticClassFit
from radojax.regularizers import column_ridge, unpenalized_columns


class FactoredHessian(Node, abc.ABC):
    """A factorisation, with diagnostics that have one entry for each weight.

    Attributes:
        diagonal: that of the matrix that was factored.
        excess: the damping that was added to that diagonal so that the factorisation succeeds.
        pivots: as in `Factor`.
    """

    diagonal: Array
    excess: Array
    pivots: Array

    @abc.abstractmethod
    def solve(self, b: Array) -> Array: ...


def factored_hessian(problem: Problem, point: Point, least: Array | None = None) -> FactoredHessian:
    """Factors a smooth problem's Hessian. `least` is a floor for its diagonal."""
    fit = problem.margin_fit
    if isinstance(fit, QuadraticClassFit):
        return _Whole.of(
            fit.shared_block(), problem.penalty.quadratic[:: fit.num_scores], None, fit.num_scores
        )
    if isinstance(fit, MultinomialFit):
        return factored_covariances(problem, fit.probabilities(point.margins), fit.weights, least)
    return _Whole.of(fit.hessian(point.margins, None)[0], problem.penalty.quadratic, least)


@compiled()
def factored_covariances(
    problem: Problem, shares: Array, weights: Array, least: Array | None = None
) -> FactoredHessian:
    """Factors the ridge plus Σ_i weights_i·(diag(p_i) − p_i·p_iᵀ) ⊗ x_i·x_iᵀ, for p = `shares`.

    Both the softmax's Hessian and the interior-point matrix of the hinge have this form.
    """
    fit, penalty = problem.fit, problem.penalty
    assert isinstance(fit, ExampleFit | MultinomialFit)
    if splits_by_class(problem):
        return _ByClass.of(fit.design.dense(), weights[:, None] * shares, penalty.quadratic, least)
    hessian = problem.pinned(fit.violation_hessian(shares, weights))
    if penalty.quadratic.ndim == 2:
        return _Whole.of(penalty.added_to(hessian), xp.zeros_like(penalty.units), least)
    return _Whole.of(hessian, penalty.quadratic, least)


def splits_by_class(problem: Problem) -> bool:
    """Whether `factored_covariances` does without a matrix that spans all the classes."""
    fit, regularizer = problem.margin_fit, problem.penalty.whole
    count, width = fit.num_scores, problem.scaling.width
    has_few_rows = count > 2 and 2 * fit.design.shape[0] <= width and not fit.layout.axes
    is_ridge = column_ridge(regularizer, count) is not None
    is_dense = isinstance(fit.design, DenseDesign)
    return (
        has_few_rows
        and is_dense
        and is_ridge
        and not unpenalized_columns(regularizer, width, count).any()
    )


def _factor(matrix: Array, ridge: Array, least: Array | None) -> Factor:
    diagonal = ops.diagonal(matrix)
    added = ridge if least is None else xp.maximum(ridge, least - diagonal)
    return Factor.of(matrix, xp.where(diagonal + added == 0, 1, added))


class _Whole(FactoredHessian):
    """One Cholesky factor: of the whole Hessian, or of the block that all its classes share."""

    factor: Factor

    @classmethod
    def of(cls, matrix: Array, ridge: Array, least: Array | None, copies: int = 1) -> "_Whole":
        factor = _factor(matrix, ridge, least)
        parts = factor.root**2, xp.maximum(factor.damping - ridge, 0), factor.pivots()
        diagonal, excess, pivots = (xp.repeat(part, copies) for part in parts)
        return cls(diagonal, excess, pivots, factor)

    @compiled()
    def solve(self, b: Array) -> Array:
        lower, root, _ = self.factor
        if len(b) == len(root):
            return self.factor.solve(b)
        columns = b.reshape(len(root), -1) / root[:, None]
        return (ops.cho_solve(lower, columns) / root[:, None]).ravel()


class _ByClass(FactoredHessian):
    """K factors of d×d and one of m×m, in place of one of dK×dK.

    Row i's quadratic form is the minimum over a scalar t_i, its level, of Σ_k D_ik·(z_ik − t_i)².
    For fixed levels the classes decouple. Eliminating them leaves an m×m Schur complement in t.

    Attributes:
        whitenings: (K, d, d), the `Factor.whitening` of each class's Q + Xᵀ·D_k·X.
        couplings: (K·d, m), those times Xᵀ·D_k.
        levels: (m, m), the whitening of the system in t.
    """

    whitenings: Array
    couplings: Array
    levels: Array

    @classmethod
    def of(cls, rows: Array, stiffness: Array, ridge: Array, least: Array | None) -> "_ByClass":
        # A D_ik that dwarfs the rest of its row only pins t_i, and would cause cancellation in the
        # Schur complement. So it is capped.
        rest = ops.put(1 * stiffness, stiffness.argmax(1).astype(xp.int32), 0).sum(1, keepdims=True)
        stiffness = xp.minimum(stiffness, rest / eps(rest) ** 0.5)
        count = stiffness.shape[1]
        ridges = ridge.reshape(-1, count).T

        def of_class(own: tuple[Array, Array, Array | None]) -> tuple[Array, ...]:
            weighted = rows.T * own[0][None]
            factor = _factor(dot(weighted, rows), *own[1:])
            whitening, excess = factor.whitening(), xp.maximum(factor.damping - own[1], 0)
            return factor.root**2, excess, factor.pivots(), whitening, dot(whitening, weighted)

        floors = None if least is None else least.reshape(-1, count).T
        *parts, whitenings, couplings = ops.vectorized_map(of_class, (stiffness.T, ridges, floors))
        couplings, totals = couplings.reshape(-1, len(rows)), stiffness.sum(1)
        levels = Factor.of(-dot(couplings.T, couplings), xp.where(totals > 0, totals, 1))
        diagonal, excess, pivots = (part.T.ravel() for part in parts)
        pivots = xp.minimum(pivots, levels.pivots().min())
        return cls(diagonal, 2 * excess, pivots, whitenings, couplings, levels.whitening())

    @compiled()
    def solve(self, b: Array) -> Array:
        count, d, _ = self.whitenings.shape
        whitened = dot(self.whitenings, b.reshape(d, count).T[:, :, None]).ravel()
        levels = dot(dot(self.levels, dot(whitened, self.couplings)), self.levels)
        whitened = (whitened + dot(self.couplings, levels)).reshape(count, 1, d)
        return dot(whitened, self.whitenings)[:, 0].T.ravel()
