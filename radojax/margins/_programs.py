"""The hard-margin and soft-margin programs, with certificates."""

import dataclasses

import numpy as np
from jax import Array

from radojax._backend import compiled, pytree, xp
from radojax._data import Examples, dense_design, read_examples
from radojax._utils import Data, Scalar, as_jax_arrays, checks, choose_backend
from radojax.margins._method import MarginProgram
from radojax.margins._norms import unit_rows
from radojax.solvers import (
    Log,
    LogSize,
    Solution,
    drive,
    trimmed,
    without_derivatives,
)


@pytree
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MarginSolution(Solution):
    """A `Solution` whose `theta` is w and whose `residual` is the relative duality gap.

    Attributes:
        dual: (m,), a feasible α: ‖Σ α_i·a_i‖_p ≤ 1 and 0 ≤ α_i ≤ C·weight_i. So the optimum lies
            between `dual.sum()` and `objective`, and no separator's margin exceeds 1/`dual.sum()`
            in the hard program.

    Example:
        >>> fit = rj.margins.hard_margin([[1.0, 0.0], [0.0, 5.0]], [1, -1], 2)
        >>> print(f"{fit.dual.sum():.3f} {fit.objective:.3f}")
        1.414 1.414
    """

    dual: Array


def soft_margin(
    X: Data,
    y: Data,
    p: float,
    *,
    C: Scalar = 1.0,
    free_intercept: bool = False,
    mask: Data | None = None,
    sample_weight: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int = 500,
    keep_path: bool = False,
    backend: str = "auto",
) -> MarginSolution:
    """Minimises ‖w‖_q + C·Σ max(0, 1 − a_i·w), with a_i = y_i·x_i/‖x_i‖_p. Batches over C.

    An all-zero row has a_i = 0: it costs C whatever w is. w = 0 is optimal if C·‖Σ a_i‖_p ≤ 1.
    The program has no derivative here, and asking for one is an error.

    Args:
        X: (m, d) features.
        y: (m,) labels: ±1, 0/1 or booleans.
        p: the examples' norm, in [1, ∞]; static.
        C: the price of a unit of slack.
        free_intercept: whether the last weight is left out of ‖w‖_q. Its column should be ones.
        mask: (m,) booleans; rows where it is False are left out.
        sample_weight: (m,), a factor on each row's slack; a weight of k is k copies of the row.
        tol: the relative duality gap that counts as converged: by default 1e-3 in float32 and 1e-7
            in float64. The solver goes on to a tenth of it if it can.
        max_steps: the most interior-point steps; static.
        keep_path: whether to keep the best w after each step, for `path`.
        backend: as in `radojax.fit_examples`.

    Example:
        >>> fit = rj.margins.soft_margin([[1.0, 0.0], [0.0, 5.0]], [1, -1], 2, C=10.0)
        >>> print(fit.converged, fit.theta.round(2))
        True [ 1. -1.]
    """
    cost = checks.positive("C", C)
    data = (X, y, mask, sample_weight)
    with choose_backend(backend, *data, C, tol).activated():
        return as_jax_arrays(
            _run(data, p, cost, free_intercept, tol, max_steps, keep_path), backend
        )


def hard_margin(
    X: Data,
    y: Data,
    p: float,
    *,
    free_intercept: bool = False,
    tol: Scalar | None = None,
    max_steps: int = 500,
    keep_path: bool = False,
    backend: str = "auto",
) -> MarginSolution:
    """Minimises ‖w‖_q subject to a_i·w ≥ 1, with the options of `soft_margin`.

    The objective is the reciprocal of the largest margin. The status is `INFEASIBLE` when the dual
    proves that no margin exceeds 2e-5 in float32, or 1e-9 in float64, which is
    always so with an all-zero row.

    Example:
        >>> print(rj.margins.hard_margin([[1.0, 0.0], [0.0, 5.0]], [1, -1], 1).objective.round(2))
        1.0
        >>> print(rj.Status(rj.margins.hard_margin([[1.0], [2.0]], [1, -1], 2).status).name)
        INFEASIBLE
    """
    with choose_backend(backend, X, y, tol).activated():
        return as_jax_arrays(
            _run((X, y), p, None, free_intercept, tol, max_steps, keep_path), backend
        )


def _run(
    data: tuple[Data, ...],
    p: float,
    cost: Scalar | None,
    free_intercept: bool,
    tol: Scalar | None,
    max_steps: int,
    keep_path: bool,
) -> MarginSolution:
    examples = read_examples(*data)
    (m, d), dtype = examples.X.shape, examples.X.dtype
    if free_intercept and d < 2:
        raise ValueError("free_intercept needs a feature beside the intercept, got 1 column.")
    side = min(m, d)
    advice = "Use fit_examples with HINGE_MAX, which needs no such matrix for Ridge."
    checks.require_room(f"The program's matrix of side {side:,}", (side, side), dtype, advice)
    if tol is None:
        tol = 1e-3 if dtype == np.float32 else 1e-7
    max_steps = checks.count("max_steps", max_steps, most=checks.MAX_STEPS)
    values = (
        checks.cast(1 if cost is None else cost, dtype),
        checks.cast(checks.non_negative("tol", tol), dtype),
    )
    room = LogSize.for_steps(max_steps, keep_path)
    room.require_room(examples.X)
    method = MarginProgram(checks.exponent("p", p), cost is None, bool(free_intercept))
    solution = _solve(examples, *values, np.int32(max_steps), method, room)
    examples.explain(solution.objective, data[0])
    return trimmed(solution, max_steps)


@dataclasses.dataclass(frozen=True)
class _UnitEdges:
    """Gives each row a p-norm of 1 and its label's sign. A sign of 0 makes it zero."""

    p: float

    def __call__(self, rows: Array, signs: Array) -> Array:
        return unit_rows(xp.where(signs[:, None] == 0, 0, rows), self.p) * signs[:, None]


@compiled(4, 5)
def _solve(
    examples: Examples,
    cost: Array,
    tol: Array,
    max_steps: Array,
    method: MarginProgram,
    room: LogSize,
) -> MarginSolution:
    weights = examples.weights()
    edges = dense_design(examples.X).with_rows_mapped(
        _UnitEdges(method.p), examples.signs() * xp.sign(weights)
    )
    program = method.problem(*without_derivatives("A margin program", (edges, cost * weights)))
    zero = xp.zeros(edges.shape[1], edges.dtype)
    log = Log.empty(zero, max_steps, room)
    outcome = drive(method, program, method.init(program, zero), tol, log)
    best = outcome.state
    return outcome.solution(best.theta, best.objective, MarginSolution, dual=best.dual)
