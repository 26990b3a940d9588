"""The linear solve: the Hessian of a loss plus its ridge, in each form that a route can ask for."""

import abc
import enum

import numpy as np
from jax import Array

from radojax._backend import Factor, Node, compiled, conjugate_gradients, dot, eps, ops, ratio, xp
from radojax._data import Design
from radojax._problems._penalty import Penalty
from radojax._problems._preconditioner import jacobi
from radojax._problems._problem import Problem
from radojax._problems.losses import ExampleFit, MultinomialFit, Point, QuadraticClassFit
from radojax.regularizers import unpenalized_columns


class LinearSolve(enum.Enum):
    """How a system in the Hessian is solved."""

    WHOLE = "one Cholesky factor"
    SHARED = "one factor for all the classes and steps of a square loss with a ridge"
    BY_CLASS = "a factor for each class, and one that joins them through a few rows"
    BY_ROWS = "one factor with a row for each example, in two classes"
    ITERATIVE = "conjugate gradients"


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

    def solve_for(self, problem: Problem, b: Array) -> Array:
        """`solve`, among the weights that are `without_shifts`."""
        return problem.without_shifts(self.solve(problem.without_shifts(b)))

    def balance(self, problem: Problem, b: Array, slopes: Array) -> tuple[Array, Array]:
        """The solution for b − Xᵀ·slopes, and its change in the margins."""
        x = self.solve_for(problem, b - problem.margin_fit.transpose_times(slopes))
        return x, problem.margin_fit.margins(x)


def factored_hessian(
    problem: Problem, point: Point, how: LinearSolve, least: Array | None = None
) -> FactoredHessian:
    """Factors a smooth problem's Hessian. `least` is a floor for its diagonal."""
    fit, ridge = problem.margin_fit, problem.penalty.quadratic
    if isinstance(fit, MultinomialFit):
        shares = fit.probabilities(point.margins)
        return factored_covariances(problem, shares, fit.weights, least, None, how)
    if isinstance(fit, QuadraticClassFit) and how is LinearSolve.SHARED:
        return _Whole.of(fit.shared_block(), ridge[:: fit.num_scores], None, fit.num_scores)
    if isinstance(fit, ExampleFit) and how is LinearSolve.BY_ROWS:
        return _ByRows.of(fit.design, fit.curvatures(point.margins), ridge)
    return _factored_matrix(
        problem.pinned(fit.hessian(point.margins, None)[0]), problem.penalty, least
    )


@compiled(5)
def factored_covariances(
    problem: Problem,
    shares: Array,
    weights: Array,
    least: Array | None,
    rows: Array | None,
    how: LinearSolve,
) -> FactoredHessian:
    """Factors the ridge plus Σ_i weights_i·(diag(p_i) − p_i·p_iᵀ) ⊗ x_i·x_iᵀ, for p = `shares`.

    The softmax's Hessian has this form, and so have the matrices of the hinge's methods. `rows` is
    the back end's `subset` that the shares and weights are for.
    """
    fit, penalty = problem.fit, problem.penalty
    assert isinstance(fit, ExampleFit | MultinomialFit)
    fit = fit.only_rows(rows)
    if how is LinearSolve.ITERATIVE:
        return _Iterative.of(problem._replace(fit=fit), shares, weights)
    if how is LinearSolve.BY_ROWS:
        return _ByRows.of(fit.design, weights * shares[:, 0] * shares[:, 1], penalty.quadratic)
    if how is LinearSolve.BY_CLASS:
        is_free = unpenalized_columns(penalty.whole, len(penalty.units), fit.num_scores)
        table, curvatures = fit.design.dense(), weights[:, None] * shares
        return _ByClass.of(table, curvatures, penalty.quadratic, least, np.flatnonzero(is_free))
    return _factored_matrix(problem.pinned(fit.violation_hessian(shares, weights)), penalty, least)


