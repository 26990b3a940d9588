"""From a user's options to a method, and from a data fit to a `Solution`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from radojax._data import Dense
from radojax._ground import SMALL_WORK, Data, Scalar, checks, only_if, ratio, select, unless_batched
from radojax._problems import Centring, DataFit, ExampleFit, Frame, MarginFit, Penalty, Problem
from radojax.pairs import LossPair, check_pair
from radojax.regularizers import Regularizer, bind, grows_everywhere
from radojax.solvers._certificate import Scrutiny
from radojax.solvers._descent import SMALL_MATRIX
from radojax.solvers._driver import Budget, Log, Method, Outcome, drive
from radojax.solvers._fista import Fista
from radojax.solvers._implicit import optimum, without_derivatives
from radojax.solvers._newton import Newton
from radojax.solvers._optax import Lbfgs, Optimizer
from radojax.solvers._solution import Solution, Status
from radojax.solvers._svm import AtZero, Softening
from radojax.solvers._working_set import WorkingSet

Solver: TypeAlias = str | optax.GradientTransformation

_LARGEST_MATRIX = 2048  # The widest Hessian that "auto" forms.

MATRIX_FREE = "matrix-free"
"""A `Plan.solver` that is "auto" without Newton's method."""

_NO_MARGIN = (
    "With no margin the hinge has its kink at 0, so θ = 0 minimises it. For a support vector "
    "machine, pass margin=1.0 to fit_examples or fit_holders."
)


class Request(NamedTuple):
    """The values, other than data, that a compiled fit takes."""

    regularizer: Regularizer | None
    init: Any
    tol: Any
    max_steps: Any


class Plan(NamedTuple):
    """The choices that shape a compiled fit.

    Attributes:
        has_minimiser: whether that is known for a loss that is at least 0, so no ray is sought.
        investigates: as in `Scrutiny`.
    """

    pair: LossPair
    solver: Any
    budget: Budget
    has_minimiser: bool
    investigates: bool = True


def default_tol(dtype: Any) -> float:
    """About the square root of the precision, since the residual's square is a relative gain."""
    return 1e-4 if dtype == np.float32 else 1e-7


def read_options(
    data: Any,
    pair: LossPair,
    *,
    regularizer: Regularizer | None,
    init: Data | None,
    tol: Scalar | None,
    max_steps: int | None,
    keep_path: bool,
    solver: Solver = "auto",
    has_margin: bool = False,
    inputs: Any = (),
) -> tuple[Request, Plan]:
    """Checks the options that every fit takes.

    Args:
        data: has the shape (rows, d) and the dtype of the problem.
        inputs: the fit's other arguments. If none is traced, the budget can be a shared one.
    """
    (rows, d), dtype = data.shape, data.dtype
    is_svm = has_margin and check_pair(pair).facts.softened is not None
    _check_solver(solver, check_pair(pair), is_svm)
    if tol is None:
        tol = 1e-4 if is_svm else default_tol(dtype)
    if max_steps is None:
        is_newton = solver == "newton" or (solver == "auto" and suits_newton(pair, rows, d))
        max_steps = 200 if is_newton or is_svm else 10_000
    max_steps = checks.count("max_steps", max_steps, most=2**30)
    start: Any = np.zeros(d) if init is None else checks.floats_in_place("init", init)
    checks.check_vector("init", start, size=d)
    request = Request(
        bind(regularizer, d, dtype),
        checks.cast(start, dtype),
        checks.cast(checks.non_negative("tol", tol), dtype),
        np.int32(max_steps),
    )
    shared = checks.is_concrete((request, inputs))
    budget = Budget.for_steps(max_steps, keep_path, data, shared)
    return request, Plan(pair, solver, budget, grows_everywhere(request.regularizer))


def _check_solver(solver: Solver, pair: LossPair, is_svm: bool) -> None:
    if isinstance(solver, str):
        checks.choice("solver", solver, ("auto", "newton", "fista", "lbfgs"))
    elif not (hasattr(solver, "init") and hasattr(solver, "update")):
        raise TypeError(
            f"solver must be a name or an optax optimizer such as optax.adam(0.1), got {solver!r}."
        )
    if is_svm and solver not in ("auto", "newton"):
        raise ValueError(
            f"With a margin, pair {pair.name!r} is fitted by Newton rounds, got solver {solver!r}. "
            "Use solver='auto'."
        )
    if solver in ("newton", "lbfgs") and not (pair.smooth or is_svm):
        raise ValueError(
            f"solver {solver!r} needs a smooth pair, got {pair.name!r}. Use solver='auto'."
        )


def suits_newton(pair: LossPair, rows: int, d: int) -> bool:
    """Newton's d³ pays while it is no larger than the cost of forming the Hessian."""
    return pair.smooth and (d <= SMALL_MATRIX or d <= min(rows, _LARGEST_MATRIX))


def require_room_for_hessian(d: int, dtype: Any, advice: str) -> None:
    """Refuses a d×d matrix past the size limit."""
    checks.require_room(f"Newton's Hessian of {d:,} features", (d, d), dtype, advice)


def _choose(problem: Problem, plan: Plan) -> Method:
    fit, solver, d = problem.fit, plan.solver, len(problem.frame.units)
    needs_prox = problem.penalty.rest is not None
    has_minimiser = plan.has_minimiser and (fit.non_negative or not needs_prox)
    scrutiny = Scrutiny(not has_minimiser, plan.investigates)

    def newton(dense: bool) -> Newton:
        if dense:
            advice = "Use fit_examples with solver='auto', and a smooth pair or Ridge."
            require_room_for_hessian(d, fit.mu.dtype, advice)
        return Newton(dense, scrutiny)

    if fit.pair.facts.softened is not None:
        if getattr(fit, "margin", None) is None:
            return AtZero()
        return Softening(newton(solver == "newton" or needs_prox or d <= _LARGEST_MATRIX))
    if not isinstance(solver, str):
        return Optimizer(optimizer=solver, scrutiny=scrutiny)
    if solver == "lbfgs" and needs_prox:
        raise ValueError(
            "solver 'lbfgs' needs a smooth regularizer (Ridge, or none), got "
            f"{type(problem.penalty.whole).__name__}. Use 'newton' or 'fista'."
        )
    if solver not in ("auto", MATRIX_FREE):
        methods = {"fista": Fista, "lbfgs": Lbfgs}
        return methods[solver](scrutiny=scrutiny) if solver in methods else newton(True)
    assert isinstance(fit, MarginFit)
    if solver == "auto" and suits_newton(fit.pair, fit.design.shape[0], d):
        return newton(True)
    if fit.pair.smooth and not needs_prox:
        return Lbfgs(scrutiny=scrutiny)
    return Fista(scrutiny=scrutiny, working_size=_working_size(problem))


def _working_size(problem: Problem) -> int:
    """How many columns a head start should take, or 0 for none. It needs a loss bounded below."""
    fit, regularizer = problem.fit, problem.penalty.whole
    if not (isinstance(fit, ExampleFit) and isinstance(fit.design, Dense) and fit.non_negative):
        return 0
    m, d = fit.design.shape
    # Under a fifth of the columns, padding aside, makes a step five times cheaper. A sparse θ uses
    # about m of them, and SLOPE's ties a few times that.
    size = min(4 * d // 25, 8 * m)
    if regularizer is None or len(regularizer.unpenalized_indices(d)) > size // 2:
        return 0
    return size if regularizer.on_columns(jnp.arange(size)) is not None else 0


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
    method = _choose(problem, plan)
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
