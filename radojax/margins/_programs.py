"""The hard-margin and soft-margin programs, with certificates."""

import dataclasses
import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax import _checks, _examples
from radojax._checks import Data
from radojax._examples import Examples
from radojax._linalg import conjugate, dot, eps, norm, ratio
from radojax._pytree import pytree, select
from radojax.margins._interior import Point, Program, advance, starting_point
from radojax.margins._norms import unit_rows
from radojax.solvers._solution import RUNNING, Log, Solution, Status, verdict


@pytree
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MarginSolution(Solution):
    """A `Solution` whose `theta` is w and whose `residual` is the relative duality gap.

    Attributes:
        dual: (m,), a feasible α: ‖Σ α_i·a_i‖_p ≤ 1 and 0 ≤ α_i ≤ C. So the optimum lies between
            `dual.sum()` and `objective`, and no separator's margin exceeds 1/`dual.sum()` in the
            hard program.
    """

    dual: Array


def soft_margin(
    X: Data,
    y: Data,
    p: float,
    *,
    C: chex.Numeric = 1.0,
    free_intercept: bool = False,
    mask: Data | None = None,
    tol: chex.Numeric | None = None,
    max_steps: int = 500,
    keep_path: bool = False,
) -> MarginSolution:
    """Minimises ‖w‖_q + C·Σ max(0, 1 − a_i·w), with a_i = y_i·x_i/‖x_i‖_p. Batches over C.

    An all-zero row has a_i = 0: it costs C whatever w is. w = 0 is optimal if C·‖Σ a_i‖_p ≤ 1.

    Args:
        X: (m, d) features.
        y: (m,) labels: ±1, 0/1 or booleans.
        p: the examples' norm, in [1, ∞]; static.
        C: the price of a unit of slack.
        free_intercept: whether the last weight is left out of ‖w‖_q. Its column should be ones.
        mask: (m,) booleans; rows where it is False are left out.
        tol: the relative duality gap that counts as converged: by default 1e-3 in float32 and 1e-7
            in float64. The solver goes on to a tenth of it if it can.
        max_steps: the most interior-point steps; static.
        keep_path: whether to keep the best w after each step, for `path`.

    Example:
        >>> fit = rj.margins.soft_margin([[1.0, 0.0], [0.0, 5.0]], [1, -1], 2, C=10.0)
        >>> print(fit.converged, fit.theta.round(2))
        True [ 1. -1.]
    """
    cost = _checks.positive("C", C)
    return _run(X, y, p, cost, free_intercept, mask, tol, max_steps, keep_path)


def hard_margin(
    X: Data,
    y: Data,
    p: float,
    *,
    free_intercept: bool = False,
    tol: chex.Numeric | None = None,
    max_steps: int = 500,
    keep_path: bool = False,
) -> MarginSolution:
    """Minimises ‖w‖_q subject to a_i·w ≥ 1, with the options of `soft_margin`.

    The objective is the reciprocal of the largest margin. The status is `INFEASIBLE` when the dual
    proves that no margin exceeds 200 rounding units (2e-5 in float32, 4e-14 in float64), which is
    always so with an all-zero row.

    Example:
        >>> print(rj.margins.hard_margin([[1.0, 0.0], [0.0, 5.0]], [1, -1], 1).objective.round(2))
        1.0
        >>> print(rj.Status(rj.margins.hard_margin([[1.0], [2.0]], [1, -1], 2).status).name)
        INFEASIBLE
    """
    return _run(X, y, p, None, free_intercept, None, tol, max_steps, keep_path)


def _run(
    X: Data,
    y: Data,
    p: float,
    cost: chex.Numeric | None,
    free_intercept: bool,
    mask: Data | None,
    tol: chex.Numeric | None,
    max_steps: int,
    keep_path: bool,
) -> MarginSolution:
    examples = _examples.read(X, y, mask)
    dtype = examples.X.dtype
    if free_intercept and examples.X.shape[1] < 2:
        raise ValueError("free_intercept needs a feature beside the intercept, got 1 column.")
    if tol is None:
        tol = 1e-3 if dtype == np.float32 else 1e-7
    solution = _solve(
        examples,
        None if cost is None else _checks.cast(cost, dtype),
        _checks.cast(_checks.non_negative("tol", tol), dtype),
        _checks.exponent("p", p),
        bool(free_intercept),
        _checks.count("max_steps", max_steps),
        bool(keep_path),
    )
    examples.explain(solution.objective, X)
    return solution


