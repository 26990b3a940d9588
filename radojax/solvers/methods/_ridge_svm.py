"""The ridge support vector machine, by interior-point steps. `MarginSystem` states the problem.

On JAX the run goes on past the tolerance until it has found the exact support, which the derivative
needs.
"""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, Factor, dot, eps, ops, ratio, xp
from radojax._problems import (
    MarginSystem,
    MultinomialFit,
    Point,
    Problem,
    Support,
    clear_of_margin,
    hinge_fit,
    lagrangian_gradient,
    splits_by_class,
)
from radojax.solvers.core import Method
from radojax.solvers.methods._mehrotra import Duals, Iterate, predicted_and_corrected
from radojax.solvers.stopping import SMALL_MATRIX, Optimality

# Above this |log(P/s)|, with each in its typical units, a class is clearly active or clearly not.
_DECISIVE = 3


class _State(NamedTuple):
    """The iterate, what was measured there, and the best primal and dual values so far.

    Attributes:
        reach: the typical size of a slack: the margin, or less under a strong ridge.
        unsettled: the largest min(P, s), each in its typical units. It is near 0 once the support
            is known.
    """

    iterate: Iterate
    violations: Array
    reach: Array
    unsettled: Array
    theta: Array
    objective: Array
    lower_bound: Array


@dataclasses.dataclass(frozen=True)
class RidgeMachine(Method[Problem, _State]):
    """Its residual is the relative duality gap."""

    patience, most_steps = 5, 1000

    def init(self, problem: Problem, theta: Array) -> _State:
        fit, zero = hinge_fit(problem.fit), xp.zeros((), theta.dtype)
        point, margin, ridge = fit.at(theta), _margin(problem), problem.penalty.diagonal()
        violations = fit.violations(point.margins)
        iterate = Iterate(theta, [_first_duals(problem, violations, margin)])
        # Under a strong ridge, a row's whole weight moves its own score by less than the margin.
        squares = fit.design.squares(fit.weights) / (fit.weights > 0).sum(dtype=theta.dtype)
        reach = ratio(squares, ridge[:: fit.num_scores]).sum()
        reach = xp.where(reach > 0, xp.minimum(reach, margin), margin)
        objective = problem.objective(point)
        return _State(iterate, violations, reach, zero + xp.inf, theta, objective, zero)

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
        lower_bound = lagrangian - _dual_shortfall(problem, iterate, gradient)
        lower_bound = xp.where(lower_bound > state.lower_bound, lower_bound, state.lower_bound)

        factor, objective = clear_of_margin(problem, Point(theta, scores))
        theta = factor * theta
        is_best = objective <= state.objective + 16 * eps(theta) * problem.scale(objective)
        theta, objective = ops.select(is_best, (theta, objective), (state.theta, state.objective))

        errors = xp.abs(violations.max(1, keepdims=True) - violations - slacks)
        errors += eps(errors) * _margin(problem)
        typical = _typical_multiplier(problem, objective)
        unsettled = xp.minimum(multipliers / typical, (slacks + errors) / state.reach)
        unsettled = xp.where(fit.weights[:, None] > 0, unsettled, 0).max()
        return _State(iterate, violations, state.reach, unsettled, theta, objective, lower_bound)

    def support(self, problem: Problem, state: _State) -> tuple[Support, Array]:
        """The dual solution, and whether the run has told its active classes from the others."""
        multipliers, slacks = state.iterate.duals[0]
        typical = _typical_multiplier(problem, state.objective)
        odds = multipliers * state.reach / (slacks * typical)
        # A row of weight 0 took no part, and goes with the class that violates its margin most.
        violations, is_used = state.violations, hinge_fit(problem.fit).weights[:, None] > 0
        is_strict = ((xp.abs(xp.log(odds)) > _DECISIVE) | ~is_used).all()
        is_active = xp.where(is_used, odds > 1, violations == violations.max(1, keepdims=True))
        multipliers = xp.where(is_active, xp.where(is_used, multipliers, 1), 0)
        multipliers = ratio(multipliers, multipliers.sum(1, keepdims=True))
        stiffness = xp.where(is_active, _largest_stiffness(problem, state), 0)
        return Support(multipliers, stiffness, is_strict), state.unsettled <= _resolution(typical)