def _factored_matrix(hessian: Array, penalty: Penalty, least: Array | None) -> FactoredHessian:
    """Factors a loss's Hessian plus the ridge."""
    if penalty.quadratic.ndim == 2:
        return _Whole.of(penalty.added_to(hessian), xp.zeros_like(penalty.units), least)
    return _Whole.of(hessian, penalty.quadratic, least)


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
        levels: the factor of the system in t.
    """

    whitenings: Array
    couplings: Array
    levels: Factor

    @classmethod
    def of(
        cls, rows: Array, curvatures: Array, ridge: Array, least: Array | None, free: np.ndarray
    ) -> "_ByClass":
        # A D_ik that dwarfs the rest of its row only pins t_i, and would cause cancellation in the
        # Schur complement. So it is capped.
        rest = ops.put(1 * curvatures, curvatures.argmax(1).astype(xp.int32), 0).sum(
            1, keepdims=True
        )
        curvatures = xp.minimum(curvatures, rest / eps(rest) ** 0.5)
        count = curvatures.shape[1]
        ridges = ridge.reshape(-1, count).T

        def of_class(own: tuple[Array, Array, Array | None]) -> tuple[Array, ...]:
            weighted = rows.T * own[0][None]
            factor = _factor(dot(weighted, rows), *own[1:])
            whitening, excess = factor.whitening(), xp.maximum(factor.damping - own[1], 0)
            return factor.diagonal, excess, factor.pivots(), whitening, dot(whitening, weighted)

        floors = None if least is None else least.reshape(-1, count).T
        *parts, whitenings, couplings = ops.vectorized_map(of_class, (curvatures.T, ridges, floors))
        couplings, totals = couplings.reshape(-1, len(rows)), curvatures.sum(1)
        schur = -dot(couplings.T, couplings)
        if len(free):
            # Adding one number to a free column's K weights moves only the levels, so the Schur
            # complement is singular along that column. Curvature there picks one of the solutions.
            pins = totals[:, None] * rows[:, free]
            schur += dot(ratio(pins, (pins * rows[:, free]).sum(0, keepdims=True)), pins.T)
        levels = Factor.of(schur, xp.where(totals > 0, totals, 1))
        diagonal, excess, pivots = (part.T.ravel() for part in parts)
        pivots = xp.minimum(pivots, levels.pivots().min())
        return cls(diagonal, 2 * excess, pivots, whitenings, couplings, levels)

    @compiled()
    def solve(self, b: Array) -> Array:
        count, d, _ = self.whitenings.shape
        whitened = dot(self.whitenings, b.reshape(d, count).T[:, :, None]).ravel()
        levels = self.levels.solve(dot(whitened, self.couplings))
        whitened = (whitened + dot(self.couplings, levels)).reshape(count, 1, d)
        return dot(whitened, self.whitenings)[:, 0].T.ravel()


class _ByRows(FactoredHessian):
    """An m×m factor of I + √C·X·Q⁻¹·Xᵀ·√C, for the Hessian Q + Xᵀ·C·X (Woodbury's identity).

    `diagonal` holds Q, which must be positive, and `roots` holds √C.
    """

    design: Design
    roots: Array
    factor: Factor

    @classmethod
    def of(cls, design: Design, curvatures: Array, ridge: Array) -> "_ByRows":
        roots, gram = xp.sqrt(curvatures), design.row_gram(1 / ridge)
        factor = Factor.of(roots[:, None] * gram * roots[None], xp.ones_like(roots))
        return cls(ridge, 0 * ridge, 0 * ridge, design, roots, factor)

    def solve(self, b: Array) -> Array:
        return self._with_slopes(b, xp.zeros_like(self.roots))[0]

    def balance(self, problem: Problem, b: Array, slopes: Array) -> tuple[Array, Array]:
        x, moved = self._with_slopes(b, slopes)
        return x, ratio(moved - slopes, self.roots**2)

    def _with_slopes(self, b: Array, slopes: Array) -> tuple[Array, Array]:
        """The x and y with Q·x + Xᵀ·y = b and y = slopes + C·X·x.

        Dividing by a small Q magnifies the rounding in x, so y is found first, and not from x.
        """
        X, roots = self.design, self.roots
        y = roots * self.factor.solve(roots * X.times(b / self.diagonal) + ratio(slopes, roots))
        return (b - X.transpose_times(y)) / self.diagonal, y


class _Iterative(FactoredHessian):
    """No factor at all: conjugate gradients, with products that go through the rows."""

    problem: Problem
    shares: Array
    weights: Array

    @classmethod
    def of(cls, problem: Problem, shares: Array, weights: Array) -> "_Iterative":
        fit, ridge = problem.fit, problem.penalty.diagonal()
        assert isinstance(fit, ExampleFit | MultinomialFit)
        own = fit.violation_diagonal(shares, weights)
        added = _added(own, ridge, None)
        pivots = xp.zeros_like(own)  # Nothing here shows that a weight with no ridge is held.
        return cls(own + added, added - ridge, pivots, problem, shares, weights)

    def solve(self, b: Array) -> Array:
        return self._solved(b, eps(b) ** 0.5, 2000)

    def solve_roughly(self, b: Array) -> Array:
        return self._solved(b, 0.02, 200)

    def _solved(self, b: Array, share: float, most_products: int) -> Array:
        """Until so small a share of b's squared length is left."""
        problem, fit = self.problem, self.problem.fit
        assert isinstance(fit, ExampleFit | MultinomialFit)
        curved = fit.violation_product(self.shares, self.weights)
        means = self.diagonal.reshape(-1, fit.num_scores).mean(1)
        scaling = jacobi(xp.repeat(means, fit.num_scores), problem.penalty.diagonal())
        end = conjugate_gradients(
            lambda v: curved(v) + problem.penalty.apply(v) + self.excess * v,
            b,
            scaling.solve,
            lambda at: at.energy <= share * at.first_energy,
            most_products,
        )
        return end.x
