"""The entry points that minimise an objective, and the choice of solver."""

import functools
from typing import Any, NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from radojax import _checks, _examples
from radojax._checks import Data
from radojax._examples import Examples
from radojax._sharding import Layout
from radojax.pairs import HINGE_MAX, LOG_EXP, SQUARE_MEAN_VARIANCE, LossPair, check_pair
from radojax.rados._types import Rados, check_rados
from radojax.regularizers._base import Regularizer, bind
from radojax.solvers._batching import unless_batched
from radojax.solvers._first_order import SMALL_MATRIX, descend
from radojax.solvers._fista import fista
from radojax.solvers._losses import ExampleLoss, Loss, RadoLoss
from radojax.solvers._newton import newton
from radojax.solvers._optax import lbfgs, optimizer_method
from radojax.solvers._problem import Problem
from radojax.solvers._solution import Log, Solution, Status
from radojax.solvers._working_set import head_start

Solver: TypeAlias = str | optax.GradientTransformation


class _Plan(NamedTuple):
    """The choices that shape the compiled loop."""

    pair: LossPair
    solver: Any
    max_steps: int
    keep_path: bool
    is_auto: bool


class Inputs(NamedTuple):
    """The values, other than data, that a compiled loop takes."""

    regularizer: Regularizer | None
    init: Array
    tol: Array


def fit_examples(
    X: Data,
    y: Data,
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: chex.Numeric = 1.0,
    mask: Data | None = None,
    solver: Solver = "auto",
    init: Data | None = None,
    tol: chex.Numeric | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
) -> Solution:
    """Minimises `example_objective`. Batches under `vmap`, over ω or over masks for folds.

    θ = 0 minimises the hinge pair, whose kink is at 0, so that is what it returns. For a support
    vector machine, use `margins.soft_margin`.

    Args:
        X: (m, d) features.
        y: (m,) labels: ±1, 0/1 or booleans.
        pair: the pair whose example loss to minimise.
        regularizer: ω·Ω, or None.
        mu: the scale μ > 0 that divides the margins.
        mask: (m,) booleans; rows where it is False are left out.
        solver: "newton" (smooth pairs), "fista", "lbfgs" (smooth pairs, with ridge or no
            regularizer), an optax optimizer, or "auto": Newton where a d×d matrix pays.
        init: (d,), the starting point; zeros by default.
        tol: the residual at which to stop. The residual is √(2·gain/objective), with gain the
            decrease that a Newton model still promises, so feature scales do not affect it. The
            default is 1e-4 in float32 and 1e-7 in float64.
        max_steps: static; by default 200 for Newton and 10,000 for the others.
        keep_path: whether to keep each iterate, for `Solution.path`.

    Example:
        >>> X, y = [[1.0], [3.0]], [1, 1]
        >>> fit = rj.fit_examples(X, y, rj.SQUARE_MEAN_VARIANCE, regularizer=rj.Ridge(6.0))
        >>> print(fit.converged, fit.theta.round(3))
        True [0.25]
    """
    examples = _examples.read(X, y, mask)
    inputs = read_inputs(examples.X, regularizer, init, tol)
    plan = _plan(examples.X, pair, inputs, solver, max_steps, keep_path)
    mu = _checks.cast(_checks.positive("mu", mu), examples.X.dtype)
    solution = _solve(examples, mu, inputs, plan)
    examples.explain(solution.objective, X)
    return solution


def fit_rados(
    rados: Rados,
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: chex.Numeric = 1.0,
    solver: Solver = "auto",
    init: Data | None = None,
    tol: chex.Numeric | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
) -> Solution:
    """Minimises `rado_objective`, with the options of `fit_examples`.

    Mean-variance on n ≥ 8d sampled rados is nearly as accurate as least squares on the examples.
    The sampled exp loss is a poor stand-in for the logistic loss, and without ridge it usually has
    no minimiser, which is reported as `Status.UNBOUNDED`; use `fit_tilted` or `boost` instead.

    Example:
        >>> rados = rj.all_rados([[1.0], [3.0]], [1, 1])
        >>> print(rj.fit_rados(rados, rj.SQUARE_MEAN_VARIANCE).theta.round(3))
        [0.4]
        >>> print(rj.Status(rj.fit_rados(rados, rj.LOG_EXP).status).name)
        UNBOUNDED
    """
    offsets = check_rados(rados).offsets
    inputs = read_inputs(offsets, regularizer, init, tol)
    plan = _plan(offsets, pair, inputs, solver, max_steps, keep_path)
    mu = _checks.cast(_checks.positive("mu", mu), offsets.dtype)
    solution = _solve(rados, mu, inputs, plan)
    rados.explain(solution.objective)
    return solution


