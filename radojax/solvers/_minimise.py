"""From a data fit and a plan to a `Solution` in the user's units."""

import numpy as np
from jax import Array

from radojax._backend import FALSE, ops, replace, xp
from radojax._problems import (
    DataFit,
    MultinomialFit,
    Problem,
    RowFit,
    Scaling,
    Span,
)
from radojax.regularizers import Regularizer, unpenalized_columns
from radojax.solvers._options import Options, Plan, default_tol
from radojax.solvers._outward import Optimum, out_of_span, solution_of
from radojax.solvers._solution import Solution, Status
from radojax.solvers.core import (
    Log,
    Method,
    Outcome,
    State,
    machine_optimum,
    optimum,
    without_derivatives,
)
from radojax.solvers.methods import (
    AtZero,
    InteriorPoint,
    Multipliers,
    RidgeNewton,
    choose_method,
    uses_span,
)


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
    if uses_span(fit, regularizer, plan.solver, plan.is_cautious):
        assert isinstance(fit, RowFit) and regularizer is not None
        span = Span.of(fit, regularizer)
        whole = Problem.of(fit, regularizer, replace(centring, factors=xp.ones_like(init)))
        init = ops.stop_gradient(span.inward(whole.scaling.inward(init)))
        fit, regularizer = span.fit(fit), span.regularizer(regularizer.omega, fit.num_scores)
        centring, options = Scaling(None), options._replace(entry_rounding=None)
    scaling = centring.equilibrated(fit.sizes(), fit.mu, regularizer, fit.num_scores)
    problem = Problem.of(fit, regularizer, scaling)._replace(entry_rounding=options.entry_rounding)
    method = choose_method(
        problem, plan.solver, plan.has_minimiser, plan.standardized, plan.is_cautious
    )
    start = method.init(ops.stop_gradient(problem), problem.without_shifts(scaling.inward(init)))

    def solve(problem: Problem, whole: Problem | None, state: State) -> tuple[State, Solution]:
        if not (fit.pair.smooth or isinstance(method, AtZero) or _has_support(problem, method)):
            problem = without_derivatives(f"This fit of pair {fit.pair.name!r}", problem)
        log = Log.empty(init, options.max_steps, plan.log_size)
        outcome = method.run(ops.stop_gradient(problem), state, tol, log)
        end, found = outcome.state, _with_derivatives(problem, method, outcome)
        if span is not None and whole is not None:
            outcome, found = out_of_span(span, problem, whole, outcome, found, tol)
        solution = solution_of(whole or problem, method, outcome, *found[:2], tol)
        theta = solution.theta if lowered is None else solution.theta + lowered
        name = method.name if span is None else f"{method.name} in the span"
        return end, replace(solution, theta=theta, method=name)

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


def _has_support(problem: Problem, method: Method) -> bool:
    is_local = (
        isinstance(method, InteriorPoint | Multipliers) and not problem.margin_fit.layout.axes
    )
    return is_local and problem.penalty.rest is None and problem.penalty.whole is not None


def _with_derivatives(problem: Problem, method: Method, outcome: Outcome) -> Optimum:
    known, valid = (outcome.state.theta, outcome.state.objective), _is_optimum(outcome)
    if _has_support(problem, method) and ops.differentiates:
        support, is_settled = method.support(ops.stop_gradient(problem), outcome.state)
        return Optimum(*machine_optimum(problem, *known, is_settled & valid, support), support)
    if problem.fit.pair.smooth:
        return Optimum(
            *optimum(
                problem,
                *known,
                valid,
                method.linear_solve if isinstance(method, RidgeNewton) else None,
            )
        )
    return Optimum(*known)


def _is_optimum(outcome: Outcome) -> Array:
    """Whether the optimality condition can be differentiated where a run ended."""
    # A run that stalls above a tight `tol`, but within the default one, also counts as optimal.
    stalled = outcome.status == int(Status.MAX_STEPS)
    close = stalled & (outcome.residual <= default_tol(outcome.residual.dtype))
    # A duality gap bounds only the objective. θ may still be far off in a flat direction, or lack
    # its exact ties.
    is_resolved = ~getattr(outcome.state, "rests_on_gap", FALSE)
    return ((outcome.status == int(Status.CONVERGED)) | close) & is_resolved
