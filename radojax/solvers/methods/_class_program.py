"""A K-class fit of a wide table with the lasso or ℓ∞, by interior-point steps.

Like `NormProgram`'s, it is nearly a linear program. Both norms are sums of maxima, as the hinge
is: the lasso has a term max(θ_j, −θ_j) for each weight, and ℓ∞ one term over them all.
"""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, TRUE, Factor, dot, eps, ops, ratio, xp
from radojax._problems import ClassFit, MultinomialFit, Problem, Ties
from radojax.regularizers import Lasso, LInf, is_built_in
from radojax.solvers.core import Method
from radojax.solvers.methods._mehrotra import Duals, Iterate, predicted_and_corrected
from radojax.solvers.stopping import Optimality


def suits_class_program(problem: Problem) -> bool:
    fit, regularizer = problem.fit, problem.penalty.whole
    if not isinstance(fit, ClassFit) or fit.layout.axes or regularizer is None:
        return False
    is_wide = 2 * problem.scaling.width >= fit.design.shape[0]
    return is_wide and is_built_in(regularizer) and type(regularizer._innermost()) in (Lasso, LInf)


class _Norm(NamedTuple):
    """The penalty as a block of terms, whose values are ±`costs`·θ."""

    costs: Array
    is_lasso: bool

    @classmethod
    def of(cls, problem: Problem) -> "_Norm":
        regularizer, units = problem.penalty.whole, problem.penalty.units
        assert regularizer is not None
        costs = regularizer.coordinate_costs(xp.zeros_like(units), 1 / units) * regularizer.omega
        return cls(costs, isinstance(regularizer._innermost(), Lasso))

    def values(self, theta: Array) -> Array:
        pairs = xp.stack([self.costs * theta, -self.costs * theta], axis=1)
        return pairs if self.is_lasso else pairs.reshape(1, -1)

    def gradient(self, multipliers: Array) -> Array:
        up, down = multipliers.reshape(-1, 2).T
        return self.costs * (up - down)

    def hessian(self, ties: Ties) -> Array:
        (up, down), squares = ties.stiffness.reshape(-1, 2).T, self.costs**2
        if self.is_lasso:
            return xp.diag(squares * 4 * up * down / (up + down))
        pull = self.gradient(ties.stiffness)
        return xp.diag(squares * (up + down)) - pull[:, None] * self.gradient(ties.shares)[None]

    def dual_norm(self, gradient: Array) -> Array:
        """The dual norm of the gradient's entries for the penalised weights."""
        sizes = xp.abs(ratio(gradient, self.costs))
        return sizes.max() if self.is_lasso else sizes.sum()


class _State(NamedTuple):
    """The iterate, and the best primal and dual values so far."""

    iterate: Iterate
    theta: Array
    objective: Array
    lower_bound: Array
    complementarity: Array
    rests_on_gap: Array


