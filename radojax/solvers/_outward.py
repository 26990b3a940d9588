"""From the end of a run back to the user's coordinates, with the verdict that holds there."""

import numpy as np
from jax import Array

from radojax._backend import ops, ratio, xp
from radojax._problems import (
    Problem,
    RowFit,
    Span,
    clear_of_margin,
    hinge_slopes,
)
from radojax.solvers._solution import Solution, Status
from radojax.solvers.core import Optimum, Outcome


def out_of_span(
    span: Span, small: Problem, whole: Problem, outcome: Outcome, found: Optimum, tol: Array
) -> tuple[Outcome, Optimum]:
    """The result for X itself, with a verdict that allows for the rounding on the way back."""
    fit, regularizer = ops.stop_gradient((small.fit, whole.penalty.whole))
    assert isinstance(fit, RowFit) and regularizer is not None
    inner, objective = outcome.state.theta, outcome.state.objective
    point, alpha = fit.at(inner), None
    if fit.pair.smooth:
        alpha = -ratio(fit.slopes(point.margins), 2 * fit.mu * regularizer.omega)
    elif found.support is not None:
        alpha = -ratio(hinge_slopes(fit, found.support.multipliers), 2 * fit.mu * regularizer.omega)
    theta = span.outward(small.scaling.outward(found.theta), alpha)

    frozen, end, span = ops.stop_gradient((whole, theta, span))
    reached = frozen.fit.at(end)
    if fit.pair.smooth:
        # At the optimum, an error in the scores costs nothing to first order.
        true_objective = frozen.objective(reached)
        cost = fit.curvature_along(point.margins, reached.margins - point.margins) / 2
    else:
        factor, true_objective = clear_of_margin(frozen, reached)
        theta, end, cost = factor * theta, factor * end, true_objective - objective
    outcome = _charged(frozen, outcome, xp.maximum(cost, 0), tol)

    def outward(weights: Array) -> Array:
        return span.outward(small.scaling.outward(weights))

    log = outcome.log
    if log.iterates is not None:
        log = log._replace(iterates=ops.vectorized_map(outward, log.iterates))
    state = Optimum(end, true_objective)
    outcome = outcome._replace(state=state, log=log, ray=outward(outcome.ray))
    return outcome, Optimum(theta, found.objective + (true_objective - objective))


def solution_of(
    problem: Problem, outcome: Outcome, inner: Array, objective: Array, tol: Array
) -> Solution:
    """The outcome in the user's units, given its θ and its objective with their derivatives."""
    scaling = problem.scaling
    theta = scaling.outward(inner)
    if scaling.anchor is not None:
        frozen = ops.stop_gradient((problem, theta))
        rounded, cost, outcome = _rounded(*frozen, outcome, tol)
        theta, objective = rounded + (theta - frozen[1]), objective + cost
    log = outcome.log
    if log.iterates is not None:
        iterates = scaling.outward(log.iterates.T).T
        outcome = outcome._replace(log=log._replace(iterates=iterates))
    return outcome.solution(theta, objective, Solution, ray=scaling.outward(outcome.ray))


def _rounded(
    problem: Problem, theta: Array, outcome: Outcome, tol: Array
) -> tuple[Array, Array, Outcome]:
    """Rounds θ after a centring. Returns it, the rise in the objective, and the revised outcome."""
    objective = outcome.state.objective

    def round_off(inner: Array) -> tuple[Array, Array]:
        theta, moved = problem.scaling.representable(inner)
        before, after = (problem.objective(problem.fit.at(point)) for point in (inner, moved))
        return theta, xp.maximum(after - before - problem.noise(inner, before, 0 * inner), 0)

    centred = (problem.scaling.center != 0).any() & xp.isfinite(objective)
    theta, cost = ops.only_if(
        centred, round_off, outcome.state.theta, (theta, xp.zeros_like(objective))
    )
    return theta, cost, _charged(problem, outcome, cost, tol)


def _charged(problem: Problem, outcome: Outcome, cost: Array, tol: Array) -> Outcome:
    """The outcome with `cost` added to its residual, which may withdraw a `CONVERGED`."""
    share = ratio(cost, problem.scale(outcome.state.objective))
    residual = outcome.residual + share  # For a loss with a kink, the residual is a gap.
    if problem.fit.pair.smooth:
        residual = xp.hypot(outcome.residual, xp.sqrt(2 * share))
    spoilt = (outcome.status == int(Status.CONVERGED)) & (cost > 0) & (residual > tol)
    status = xp.where(spoilt, np.int32(Status.MAX_STEPS), outcome.status)
    return outcome._replace(status=status, residual=residual)