def _margin(problem: Problem) -> Array:
    fit = hinge_fit(problem.fit)
    assert fit.margin is not None
    return xp.where(fit.margin == 0, 1, xp.abs(fit.margin / fit.mu))


def _first_duals(problem: Problem, violations: Array, margin: Array) -> Duals:
    fit = problem.fit
    if not (isinstance(fit, MultinomialFit) and splits_by_class(problem)):
        return Duals.centred(violations, margin)
    # So few rows are easy to separate, and most of each one's probability ends on its own class.
    # Starting there saves a fifth of the steps.
    uniform, slacks = Duals.centred(violations, 0.3 * margin)
    return Duals(ops.put(uniform / 4, fit.own, 3 / 4 + uniform[:, 0] / 4), slacks)


def _typical_multiplier(problem: Problem, objective: Array) -> Array:
    """By duality, the objective is within a factor of two of the margin times Σ w·P."""
    share = objective / (_margin(problem) * hinge_fit(problem.fit).weights.sum())
    return xp.where(share > 0, xp.minimum(share, 1), 1)


def _largest_stiffness(problem: Problem, state: _State) -> Array:
    """The cap on P/s. A higher one finds the support sooner, but worsens the conditioning."""
    return _typical_multiplier(problem, state.objective) / state.reach * eps(state.reach) ** -0.6


def _resolution(like: Array) -> float:
    return eps(like) ** 0.5


def _advanced(problem: Problem, state: _State) -> Iterate:
    theta, (duals,) = state.iterate
    system = MarginSystem.of(problem, duals.stiffness(_largest_stiffness(problem, state)))
    gradient = lagrangian_gradient(problem, theta, duals.multipliers)

    def solve(offsets: list[Array]) -> tuple[Array, list[Array]]:
        move, change = system.solve(-gradient, state.violations + offsets[0])
        return move, [change]

    is_costly_to_factor = len(theta) > SMALL_MATRIX and not splits_by_class(problem)
    recentrings = 4 if is_costly_to_factor else 0
    return predicted_and_corrected(state.iterate, [system.fit.weights], solve, recentrings)


def _dual_shortfall(problem: Problem, iterate: Iterate, gradient: Array) -> Array:
    """How far the Lagrangian at θ is above its minimum, given its gradient there.

    That is gᵀQ⁻¹g/2. An entry of g at the level of its own rounding error is charged |g·θ| instead,
    since a weak ridge would magnify it.
    """
    fit, ridge = hinge_fit(problem.fit), problem.penalty.quadratic
    pulls = xp.abs(fit.violation_slopes(fit.weights[:, None] * iterate.duals[0].multipliers))
    # By Cauchy and Schwarz, this bounds the sizes of the terms that each entry sums.
    terms = xp.sqrt(fit.design.squares(pulls) * pulls.sum(0, keepdims=True)).ravel()
    is_rounding = xp.abs(gradient) <= 4 * eps(gradient) * terms
    at_theta = xp.where(is_rounding, xp.abs(gradient * iterate.theta), xp.inf)
    if ridge.ndim == 1:
        exact = xp.where(ridge > 0, ratio(gradient * gradient, 2 * ridge), xp.inf)
        return xp.minimum(exact, at_theta).sum()
    is_free = ops.diagonal(ridge) == 0
    penalised = xp.where(is_free, 0, gradient)
    exact = dot(penalised, Factor.of(ridge, is_free.astype(ridge.dtype)).solve(penalised)) / 2
    return xp.minimum(exact + xp.where(is_free, at_theta, 0).sum(), at_theta.sum())