def read_inputs(
    data: Array, regularizer: Regularizer | None, init: Data | None, tol: chex.Numeric | None
) -> Inputs:
    """Checks the arguments that every fit takes, and casts them to the data's dtype."""
    d, dtype = data.shape[1], data.dtype
    start: Any = np.zeros(d) if init is None else _checks.vector("init", init, size=d)
    if tol is None:
        tol = 1e-4 if dtype == np.float32 else 1e-7
    tol = _checks.cast(_checks.non_negative("tol", tol), dtype)
    return Inputs(bind(regularizer, d, dtype), _checks.cast(start, dtype), tol)


def _plan(
    data: Array,
    pair: LossPair,
    inputs: Inputs,
    solver: Solver,
    max_steps: int | None,
    keep_path: bool,
) -> _Plan:
    pair, (rows, d) = check_pair(pair), data.shape
    if isinstance(solver, str):
        _checks.choice("solver", solver, ("auto", "newton", "fista", "lbfgs"))
    elif not (hasattr(solver, "init") and hasattr(solver, "update")):
        raise TypeError(
            f"solver must be a name or an optax optimizer such as optax.adam(0.1), got {solver!r}."
        )
    if solver in ("newton", "lbfgs") and not pair.smooth:
        raise ValueError(
            f"solver {solver!r} needs a smooth pair, got {pair.name!r}. Use solver='auto'."
        )
    regularizer = inputs.regularizer

    def needs_prox() -> bool:
        return regularizer is not None and regularizer.split(inputs.init)[1] is not None

    if solver == "lbfgs" and needs_prox():
        raise ValueError(
            f"solver 'lbfgs' needs a smooth regularizer (Ridge, or none), got "
            f"{type(regularizer).__name__}. Use 'newton' or 'fista'."
        )
    is_auto = solver == "auto"
    if is_auto:
        # Newton's d³ pays while it is no larger than the cost of forming the Hessian.
        if pair.smooth and (d <= SMALL_MATRIX or d <= min(rows, 2048)):
            solver = "newton"
        else:
            solver = "lbfgs" if pair.smooth and regularizer and not needs_prox() else "fista"
    if max_steps is None:
        max_steps = 200 if solver == "newton" else 10_000
    return _Plan(pair, solver, _checks.count("max_steps", max_steps), bool(keep_path), is_auto)


def _working_size(data: Examples | Rados, plan: _Plan, regularizer: Regularizer | None) -> int:
    """How many columns a head start should take, or 0 for none. It needs a loss bounded below."""
    if isinstance(data, Rados) or plan.pair not in (LOG_EXP, SQUARE_MEAN_VARIANCE):
        return 0
    m, d = data.X.shape
    size = min(d // 5, 8 * m)
    suits = plan.is_auto and plan.solver == "fista"
    return size if suits and regularizer and regularizer.on_subset(size) else 0


@functools.partial(jax.jit, static_argnums=3)
def _solve(data: Examples | Rados, mu: Array, inputs: Inputs, plan: _Plan) -> Solution:
    size = _working_size(data, plan, inputs.regularizer)
    if not (size or (plan.is_auto and plan.solver == "lbfgs")):
        return _minimise(data, mu, inputs, plan, 0)
    # Under vmap, working sets and optax's line search would copy the data for every run. Plain
    # FISTA shares it, and its products become one matrix product.
    alone = functools.partial(_minimise, plan=plan, working_size=size)
    batched = functools.partial(_minimise, plan=plan._replace(solver="fista"), working_size=0)
    return unless_batched(alone, batched, data, mu, inputs)


def _minimise(
    data: Examples | Rados, mu: Array, inputs: Inputs, plan: _Plan, working_size: int
) -> Solution:
    loss: Loss
    if isinstance(data, Rados):
        loss = RadoLoss(data, plan.pair, mu)
    else:
        loss = ExampleLoss(
            data.rows(), data.signs(), plan.pair, mu, data.mask is not None, Layout()
        )
    problem, theta = Problem(loss, inputs.regularizer, working_size), inputs.init
    log = Log.empty(theta, plan.max_steps, plan.keep_path)
    if plan.pair == HINGE_MAX:
        # The loss and the regularizer are non-negative, and both vanish at 0.
        zero = jnp.zeros_like(theta)
        objective = problem.objective(zero, loss.margins(zero))
        status = jnp.where(jnp.isfinite(objective), int(Status.CONVERGED), int(Status.NON_FINITE))
        return log.solution(zero, objective, jnp.zeros_like(objective), status.astype(jnp.int32))
    if plan.solver == "newton":
        return newton(problem, theta, inputs.tol, log)
    if working_size:
        theta, log = head_start(problem, theta, inputs.tol, log)
    if isinstance(plan.solver, str):
        method = (fista if plan.solver == "fista" else lbfgs)(problem, theta)
    else:
        method = optimizer_method(problem, theta, plan.solver)
    return descend(problem, method, inputs.tol, log)
