"""The Hessian of a loss plus its ridge, factored in the cheapest form that it allows."""

import abc

import numpy as np
from jax import Array

from radojax._backend import Factor, Node, compiled, conjugate_gradients, dot, eps, ops, ratio, xp
from radojax._data import DenseDesign
from radojax._problems._preconditioner import jacobi
from radojax._problems._problem import Problem
from radojax._problems.losses import ExampleFit, MultinomialFit, Point, QuadraticClassFit
from radojax.regularizers import column_ridge, unpenalized_columns

LARGEST_MATRIX = 2048
"""The widest Hessian that is formed unless the user asks for it."""

_MOST_WORK_BY_CLASS = 2**31  # Of K factorisations of d×d, and the products that join them.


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

    def solve_roughly(self, b: Array) -> Array:
        """`solve`, or anything cheaper that is good enough for a Newton step."""
        return self.solve(b)


def factored_hessian(problem: Problem, point: Point, least: Array | None = None) -> FactoredHessian:
    """Factors a smooth problem's Hessian. `least` is a floor for its diagonal."""
    fit = problem.margin_fit
    if isinstance(fit, QuadraticClassFit):
        return _Whole.of(
            fit.shared_block(), problem.penalty.quadratic[:: fit.num_scores], None, fit.num_scores
        )
    if isinstance(fit, MultinomialFit):
        shares = fit.probabilities(point.margins)
        return factored_covariances(problem, shares, fit.weights, least, None, False)
    return _Whole.of(fit.hessian(point.margins, None)[0], problem.penalty.quadratic, least)


@compiled(5)
def factored_covariances(
    problem: Problem,
    shares: Array,
    weights: Array,
    least: Array | None,
    rows: Array | None,
    iterates: bool,
) -> FactoredHessian:
    """Factors the ridge plus Σ_i weights_i·(diag(p_i) − p_i·p_iᵀ) ⊗ x_i·x_iᵀ, for p = `shares`.

    The softmax's Hessian has this form, and so have the matrices of the hinge's methods. `rows` is
    the back end's `subset` that the shares and weights are for. `iterates` asks for conjugate
    gradients in place of a factor, and needs a diagonal ridge.
    """
    fit, penalty = problem.fit, problem.penalty
    assert isinstance(fit, ExampleFit | MultinomialFit)
    fit = fit.only_rows(rows)
    if iterates:
        return _Iterative.of(problem._replace(fit=fit), shares, weights, least)
    if splits_by_class(problem):
        is_free = unpenalized_columns(penalty.whole, len(penalty.units), fit.num_scores)
        table, stiffness = fit.design.dense(), weights[:, None] * shares
        return _ByClass.of(table, stiffness, penalty.quadratic, least, np.flatnonzero(is_free))
    hessian = problem.pinned(fit.violation_hessian(shares, weights))
    if penalty.quadratic.ndim == 2:
        return _Whole.of(penalty.added_to(hessian), xp.zeros_like(penalty.units), least)
    return _Whole.of(hessian, penalty.quadratic, least)


def can_factor_covariances(problem: Problem) -> bool:
    """Whether `factored_covariances` is affordable without `iterates`."""
    return problem.scaling.width <= LARGEST_MATRIX or splits_by_class(problem)


def splits_by_class(problem: Problem) -> bool:
    """Whether `factored_covariances` does without a matrix that spans all the classes."""
    fit, regularizer = problem.margin_fit, problem.penalty.whole
    count, width = fit.num_scores, problem.scaling.width
    has_few_rows = count > 2 and 2 * fit.design.shape[0] <= width and not fit.layout.axes
    is_ridge = column_ridge(regularizer, count) is not None
    is_affordable = count * max(fit.design.shape) ** 3 <= _MOST_WORK_BY_CLASS
    return has_few_rows and is_affordable and is_ridge and isinstance(fit.design, DenseDesign)


def _factor(matrix: Array, ridge: Array, least: Array | None) -> Factor:
    return Factor.of(matrix, _added(ops.diagonal(matrix), ridge, least))


def _added(diagonal: Array, ridge: Array, least: Array | None) -> Array:
    """The ridge, raised where the diagonal with it would be under `least`, or 0."""
    added = ridge if least is None else xp.maximum(ridge, least - diagonal)
    return xp.where(diagonal + added == 0, 1, added)


class _Whole(FactoredHessian):
    """One Cholesky factor: of the whole Hessian, or of the block that all its classes share."""

    factor: Factor

    @classmethod
    def of(cls, matrix: Array, ridge: Array, least: Array | None, copies: int = 1) -> "_Whole":
        factor = _factor(matrix, ridge, least)
        parts = factor.diagonal, xp.maximum(factor.damping - ridge, 0), factor.pivots()
        diagonal, excess, pivots = (xp.repeat(part, copies) for part in parts)
        return cls(diagonal, excess, pivots, factor)

    @compiled()
    def solve(self, b: Array) -> Array:
        size = len(self.factor.lower)
        return self.factor.solve(b if len(b) == size else b.reshape(size, -1)).ravel()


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
    def of(
        cls, rows: Array, stiffness: Array, ridge: Array, least: Array | None, free: np.ndarray
    ) -> "_ByClass":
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
            return factor.diagonal, excess, factor.pivots(), whitening, dot(whitening, weighted)

        floors = None if least is None else least.reshape(-1, count).T
        *parts, whitenings, couplings = ops.vectorized_map(of_class, (stiffness.T, ridges, floors))
        couplings, totals = couplings.reshape(-1, len(rows)), stiffness.sum(1)
        schur = -dot(couplings.T, couplings)
        if len(free):
            # Adding one number to a free column's K weights moves only the levels, so the Schur
            # complement is singular along that column. Curvature there picks one of the solutions.
            pins = totals[:, None] * rows[:, free]
            schur += dot(ratio(pins, (pins * rows[:, free]).sum(0, keepdims=True)), pins.T)
        levels = Factor.of(schur, xp.where(totals > 0, totals, 1))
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


class _Iterative(FactoredHessian):
    """No factor at all: conjugate gradients, with products that go through the rows."""

    problem: Problem
    shares: Array
    weights: Array
    ridge: Array

    @classmethod
    def of(
        cls, problem: Problem, shares: Array, weights: Array, least: Array | None
    ) -> "_Iterative":
        fit, ridge = problem.fit, problem.penalty.quadratic
        assert isinstance(fit, ExampleFit | MultinomialFit)
        own = fit.violation_diagonal(shares, weights)
        added = _added(own, ridge, least)
        pivots = xp.zeros_like(own)  # Nothing here shows that a weight with no ridge is held.
        return cls(own + added, added - ridge, pivots, problem, shares, weights, added)

    def solve(self, b: Array) -> Array:
        return self._solved(b, eps(b) ** 0.5, 2000)

    def solve_roughly(self, b: Array) -> Array:
        return self._solved(b, 0.01, 200)

    def _solved(self, b: Array, share: float, most_products: int) -> Array:
        """Until so small a share of b's squared length is left."""
        problem, fit = self.problem, self.problem.fit
        assert isinstance(fit, ExampleFit | MultinomialFit)
        curved = fit.violation_product(self.shares, self.weights)
        means = self.diagonal.reshape(-1, fit.num_scores).mean(1)
        scaling = jacobi(xp.repeat(means, fit.num_scores), problem.penalty.quadratic)
        end = conjugate_gradients(
            lambda v: curved(v) + self.ridge * v,
            b,
            scaling.solve,
            lambda at: at.energy <= share * at.first_energy,
            most_products,
        )
        return end.x
