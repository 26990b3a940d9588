"""From a data fit and a plan to a `Solution` in the user's units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._ground import SMALL_WORK, only_if, ratio, select, unless_batched
from radojax._problems import Centring, DataFit, Frame, Penalty, Problem
from radojax.solvers._driver import Log, Method, Outcome, drive
from radojax.solvers._fista import Fista
from radojax.solvers._implicit import optimum, without_derivatives
from radojax.solvers._plan import Plan, Request, choose_method, default_tol
from radojax.solvers._solution import Solution, Status
from radojax.solvers._svm import AtZero, Softening
from radojax.solvers._working_set import WorkingSet

_NO_MARGIN = (
    "With no margin the hinge has its kink at 0, so θ = 0 minimises it. For a support vector "
    "machine, pass margin=1.0 to fit_examples or fit_holders."
)


def _run(method: Method, problem: Problem, state: Any, tol: Array, log: Log) -> Outcome:
    if not (isinstance(method, Fista) and method.working_size):
        return drive(method, problem, state, tol, log)

    def with_head_start(problem: Problem, state: Any, tol: Array, log: Log) -> Outcome:
        head = WorkingSet(method.working_size)
        early, log, *_ = drive(head, problem, head.init(problem, state.theta), tol, log)
        return drive(method, problem, method.init(problem, early.theta), tol, log)

    # Under vmap, working sets would copy columns for every run. Plain FISTA shares the data, and
    # its products become one matrix product.
    def plain(*arguments: Any) -> Outcome:
        return drive(Fista(scrutiny=method.scrutiny), *arguments)

    return unless_batched(with_head_start, plain, problem, state, tol, log)


def lean_first(solve: Callable[[Plan], Solution], plan: Plan, size: int) -> Solution:
    """`solve(plan)` on concrete data of a given size.

    A small fit is mostly compilation, and few fits have doubts to look into. So the program without
    that part runs first, and the whole one only if it stops short. Both take the same steps.
    """
    if size <= SMALL_WORK and plan.pair.smooth and isinstance(plan.solver, str):
        solution = solve(plan._replace(investigates=False))
        if (np.asarray(solution.status) != Status.MAX_STEPS).all():
            return solution
    return solve(plan)


def minimise(
    fit: DataFit,
    request: Request,
    plan: Plan,
    centring: Centring | None = None,
    omegas: Array | None = None,
) -> Solution:
    """Solves for a fit that is already centred; given `omegas`, for each in turn."""
    regularizer: Any = request.regularizer
    if omegas is not None:
        regularizer = regularizer.with_omega(jnp.nanmax(omegas))
    problem = Problem.of(fit, regularizer, Frame.choose(fit.sizes(), fit.mu, regularizer, centring))
    method = choose_method(problem, plan)
    tol, init = jax.lax.stop_gradient((request.tol, request.init))
    start = method.init(jax.lax.stop_gradient(problem), problem.frame.inward(init))

    def solve(problem: Problem, state: Any) -> tuple[Any, Solution]:
        if not (fit.pair.smooth or isinstance(method, AtZero)):
            problem = without_derivatives(f"A fit of pair {fit.pair.name!r}", problem)
        log = Log.empty(init, request.max_steps, plan.budget)
        outcome = _run(method, jax.lax.stop_gradient(problem), state, tol, log)
        return outcome.state, _solution(problem, method, outcome, tol)

    if omegas is None:
        return solve(problem, start)[1]

    def solve_at(state: Any, omega: Array) -> tuple[Any, Solution]:
        penalty = Penalty.of(regularizer.with_omega(omega), problem.frame.units)
        varied = problem._replace(penalty=penalty)
        end, solution = solve(varied, method.resume(jax.lax.stop_gradient(varied), state))
        # A run that went off along a ray, or broke down, is no start for the next.
        return select(solution.status <= int(Status.MAX_STEPS), end, state), solution

    return jax.lax.scan(solve_at, start, omegas)[1]


def _solution(problem: Problem, method: Method, outcome: Outcome, tol: Array) -> Solution:
    """The outcome in the user's units, with its derivatives."""
    inner, objective, frame = outcome.state.theta, outcome.state.objective, problem.frame
    if problem.fit.pair.smooth:
        # A run that stalls short of a tighter tolerance than the default is at the optimum too.
        stalled = outcome.status == int(Status.MAX_STEPS)
        close = stalled & (outcome.residual <= default_tol(inner.dtype))
        valid = (outcome.status == int(Status.CONVERGED)) | close
        inner, objective = optimum(problem, inner, objective, valid)
    theta = frame.outward(inner)
    if frame.centring is not None:
        frozen = jax.lax.stop_gradient((problem, theta))
        rounded, cost, outcome = _rounded(*frozen, outcome, tol, isinstance(method, Softening))
        theta, objective = rounded + (theta - frozen[1]), objective + cost
    log = outcome.log
    if log.iterates is not None:
        outcome = outcome._replace(log=log._replace(iterates=jax.vmap(frame.outward)(log.iterates)))
    note = _NO_MARGIN if isinstance(method, AtZero) else ""
    return outcome.solution(theta, objective, ray=frame.outward(outcome.ray), note=note)


def _rounded(
    problem: Problem, theta: Array, outcome: Outcome, tol: Array, is_gap: bool
) -> tuple[Array, Array, Outcome]:
    """θ after a centring, what its rounding adds to the objective, and the verdict with that."""
    assert problem.frame.centring is not None
    objective = outcome.state.objective

    def round_off(inner: Array) -> tuple[Array, Array]:
        theta, moved = problem.frame.representable(inner)
        before, after = (problem.objective(problem.fit.at(point)) for point in (inner, moved))
        return theta, jnp.maximum(after - before - problem.noise(inner, before, 0 * inner), 0)

    centred = (problem.frame.centring.multiples != 0).any() & jnp.isfinite(objective)
    theta, cost = only_if(
        centred, round_off, outcome.state.theta, (theta, jnp.zeros_like(objective))
    )
    share = ratio(cost, problem.scale(objective))
    residual = (
        outcome.residual + share if is_gap else jnp.hypot(outcome.residual, jnp.sqrt(2 * share))
    )
    spoilt = (outcome.status == int(Status.CONVERGED)) & (cost > 0) & (residual > tol)
    status = jnp.where(spoilt, int(Status.MAX_STEPS), outcome.status)
    return theta, cost, outcome._replace(status=status, residual=residual)
