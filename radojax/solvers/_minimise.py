"""From a data fit and a plan to a `Solution` in the user's units."""

import functools

import numpy as np
from jax import Array

from radojax._backend import ops, replace, xp
from radojax._problems import DataFit, MultinomialFit, Problem, RowFit, Scaling, Span
from radojax.regularizers import Regularizer, unpenalized_columns
from radojax.solvers._options import Options, Plan, default_tol
from radojax.solvers._outward import out_of_span, solution_of
from radojax.solvers._solution import Solution, Status
from radojax.solvers.core import Log, LogSize, Optimum, Outcome, State
from radojax.solvers.methods import choose_route


def minimise(
    fit: DataFit,
    options: Options,
    plan: Plan,
    centring: Scaling | None = None,
    omegas: Array | None = None,
) -> Solution:
    """Solves for a fit that is already centred; given `omegas`, for each in turn."""
    regularizer = options.regularizer
    if omegas is not None and regularizer is not None:
        regularizer = regularizer.with_omega(xp.nanmax(omegas))
    (tol, init) = ops.stop_gradient((options.tol, options.init))
    centring = centring or Scaling(None)
    fit, lowered = _without_absent_classes(fit, regularizer, len(init))
    span, whole = None, None
    route = choose_route(fit, regularizer, len(init), plan.hints)
    method, size = route.method, LogSize(plan.log_capacity or route.max_steps, plan.keep_path)
    size.require_room(init, 1 if omegas is None else len(omegas))
    if route.in_span:
        assert isinstance(fit, RowFit) and regularizer is not None
        span = Span.of(fit, regularizer)
        whole = Problem.of(fit, regularizer, replace(centring, factors=xp.ones_like(init)))
        init = ops.stop_gradient(span.inward(whole.scaling.inward(init)))
        fit, regularizer = span.fit(fit), span.regularizer(regularizer.omega, fit.num_scores)
        centring, options = Scaling(None), options._replace(entry_rounding=None)
    scaling = centring.equilibrated(fit.sizes(), fit.mu, regularizer, fit.num_scores)
    problem = Problem.of(fit, regularizer, scaling)._replace(entry_rounding=options.entry_rounding)
    max_steps = xp.int32(route.max_steps) if options.max_steps is None else options.max_steps
    run = functools.partial(route.fallback.behind, method) if route.fallback else method.run
    start = method.init(ops.stop_gradient(problem), problem.without_shifts(scaling.inward(init)))

    def solve(problem: Problem, whole: Problem | None, state: State) -> tuple[State, Solution]:
        outcome = run(ops.stop_gradient(problem), state, tol, Log.empty(init, max_steps, size))
        end, found = outcome.state, Optimum(outcome.state.theta, outcome.state.objective)
        if plan.hints.is_traced:
            found = method.optimum(problem, end, _is_optimum(outcome))
        if span is not None and whole is not None:
            outcome, found = out_of_span(span, problem, whole, outcome, found, tol)
        solution = solution_of(whole or problem, outcome, *found[:2], tol)
        theta = solution.theta if lowered is None else solution.theta + lowered
        return end, replace(solution, theta=theta, method=route.name, note=method.note)

    if omegas is None:
        return solve(problem, whole, start)[1]

    def solve_at(state: State, omega: Array) -> tuple[State, Solution]:
        varied = problem.with_omega(omega)
        resumed = method.resume(ops.stop_gradient(varied), state)
        end, solution = solve(varied, whole and whole.with_omega(omega), resumed)
        # A run that was unbounded or not finite is no warm start for the next.
        return ops.select(solution.status <= int(Status.MAX_STEPS), end, state), solution

    return ops.scan(solve_at, start, omegas)[1]


def _without_absent_classes(
    fit: DataFit, regularizer: Regularizer | None, width: int
) -> tuple[DataFit, Array | None]:
    """The fit, if a free intercept can rule out a class with no rows; and what that adds to θ."""
    is_free = unpenalized_columns(regularizer, width, fit.num_scores)
    if not (isinstance(fit, MultinomialFit) and is_free.any()):
        return fit, None
    column = int(np.flatnonzero(is_free)[-1])
    fit, intercepts = fit.without_absent_classes(column)
    return fit, xp.where((np.arange(len(is_free)) == column)[:, None], intercepts[None], 0).ravel()


def _is_optimum(outcome: Outcome) -> Array:
    """Whether the optimality condition can be differentiated where a run ended."""
    # A run that stalls above a tight `tol`, but within the default one, also counts as optimal.
    stalled = outcome.status == int(Status.MAX_STEPS)
    close = stalled & (outcome.residual <= default_tol(outcome.residual.dtype))
    return ((outcome.status == int(Status.CONVERGED)) | close) & ~outcome.rests_on_gap