class _State(NamedTuple):
    point: Point
    primal: tuple[Array, Array]  # The lowest objective so far, and its w.
    dual: tuple[Array, Array]  # The highest lower bound so far, and its α.
    idle: Array
    log: Log


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _solve(
    examples: Examples,
    cost: Array | None,
    tol: Array,
    p: float,
    free_intercept: bool,
    max_steps: int,
    keep_path: bool,
) -> MarginSolution:
    a, counts = unit_rows(examples.edges(), p), jnp.abs(examples.signs())
    d = a.shape[1] - free_intercept
    program = Program(a[:, :d], a[:, d:], cost)
    finite = jnp.isfinite(a.sum() + tol + (0 if cost is None else cost))

    def primal(point: Point) -> tuple[Array, Array]:
        """A feasible w from an iterate, and its objective."""
        theta = jnp.concatenate([point.w, point.free[: int(free_intercept)]])
        margins, size = dot(a, theta), norm(point.w, conjugate(p))
        if cost is not None:
            return size + cost * (counts * jnp.maximum(0, 1 - margins)).sum(), theta
        least = margins.min()
        return jnp.where(least > 0, size / least, jnp.inf), theta / least

    def dual(alpha: Array) -> tuple[Array, Array]:
        """A feasible α from any non-negative one, and its objective."""
        if cost is not None:
            alpha = counts * jnp.minimum(alpha, cost)
        if free_intercept:
            bias = a[:, -1]
            # A free intercept needs Σ α_i·bias_i = 0, so the heavier side is scaled down.
            up, down = (dot(alpha, jnp.maximum(side * bias, 0)) for side in (1, -1))
            side = jnp.where(bias > 0, up, down)
            alpha *= jnp.where(bias == 0, 1, ratio(jnp.minimum(up, down), side))
        size = norm(dot(alpha, program.rows), p)
        alpha = ratio(alpha, jnp.maximum(size, eps(a) * alpha.sum() if cost is None else 1))
        return alpha.sum(), alpha

    def gap(state: _State) -> Array:
        upper, lower = state.primal[0], state.dual[0]
        return jnp.where(upper == jnp.inf, jnp.inf, jnp.abs(ratio(upper - lower, upper)))

    def status(state: _State, strictness: float) -> Array:
        inseparable = (state.primal[0] == jnp.inf) & (200 * eps(a) * state.dual[0] >= strictness)
        return verdict(
            finite=finite,
            converged=gap(state) <= tol / strictness,
            hopeless=inseparable,
            reason=Status.INFEASIBLE,
            exhausted=state.log.full | (state.idle >= 6),
        )

    def step(state: _State) -> _State:
        # Any iterate gives valid bounds, so rounding in the steps can never spoil the certificate.
        point = advance(program, p, state.point)
        upper, lower = primal(point), dual(point.prices[0])
        lowered, raised = upper[0] < state.primal[0], lower[0] > state.dual[0]
        best = select(lowered, upper, state.primal)
        optimum = 1 / state.dual[0] if cost is None else best[0]
        closing = point.products()[0].sum() > tol * optimum
        idle = jnp.where(lowered | raised | closing, 0, state.idle + 1)
        log = state.log.append(best[1], best[0])
        return _State(point, best, select(raised, lower, state.dual), idle, log)

    point, zero = starting_point(program, p), jnp.zeros_like(a[0])
    start = _State(
        point,
        (primal(point)[0], zero),
        dual(counts if cost is None else cost * counts),
        jnp.int32(0),
        Log.empty(zero, max_steps, keep_path),
    )
    # The last digit costs about one step, so it is taken whenever rounding allows.
    end = jax.lax.while_loop(lambda state: status(state, 10) == RUNNING, step, start)
    result = functools.partial(MarginSolution, dual=end.dual[1])
    return end.log.solution(end.primal[1], end.primal[0], gap(end), status(end, 1), result)
