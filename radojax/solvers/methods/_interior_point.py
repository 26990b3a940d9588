"""The interior point, for small support vector machines, and wide fits with the lasso or ℓ∞.

The last are nearly linear programs. Their loss is flat in most directions, where Newton's method
and gradient methods both converge slowly.
"""

import dataclasses
import math
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, dot, eps, ops, ratio, xp
from radojax._problems import (
    LinearSolve,
    Point,
    Problem,
    RowFit,
    SupportGuess,
    Units,
    clear_of_margin,
    hinge_fit,
    margin_size,
    own_effect,
    typical_slack,
)
from radojax.solvers.core import Method, Optimum, svm_optimum
from radojax.solvers.methods._barrier import (
    advanced,
    block_weights,
    dual_gradient,
    dual_slopes,
    first_iterate,
)
from radojax.solvers.methods._mehrotra import Iterate, complementarity
from radojax.solvers.methods._norm_block import Norm
from radojax.solvers.stopping import Optimality, dual_bound, duality_gap


class _State(NamedTuple):
    """The iterate with its margins and gradient, and the best primal and dual values so far.

    Attributes:
        slack: the typical size of a row's slack.
        unsettled: how far the iterate is from telling its active terms from the others.
    """

    iterate: Iterate
    scores: Array
    gradient: Array
    slack: Array
    unsettled: Array
    theta: Array
    objective: Array
    lower_bound: Array


@dataclasses.dataclass(frozen=True)
class InteriorPoint(Method[Problem, _State]):
    """Its residual is the relative duality gap.

    Attributes:
        recentrings: as in `predicted_and_corrected`. They pay if a factor is costly.
        seeks_support: whether to go on to the support that a derivative needs.
    """

    linear_solve: LinearSolve
    recentrings: int = 0
    seeks_support: bool = False

    name, patience = "interior point", 5

    def init(self, problem: Problem, theta: Array) -> _State:
        point, zero = problem.fit.at(theta), xp.zeros((), theta.dtype)
        iterate = first_iterate(problem, _norm(problem), point, self.linear_solve)
        slack = typical_slack(margin_size(problem), own_effect(problem))
        gradient, objective = dual_gradient(problem, iterate), problem.objective(point)
        return _State(
            iterate, point.margins, gradient, slack, zero + xp.inf, theta, objective, zero
        )

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        gap, scale = (
            duality_gap(problem, state.objective, state.lower_bound),
            problem.scale(state.objective),
        )
        estimate = xp.fmin(state.unsettled, 1 / eps(tol) ** 2) + 0 * state.objective
        # Steps are cheap, so they go on past the tolerance for what needs more: a derivative's
        # support, the lasso's zeros, a smooth loss, whose gap should be tol², and the rounding on
        # the way back to the user's coordinates.
        improvable = (state.unsettled > eps(tol) ** 0.5 / 2) & self.seeks_support
        if problem.penalty.rest is not None:
            improvable = state.unsettled > xp.maximum(tol**2, eps(tol))
        check = Optimality(gap, gap <= tol, FALSE, estimate, eps(tol) ** 0.5 * scale)
        return check._replace(improvable=improvable | (gap > tol / 2)), state

    def step(self, problem: Problem, state: _State) -> _State:
        fit, norm = problem.margin_fit, _norm(problem)
        units = Units.of(problem, state.objective, state.slack)
        how, recentrings = self.linear_solve, self.recentrings
        iterate = advanced(
            problem, norm, state.iterate, state.scores, state.gradient, units, how, recentrings
        )
        point, gradient = fit.at(iterate.theta), dual_gradient(problem, iterate)
        theta, objective = _candidate(problem, norm, iterate, point)
        is_best = objective <= state.objective * (1 + 16 * eps(theta))
        theta, objective = ops.select(is_best, (theta, objective), (state.theta, state.objective))
        bound = xp.fmax(
            state.lower_bound, _lower_bound(problem, iterate, point, gradient, objective)
        )
        if norm is None:
            unsettled = _unsettled(
                problem, iterate, point, Units.of(problem, objective, state.slack)
            )
        else:
            products = complementarity(iterate, block_weights(problem, norm))
            unsettled = ratio(products, objective)
        return _State(
            iterate, point.margins, gradient, state.slack, unsettled, theta, objective, bound
        )

    def optimum(self, problem: Problem, state: _State, valid: Array) -> Optimum:
        if problem.penalty.rest is not None:
            return super().optimum(problem, state, valid)
        theta, _, ((multipliers, slacks),) = state.iterate
        units = Units.of(problem, state.objective, state.slack)
        is_active = multipliers * units.slack > slacks * units.multiplier
        guess = SupportGuess(theta, multipliers, is_active, units)
        return svm_optimum(problem, state, valid, guess, self.linear_solve)


def _norm(problem: Problem) -> Norm | None:
    fit, p = problem.fit, problem.penalty.dual_exponent()
    assert isinstance(fit, RowFit)
    return None if p is None else Norm.beside(fit.weights, problem.penalty.costs(), p)


def _candidate(
    problem: Problem, norm: Norm | None, iterate: Iterate, point: Point
) -> tuple[Array, Array]:
    """The θ that an iterate stands for, and its objective."""
    if norm is not None and norm.p == math.inf:
        point = problem.fit.at(norm.without_specks(point.theta, iterate.duals[-1]))
    if problem.fit.pair.smooth:
        return point.theta, problem.objective(point)
    factor, objective = clear_of_margin(problem, point)
    return factor * point.theta, objective


def _lower_bound(
    problem: Problem, iterate: Iterate, point: Point, gradient: Array, objective: Array
) -> Array:
    fit, slopes, (theta, scores) = problem.fit, dual_slopes(problem, iterate), point
    assert isinstance(fit, RowFit)
    if fit.pair.smooth:  # The tangent with these slopes, for a loss whose curvature is at least 2.
        errors = (fit.slopes(scores) - slopes).reshape(len(fit.weights), -1)
        loss = fit.loss(point) - ratio(ops.row_dots(errors, errors), 4 * fit.weights).sum()
    else:
        scores = hinge_fit(fit).violations(scores)
        loss = dot(fit.weights, ops.row_dots(iterate.duals[0].multipliers, scores))
    spread = xp.abs(scores).max() + margin_size(problem)
    return dual_bound(problem, theta, loss, slopes, gradient, spread, objective)


def _unsettled(problem: Problem, iterate: Iterate, point: Point, units: Units) -> Array:
    """The largest min(P, s), each in its typical units."""
    fit, (multipliers, slacks) = hinge_fit(problem.fit), iterate.duals[0]
    violations = fit.violations(point.margins)
    errors = xp.abs(violations.max(1, keepdims=True) - violations - slacks)
    errors += eps(errors) * margin_size(problem)
    unsettled = xp.minimum(multipliers / units.multiplier, (slacks + errors) / units.slack)
    return xp.where(fit.weights[:, None] > 0, unsettled, 0).max()
