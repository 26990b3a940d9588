"""Ending a ridge support vector machine with an exact solve on the rows at the margin.

A softened hinge is too badly conditioned for float32 near the optimum. It does tell which rows are
on the margin, or nearly, and given those the optimum solves a linear system.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from radojax._backend import FALSE, eps, ops, ratio, xp
from radojax._data import DenseDesign
from radojax._problems import ExampleFit, MarginSystem, Problem, Support
from radojax.solvers._solution import Status
from radojax.solvers.core import Method, Outcome
from radojax.solvers.methods._svm import Softening

_MOST_MOVES = 24

_NEAR = 8  # A row is first taken to be on the margin if it is within so many temperatures of it.


class _Guess(NamedTuple):
    """A support, the solution for it, and the next support to try if that is not the optimum."""

    support: Support
    theta: Array
    objective: Array
    gap: Array
    is_optimal: Array
    is_unique: Array
    following: Support
    moves: Array


def can_finish_exactly(problem: Problem, method: Method) -> bool:
    """Whether this is a ridge support vector machine with dense rows in one place."""
    fit = problem.fit
    if not (isinstance(method, Softening) and method.newton.dense and type(fit) is ExampleFit):
        return False
    is_at_hand = isinstance(fit.design, DenseDesign) and not fit.layout.axes
    return is_at_hand and problem.penalty.rest is None


def finished_exactly(problem: Any, outcome: Outcome, tol: Array) -> tuple[Outcome, Support, Array]:
    """The better of the two results, its support, and whether it is the one exact optimum."""
    fit, state, (m, d) = problem.fit, outcome.state, problem.fit.design.shape
    excess = fit.arguments(fit.margins(state.theta))
    distances = xp.where(fit.weights > 0, xp.abs(excess), xp.inf)
    nearest = ops.largest(-distances, min(m, 2 * d + 8))
    is_on = distances[nearest] < _NEAR * state.temperature
    is_inside = ops.set_at(excess < 0, nearest, (excess[nearest] < 0) & ~is_on)
    first = Support(nearest, is_on, is_inside)
    guess = ops.while_loop(
        lambda guess: ~guess.is_optimal & (guess.moves < _MOST_MOVES),
        lambda guess: _solved(problem, guess.following, guess.moves + 1),
        _Guess(first, state.theta, state.objective, tol, FALSE, FALSE, first, xp.int32(0)),
    )
    gap = ratio(guess.gap, problem.scale(guess.objective))
    is_better = (gap <= outcome.residual) | (guess.is_optimal & (gap <= tol))
    ran_out = outcome.log.full & (outcome.residual > tol)
    is_better &= (outcome.status != int(Status.NON_FINITE)) & ~ran_out
    point = state.newton.point._replace(theta=guess.theta)
    exact = outcome._replace(
        state=state._replace(newton=state.newton._replace(point=point), objective=guess.objective),
        log=outcome.log.amended(guess.theta, guess.objective),
        status=xp.where(gap <= tol, np.int32(Status.CONVERGED), outcome.status),
        residual=gap,
    )
    is_exact = is_better & guess.is_optimal & guess.is_unique
    return ops.select(is_better, exact, outcome), guess.support, is_exact


def _solved(problem: Any, support: Support, moves: Array) -> _Guess:
    """Solves for a support, and moves the row that breaks its condition most."""
    fit, penalty, (nearest, is_on, is_inside, _) = problem.fit, problem.penalty, support
    system = MarginSystem(problem, support)
    factored, (inside, margins) = system.factored(), system.targets
    # Rounding inside the margin costs a row's whole weight, and outside it only its α.
    (theta, beta), _ = factored.solve((inside, margins + 4 * eps(margins) * xp.abs(margins)))
    point, weights, alpha = fit.at(theta), fit.weights[nearest], -beta * system.roots
    excess, clipped = fit.arguments(point.margins), xp.clip(alpha, 0, weights)
    duals = ops.add_at(fit.weights * is_inside, nearest, clipped)
    unmet, ridge = penalty.apply(theta) - fit.edge_sum(duals), penalty.quadratic
    hidden = xp.abs(unmet * theta)
    if ridge.ndim == 1:
        hidden = xp.where(ridge > 0, ratio(unmet * unmet, 2 * ridge), hidden)
    gap = (fit.weights * xp.maximum(-excess, 0) + duals * excess).sum() + hidden.sum()

    # How far each row is on the wrong side, or would be if its α were clipped.
    wrong = xp.where(fit.weights > 0, xp.where(is_inside, excess, -excess), 0)
    released = ratio((alpha - clipped) * factored.reach, weights) - excess[nearest]
    wrong = ops.set_at(wrong, nearest, xp.where(is_on, xp.abs(released), wrong[nearest]))
    rounding = 32 * eps(theta) * (fit.design.term_sizes(theta) + xp.abs(fit.margin / fit.mu))
    is_worst = xp.arange(len(nearest)) == (wrong - rounding)[nearest].argmax()
    now_inside = xp.where(is_worst, is_on & (released > 0), is_inside[nearest])
    following = Support(nearest, is_on ^ is_worst, ops.set_at(is_inside, nearest, now_inside))
    negligible = eps(theta) ** 0.5 * problem.scale(gap + penalty(theta))
    is_optimal = (wrong <= rounding).all() & (hidden.sum() <= negligible)
    support = support._replace(is_independent=factored.rank == is_on.sum(dtype=np.int32))
    objective = problem.objective(point)
    return _Guess(support, theta, objective, gap, is_optimal, factored.is_unique, following, moves)
