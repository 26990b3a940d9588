"""From a data fit and a plan to a `Solution` in the user's units."""

from typing import Any

import numpy as np
from jax import Array

from radojax._backend import FALSE, ops, ratio, xp
from radojax._problems import DataFit, Penalty, Problem, Scaling
from radojax.solvers._options import Options, Plan, default_tol
from radojax.solvers._solution import Solution, Status
from radojax.solvers.core import Log, Method, Outcome, optimum, without_derivatives
from radojax.solvers.methods import AtZero, can_finish_exactly, choose_method, finished_exactly

_NO_MARGIN = (
    "With no margin the hinge has its kink at 0, so θ = 0 minimises it. For a support vector "
    "machine, leave margin and over at their defaults."
)


def minimise(
    fit: DataFit,
    options: Options,
    plan: Plan,
    centring: Scaling | None = None,
    omegas: Array | None = None,
) -> Solution:
    """Solves for a fit that is already centred; given `omegas`, for each in turn."""
    regularizer: Any = options.regularizer
    if omegas is not None:
        regularizer = regularizer.with_omega(xp.nanmax(omegas))
    centring = centring or Scaling(None)
    scaling = centring.equilibrated(fit.sizes(), fit.mu, regularizer, fit.num_scores)
    problem = Problem.of(fit, regularizer, scaling)._replace(entry_rounding=options.entry_rounding)
    method = choose_method(problem, plan.solver, plan.has_minimiser, plan.standardized)
    tol, init = ops.stop_gradient((options.tol, options.init))
    start = method.init(ops.stop_gradient(problem), problem.scaling.inward(init))

    def solve(problem: Problem, state: Any) -> tuple[Any, Solution]:
        is_exact_svm = can_finish_exactly(problem, method)
        if not (fit.pair.smooth or is_exact_svm or isinstance(method, AtZero)):
            problem = without_derivatives(f"This fit of pair {fit.pair.name!r}", problem)
        log, frozen = Log.empty(init, options.max_steps, plan.log_size), ops.stop_gradient(problem)
        outcome = method.run(frozen, state, tol, log)
        end, valid, support = outcome.state, _is_smooth_optimum(outcome), None
        if is_exact_svm:
            outcome, support, valid = finished_exactly(frozen, outcome, tol)
        known = outcome.state.theta, outcome.state.objective
        if fit.pair.smooth or is_exact_svm:
            known = optimum(problem, *known, valid, support)
        return end, _solution(problem, method, outcome, *known, tol)

    if omegas is None:
        return solve(problem, start)[1]

    def solve_at(state: Any, omega: Array) -> tuple[Any, Solution]:
        penalty = Penalty.of(regularizer.with_omega(omega), problem.scaling.units)
        varied = problem._replace(penalty=penalty)
        end, solution = solve(varied, method.resume(ops.stop_gradient(varied), state))
        # A run that went off along a ray, or broke down, is no start for the next.
        return ops.select(solution.status <= int(Status.MAX_STEPS), end, state), solution

    return ops.scan(solve_at, start, omegas)[1]


def _is_smooth_optimum(outcome: Outcome) -> Array:
    """Whether the optimality condition of a smooth loss can be differentiated where a run ended."""
    # A run that stalls short of a tighter tolerance than the default is at the optimum too.
    stalled = outcome.status == int(Status.MAX_STEPS)
    close = stalled & (outcome.residual <= default_tol(outcome.residual.dtype))
    has_exact_ties = ~getattr(outcome.state, "rests_on_gap", FALSE)
    return ((outcome.status == int(Status.CONVERGED)) | close) & has_exact_ties


def _solution(
    problem: Problem, method: Method, outcome: Outcome, inner: Array, objective: Array, tol: Array
) -> Solution:
    """The outcome in the user's units, given its θ and its objective with their derivatives."""
    scaling = problem.scaling
    theta = scaling.outward(inner)
    if scaling.anchor is not None:
        frozen = ops.stop_gradient((problem, theta))
        rounded, cost, outcome = _rounded(*frozen, outcome, tol, not problem.fit.pair.smooth)
        theta, objective = rounded + (theta - frozen[1]), objective + cost
    log = outcome.log
    if log.iterates is not None:
        iterates = scaling.outward(log.iterates.T).T
        outcome = outcome._replace(log=log._replace(iterates=iterates))
    note = _NO_MARGIN if isinstance(method, AtZero) else ""
    return outcome.solution(theta, objective, ray=scaling.outward(outcome.ray), note=note)


def _rounded(
    problem: Problem, theta: Array, outcome: Outcome, tol: Array, is_gap: bool
) -> tuple[Array, Array, Outcome]:
    """θ after a centring, what its rounding adds to the objective, and the verdict with that."""
    objective = outcome.state.objective

    def round_off(inner: Array) -> tuple[Array, Array]:
        theta, moved = problem.scaling.representable(inner)
        before, after = (problem.objective(problem.fit.at(point)) for point in (inner, moved))
        return theta, xp.maximum(after - before - problem.noise(inner, before, 0 * inner), 0)

    centred = (problem.scaling.center != 0).any() & xp.isfinite(objective)
    theta, cost = ops.only_if(
        centred, round_off, outcome.state.theta, (theta, xp.zeros_like(objective))
    )
    share = ratio(cost, problem.scale(objective))
    residual = (
        outcome.residual + share if is_gap else xp.hypot(outcome.residual, xp.sqrt(2 * share))
    )
    spoilt = (outcome.status == int(Status.CONVERGED)) & (cost > 0) & (residual > tol)
    status = xp.where(spoilt, np.int32(Status.MAX_STEPS), outcome.status)
    return theta, cost, outcome._replace(status=status, residual=residual)
