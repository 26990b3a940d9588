"""The ridge support vector machine, by interior-point steps. `MarginSystem` states the problem.

On JAX the run goes on past the tolerance until it has found the exact support, which the derivative
needs.
"""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, dot, eps, ops, ratio, xp
from radojax._problems import (
    MarginSystem,
    MultinomialFit,
    Point,
    Problem,
    Support,
    Units,
    clear_of_margin,
    dual_shortfall,
    exact_support,
    hinge_fit,
    lagrangian_gradient,
    margin_size,
    splits_by_class,
    typical_slack,
)
from radojax.solvers.core import Method
from radojax.solvers.methods._mehrotra import Duals, Iterate, predicted_and_corrected
from radojax.solvers.stopping import SMALL_MATRIX, Optimality


class _State(NamedTuple):
    """The iterate, what was measured there, and the best primal and dual values so far.

    Attributes:
        slack: the typical size of a slack.
        unsettled: the largest min(P, s), each in its typical units. It is near 0 once the support
            is known.
    """

    iterate: Iterate
    violations: Array
    slack: Array
    unsettled: Array
    theta: Array
    objective: Array
    lower_bound: Array


@dataclasses.dataclass(frozen=True)
class RidgeMachine(Method[Problem, _State]):
    """Its residual is the relative duality gap."""

    name, patience, most_steps = "interior point", 5, 1000

    def init(self, problem: Problem, theta: Array) -> _State:
        fit, zero = hinge_fit(problem.fit), xp.zeros((), theta.dtype)
        point = fit.at(theta)
        violations, objective = fit.violations(point.margins), problem.objective(point)
        iterate = Iterate(theta, [_first_duals(problem, violations, margin_size(problem))])
        slack = typical_slack(problem)
        return _State(iterate, violations, slack, zero + xp.inf, theta, objective, zero)

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        # Progress is measured by `unsettled`, so the steps go on past the tolerance until the
        # support is known.
        scale = problem.scale(state.objective)
        gap = ratio(xp.maximum(state.objective - state.lower_bound, 0), scale)
        estimate = xp.fmin(state.unsettled, 1 / eps(tol)) + 0 * state.objective
        check = Optimality(gap, gap <= tol, FALSE, estimate, eps(tol) ** 0.5 * scale)
        improvable = (state.unsettled > _resolution(tol) / 10) & ops.differentiates
        return check._replace(improvable=improvable, stalled=~improvable & (gap <= tol)), state

    def step(self, problem: Problem, state: _State) -> _State:
        fit = hinge_fit(problem.fit)
        iterate = _advanced(problem, state)
        theta, ((multipliers, slacks),) = iterate
        scores = fit.margins(theta)
        violations = fit.violations(scores)
        gradient = lagrangian_gradient(problem, theta, multipliers)
        lagrangian = dot(fit.weights, ops.row_dots(multipliers, violations)) + problem.penalty(
            theta
        )
        lower_bound = lagrangian - dual_shortfall(problem, theta, multipliers, gradient, violations)
        lower_bound = xp.where(lower_bound > state.lower_bound, lower_bound, state.lower_bound)

        factor, objective = clear_of_margin(problem, Point(theta, scores))
        theta = factor * theta
        is_best = objective <= state.objective + 16 * eps(theta) * problem.scale(objective)
        theta, objective = ops.select(is_best, (theta, objective), (state.theta, state.objective))

        errors = xp.abs(violations.max(1, keepdims=True) - violations - slacks)
        errors += eps(errors) * margin_size(problem)
        typical = Units.of(problem, objective, state.slack).multiplier
        unsettled = xp.minimum(multipliers / typical, (slacks + errors) / state.slack)
        unsettled = xp.where(fit.weights[:, None] > 0, unsettled, 0).max()
        return _State(iterate, violations, state.slack, unsettled, theta, objective, lower_bound)

    def support(self, problem: Problem, state: _State) -> tuple[Support, Array]:
        """The dual solution, and whether the run has told its active classes from the others."""
        theta, ((multipliers, slacks),) = state.iterate
        units = Units.of(problem, state.objective, state.slack)
        is_active = multipliers * units.slack > slacks * units.multiplier
        return exact_support(problem, theta, multipliers, is_active, units)


def _first_duals(problem: Problem, violations: Array, margin: Array) -> Duals:
    fit = problem.fit
    if not (isinstance(fit, MultinomialFit) and splits_by_class(problem)):
        return Duals.centred(violations, margin)
    # So few rows are easy to separate, and most of each one's probability ends on its own class.
    # Starting there saves a fifth of the steps.
    uniform, slacks = Duals.centred(violations, 0.3 * margin)
    return Duals(ops.put(uniform / 4, fit.own, 3 / 4 + uniform[:, 0] / 4), slacks)


def _resolution(like: Array) -> float:
    return eps(like) ** 0.5


def _advanced(problem: Problem, state: _State) -> Iterate:
    theta, (duals,) = state.iterate
    system = MarginSystem.of(
        problem,
        duals.stiffness(Units.of(problem, state.objective, state.slack).largest_stiffness()),
    )
    gradient = lagrangian_gradient(problem, theta, duals.multipliers)

    def solve(offsets: list[Array]) -> tuple[Array, list[Array]]:
        move, change = system.solve(-gradient, state.violations + offsets[0])
        return move, [change]

    is_costly_to_factor = len(theta) > SMALL_MATRIX and not splits_by_class(problem)
    recentrings = 4 if is_costly_to_factor else 0
    return predicted_and_corrected(state.iterate, [system.fit.weights], solve, recentrings)
