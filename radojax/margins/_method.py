"""The margin programs by interior-point steps, with the best bounds that they have given.

Any iterate yields a feasible w and a feasible α, so rounding in the steps can never spoil the
certificate. The hard program is the soft one with a cost that no multiplier of a separable table
reaches.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import TRUE, conjugate, dot, eps, norm, ops, ratio, xp
from radojax._data import DenseDesign
from radojax._problems import (
    ExampleFit,
    LinearSolve,
    Penalty,
    Point,
    Problem,
    Scaling,
    Units,
    hinge_fit,
)
from radojax.pairs import HINGE_MAX
from radojax.solvers import (
    Iterate,
    Method,
    Norm,
    Optimality,
    Status,
    advanced,
    dual_gradient,
    first_iterate,
)

# A hard margin counts as 0 below this many rounding units, or below the second number, which is
# what the steps can resolve.
_LEAST_MARGIN, _RESOLVED = 200, 1e-9

# One more digit costs about one step, so the run goes this factor past the tolerance if rounding
# allows.
_EXTRA = 10


class _State(NamedTuple):
    iterate: Iterate
    margins: Array
    soft_objective: Array  # The lowest so far.
    objective: Array  # Likewise,
    theta: Array  # and its w.
    lower_bound: Array  # The highest so far,
    dual: Array  # and its α.
    improved: Array


@dataclasses.dataclass(frozen=True)
class MarginProgram(Method[Problem, _State]):
    """Its residual is the relative duality gap. An intercept is the last weight."""

    p: float
    is_hard: bool
    has_intercept: bool

    patience = 6
    no_solution_status = Status.INFEASIBLE

    def problem(self, edges: DenseDesign, costs: Array) -> Problem:
        """The hinge loss of these unit rows. The hard program sets costs of its own."""
        one = xp.ones((), edges.dtype)
        if self.is_hard:
            costs = costs * (_EXTRA / _least_margin(one))
        fit = ExampleFit(HINGE_MAX, one, edges, costs, xp.ones_like(costs), one)
        ones = xp.ones(edges.shape[1], edges.dtype)  # Unit rows need no factors on their columns.
        return Problem(fit, Penalty.of(None, ones), Scaling(ones), fit.loss_at_zero())

    def init(self, problem: Problem, theta: Array) -> _State:
        point, costs = problem.fit.at(theta), hinge_fit(problem.fit).weights
        iterate = first_iterate(problem, self._norm(problem, 1), point, LinearSolve.WHOLE)
        soft, objective, _ = self._primal(problem, point)
        return _State(
            iterate, point.margins, soft, objective, theta, *self._dual(problem, costs), TRUE
        )

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        upper, lower = state.objective, state.lower_bound
        gap = xp.where(upper == xp.inf, xp.inf, xp.abs(ratio(upper - lower, upper)))
        # By weak duality no margin exceeds 1/lower. At `ruled_out` ≥ 1, that is below the least
        # margin that counts.
        ruled_out = xp.where(upper == xp.inf, _least_margin(tol) * lower, 0)
        products = dot(hinge_fit(problem.fit).weights, ops.row_dots(*state.iterate.duals[0]))
        check = Optimality(
            residual=gap,
            converged=gap <= tol,
            no_solution=ruled_out >= 1,
            estimate=0 * (lower + tol),
            noise=xp.zeros_like(tol),
            progressing=state.improved | (products > tol * state.soft_objective),
            improvable=(gap > tol / _EXTRA) & (ruled_out < _EXTRA),
        )
        return check, state

    def step(self, problem: Problem, state: _State) -> _State:
        fit = hinge_fit(problem.fit)
        m, d = fit.design.shape
        # Aiming inside ‖Aᵀα‖ ≤ 1 leaves room for rounding, and costs the dual very little.
        room = 0 if self.is_hard else xp.minimum(3 * _rounding(_alpha(problem, state.iterate)), 0.9)
        units = Units.of(problem, state.soft_objective, fit.mu)
        how = LinearSolve.WHOLE if d <= m else LinearSolve.BY_ROWS
        block = self._norm(problem, 1 - room)
        gradient = dual_gradient(problem, state.iterate)
        iterate = advanced(problem, block, state.iterate, state.margins, gradient, units, how)
        point = fit.at(iterate.theta)
        soft, objective, theta = self._primal(problem, point)
        dual = self._dual(problem, _alpha(problem, iterate))
        lowered, raised = objective < state.objective, dual[0] > state.lower_bound
        best_primal = ops.select(lowered, (objective, theta), (state.objective, state.theta))
        best_dual = ops.select(raised, dual, (state.lower_bound, state.dual))
        soft = xp.fmin(soft, state.soft_objective)
        return _State(iterate, point.margins, soft, *best_primal, *best_dual, lowered | raised)

    def _in_norm(self, vector: Array) -> Array:
        return vector[: len(vector) - self.has_intercept]

    def _norm(self, problem: Problem, factor: Array | float) -> Norm:
        ones = problem.scaling.factors
        costs = xp.where(np.arange(len(ones)) < len(self._in_norm(ones)), factor * ones, 0)
        return Norm.beside(hinge_fit(problem.fit).weights, costs, self.p)

    def _primal(self, problem: Problem, point: Point) -> tuple[Array, Array, Array]:
        """The soft objective; then the objective of a feasible w made from a point, and that w."""
        size, least = norm(self._in_norm(point.theta), conjugate(self.p)), point.margins.min()
        soft = size + problem.fit.loss(point)
        if not self.is_hard:
            return soft, soft, point.theta
        return soft, xp.where(least > 0, size / least, xp.inf), point.theta / least

    def _dual(self, problem: Problem, alpha: Array) -> tuple[Array, Array]:
        """The objective of a feasible α made from an iterate's, and that α."""
        design = problem.margin_fit.design
        if self.has_intercept:
            bias = design.take_column(xp.int32(design.shape[1] - 1))
            # A free intercept needs Σ α_i·bias_i = 0, so the heavier side is scaled down.
            up, down = ((alpha * xp.maximum(side * bias, 0)).sum() for side in (1, -1))
            side = xp.where(bias > 0, up, down)
            alpha = alpha * xp.where(bias == 0, 1, ratio(xp.minimum(up, down), side))
        size = norm(self._in_norm(design.transpose_times(alpha)), self.p) + _rounding(alpha)
        alpha = ratio(alpha, size if self.is_hard else xp.maximum(size, 1))
        return alpha.sum(), alpha


def _alpha(problem: Problem, iterate: Iterate) -> Array:
    return hinge_fit(problem.fit).weights * iterate.duals[0].multipliers[:, 1]


def _least_margin(like: Array) -> float:
    return max(_LEAST_MARGIN * eps(like), _RESOLVED)


def _rounding(alpha: Array) -> Array:
    """How far rounding may move ‖Aᵀα‖, a sum of unit rows that cancels when C is large.

    The terms' rounding errors add like random ones. Those of the partial sums can add up coherently
    if the rows are sorted by class.
    """
    return eps(alpha) * xp.maximum(4 * norm(alpha, 2), xp.abs(alpha).sum() / 16)
