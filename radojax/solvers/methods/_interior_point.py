"""The interior-point steps as a method, with the best bounds that they have given.

Any iterate yields a feasible w and a feasible α, so rounding in the steps can never spoil the
certificate.
"""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import TRUE, conjugate, dot, eps, norm, ops, ratio, xp
from radojax.solvers._solution import Status
from radojax.solvers.core import Method
from radojax.solvers.methods._primal_dual import (
    PrimalDual,
    Program,
    advance,
    dual_rounding,
    starting_point,
)
from radojax.solvers.stopping import Optimality

# A hard margin counts as 0 below this many rounding units, or below the second number, which is
# what the steps can resolve.
_LEAST_MARGIN, _RESOLVED = 200, 1e-9

# One more digit costs about one step, so the run goes this factor past the tolerance if rounding
# allows.
_EXTRA = 10


class InteriorState(NamedTuple):
    point: PrimalDual
    objective: Array  # The lowest so far,
    theta: Array  # and its w.
    lower_bound: Array  # The highest so far,
    dual: Array  # and its α.
    improved: Array


@dataclasses.dataclass(frozen=True)
class InteriorPoint(Method[Program, InteriorState]):
    """Its residual is the relative duality gap."""

    p: float

    patience = 6
    no_solution_status = Status.INFEASIBLE

    def init(self, problem: Program, theta: Array) -> InteriorState:
        point = starting_point(problem, self.p)
        alpha = xp.ones_like(point.prices[0]) if problem.costs is None else problem.costs
        objective, dual = self._primal(problem, point)[0], self._dual(problem, alpha)
        return InteriorState(point, objective, theta, *dual, TRUE)

    def check(
        self, problem: Program, state: InteriorState, tol: Array
    ) -> tuple[Optimality, InteriorState]:
        upper, lower = state.objective, state.lower_bound
        gap = xp.where(upper == xp.inf, xp.inf, xp.abs(ratio(upper - lower, upper)))
        # By weak duality no margin exceeds 1/lower. At `ruled_out` ≥ 1, that is below the least
        # margin that counts.
        ruled_out = xp.where(upper == xp.inf, max(_LEAST_MARGIN * eps(tol), _RESOLVED) * lower, 0)
        optimum = 1 / lower if problem.costs is None else upper
        check = Optimality(
            residual=gap,
            converged=gap <= tol,
            no_solution=ruled_out >= 1,
            estimate=0 * (lower + tol),
            noise=xp.zeros_like(tol),
            progressing=state.improved | (state.point.products()[0].sum() > tol * optimum),
            improvable=(gap > tol / _EXTRA) & (ruled_out < _EXTRA),
        )
        return check, state

    def step(self, problem: Program, state: InteriorState) -> InteriorState:
        point = advance(problem, self.p, state.point)
        primal, dual = self._primal(problem, point), self._dual(problem, point.prices[0])
        lowered, raised = primal[0] < state.objective, dual[0] > state.lower_bound
        best_primal = ops.select(lowered, primal, (state.objective, state.theta))
        best_dual = ops.select(raised, dual, (state.lower_bound, state.dual))
        return InteriorState(point, *best_primal, *best_dual, lowered | raised)

    def _primal(self, program: Program, point: PrimalDual) -> tuple[Array, Array]:
        """The objective of a feasible w made from an iterate, and that w."""
        intercept = point.free[: program.bias.shape[1]]
        margins = program.times(point.w) + dot(program.bias, intercept)
        theta, size = xp.concatenate([point.w, intercept]), norm(point.w, conjugate(self.p))
        if program.costs is not None:
            losses = xp.square(1 - margins) if program.is_square else xp.maximum(0, 1 - margins)
            return size + dot(program.costs, losses), theta
        least = margins.min()
        return xp.where(least > 0, size / least, xp.inf), theta / least

    def _dual(self, program: Program, alpha: Array) -> tuple[Array, Array]:
        """The objective of a feasible α made from an iterate's, and that α."""
        if program.is_square:
            alpha = xp.where(program.costs != 0, alpha, 0)
            alpha -= dot(program.bias, ratio(dot(alpha, program.bias), (program.bias**2).sum(0)))
        elif program.costs is not None:
            alpha = xp.minimum(alpha, program.costs)
        if program.bias.shape[1] and not program.is_square:
            bias = program.bias[:, 0]
            # A free intercept needs Σ α_i·bias_i = 0, so the heavier side is scaled down.
            up, down = ((alpha * xp.maximum(side * bias, 0)).sum() for side in (1, -1))
            side = xp.where(bias > 0, up, down)
            alpha = alpha * xp.where(bias == 0, 1, ratio(xp.minimum(up, down), side))
        size = norm(program.transpose_times(alpha), self.p) + dual_rounding(alpha)
        alpha = ratio(alpha, size if program.costs is None else xp.maximum(size, 1))
        if program.is_square and program.costs is not None:
            return (alpha - ratio(alpha * alpha, 4 * program.costs)).sum(), alpha
        return alpha.sum(), alpha