@dataclasses.dataclass(frozen=True)
class ClassProgram(Method[Problem, _State]):
    """For the hinge with a margin, or the square loss. Its residual is a relative duality gap."""

    name = "interior point"

    def init(self, problem: Problem, theta: Array) -> _State:
        fit, zero = problem.fit, xp.zeros_like(theta)
        assert isinstance(fit, ClassFit)
        room = problem.loss_at_zero / fit.weights.sum()
        duals = [Duals.centred(_Norm.of(problem).values(zero), room)]
        if isinstance(fit, MultinomialFit):
            duals.append(Duals.centred(fit.violations(fit.margins(zero)), room))
        objective = problem.objective(fit.at(theta))
        return _State(Iterate(zero, duals), theta, objective, 0 * room, room + 1 / eps(room), FALSE)

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        scale = problem.scale(state.objective)
        gap = ratio(xp.maximum(state.objective - state.lower_bound, 0), scale)
        estimate = xp.fmin(state.complementarity / scale, 1 / eps(tol)) + 0 * state.objective
        # Steps are cheap, and exact zeros and a smooth loss both need a far smaller gap than tol.
        improvable = estimate > xp.maximum(tol**2, eps(tol))
        return Optimality(
            gap, gap <= tol, FALSE, estimate, eps(tol) ** 0.5 * scale, improvable=improvable
        ), state

    def step(self, problem: Problem, state: _State) -> _State:
        fit, norm = problem.fit, _Norm.of(problem)
        assert isinstance(fit, ClassFit)
        theta, duals = iterate = _advanced(problem, norm, state)
        point = fit.at(theta)
        loss = fit.loss(point)
        complementarity = (duals[0].multipliers * duals[0].slacks).sum()
        if isinstance(fit, MultinomialFit):
            loss = dot(
                fit.weights, ops.row_dots(duals[1].multipliers, fit.violations(point.margins))
            )
            complementarity += dot(fit.weights, ops.row_dots(*duals[1]))
        gradient = _loss_gradient(fit, iterate)

        # An interior point has no exact zeros. By complementarity, a weight is 0 if its dual
        # constraint has slack.
        if norm.is_lasso:
            sizes, slack = xp.abs(norm.costs * theta), 2 * duals[0].multipliers.min(1)
            is_zero = (norm.costs > 0) & (sizes < 1e-3 * slack * sizes.max())
            point = fit.at(xp.where(is_zero, 0, theta))
        objective = problem.objective(point)
        is_best = objective <= state.objective
        best = ops.select(is_best, (point.theta, objective), (state.theta, state.objective))

        # The dual bound: the loss lies above its tangent plane, and the penalty at the optimum is
        # at most the best objective, which limits what dual infeasibility can cost.
        excess = xp.maximum(norm.dual_norm(gradient) - 1, 0) * best[1]
        free = xp.where(norm.costs > 0, 0, xp.abs(gradient) * (xp.abs(theta) + 1)).sum()
        lower_bound = xp.fmax(state.lower_bound, loss - dot(gradient, theta) - excess - free)
        return _State(iterate, *best, lower_bound, complementarity, TRUE)


def _loss_gradient(fit: ClassFit, iterate: Iterate) -> Array:
    """The loss's gradient; for the hinge, the subgradient that the multipliers select."""
    if isinstance(fit, MultinomialFit):
        return fit.transpose_times(
            fit.violation_slopes(fit.weights[:, None] * iterate.duals[1].multipliers)
        )
    return fit.gradient(fit.at(iterate.theta))


def _advanced(problem: Problem, norm: _Norm, state: _State) -> Iterate:
    fit, (theta, duals) = problem.fit, state.iterate
    assert isinstance(fit, ClassFit)
    scores, rows, cap = fit.margins(theta), fit.weights.sum(), eps(theta) ** -0.6
    # Each block's P/s is capped at its typical multiplier over its typical slack, times eps^(−0.6).
    ties = [
        Ties.of(
            duals[0].stiffness(cap / state.objective * (rows if norm.is_lasso else 1 / len(theta)))
        )
    ]
    weights = [xp.ones_like(duals[0].slacks[:, 0])]
    if isinstance(fit, MultinomialFit):
        ties.append(
            Ties.of(duals[1].stiffness(cap * state.objective * rows / problem.loss_at_zero**2))
        )
        weights.append(fit.weights)
        hessian = fit.violation_hessian(ties[1].shares, fit.weights * ties[1].stiffness.sum(1))
    else:
        hessian = fit.hessian(scores, None)[0]
    matrix = problem.pinned(hessian) + norm.hessian(ties[0])
    factor = Factor.of(matrix, (ops.diagonal(matrix) == 0).astype(theta.dtype))
    gradient = _loss_gradient(fit, state.iterate) + norm.gradient(duals[0].multipliers)

    def solve(offsets: list[Array]) -> tuple[Array, list[Array]]:
        pulls = [ties[0].pulls(norm.values(theta) + offsets[0])]
        b = gradient + norm.gradient(pulls[0])
        if isinstance(fit, MultinomialFit):
            pulls.append(ties[1].pulls(fit.violations(scores) + offsets[1]))
            b += fit.transpose_times(fit.violation_slopes(fit.weights[:, None] * pulls[1]))
        move = -factor.solve(b)
        pulls[0] += ties[0].pulls(norm.values(move))
        if isinstance(fit, MultinomialFit):
            pulls[1] += ties[1].pulls(fit.violation_changes(fit.margins(move)))
        return move, pulls

    return predicted_and_corrected(state.iterate, weights, solve)
