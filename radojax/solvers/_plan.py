"""From a user's options to a method."""

from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
import optax

from radojax._data import Dense
from radojax._ground import Data, Scalar, checks
from radojax._problems import ExampleFit, MarginFit, Problem
from radojax.pairs import LossPair, check_pair
from radojax.regularizers import Regularizer, bind, grows_everywhere
from radojax.solvers._certificate import Scrutiny
from radojax.solvers._descent import SMALL_MATRIX
from radojax.solvers._driver import Budget, Method
from radojax.solvers._fista import Fista
from radojax.solvers._newton import Newton
from radojax.solvers._optax import Lbfgs, Optimizer
from radojax.solvers._svm import AtZero, Softening

Solver: TypeAlias = str | optax.GradientTransformation

_LARGEST_MATRIX = 2048  # The widest Hessian that "auto" forms.

MATRIX_FREE = "matrix-free"
"""A `Plan.solver` that is "auto" without Newton's method."""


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


def choose_method(problem: Problem, plan: Plan) -> Method:
    """The method that the plan names, or the one that suits the problem's shape."""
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
