"""The interior-point steps as a method, with the best bounds that they have given.

Any iterate yields a feasible w and a feasible α, so rounding in the steps can never spoil the
certificate.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from radojax._ground import conjugate, dot, eps, norm, ratio, select
from radojax.margins._interior import Point, Program, advance, dual_rounding, starting_point
from radojax.solvers import Finding, Method, Status

_LEAST_MARGIN = 200  # In rounding units: a hard margin below this counts as none.

# The last digit costs about one step, so a verdict is taken this much further if rounding allows.
_EXTRA = 10


class _State(NamedTuple):
    point: Point
    objective: Array  # The lowest so far,
    theta: Array  # and its w.
    lower_bound: Array  # The highest so far,
    dual: Array  # and its α.
    improved: Array


@dataclasses.dataclass(frozen=True)
class InteriorPoint(Method):
    """Its residual is the relative duality gap."""

    p: float

    patience = 6
    hopeless_status = Status.INFEASIBLE

    def init(self, problem: Program, theta: Array) -> _State:
        point = starting_point(problem, self.p)
        alpha = jnp.ones_like(point.prices[0]) if problem.costs is None else problem.costs
        objective, dual = self._primal(problem, point)[0], self._dual(problem, alpha)
        return _State(point, objective, theta, *dual, jnp.array(True))

    def residual(self, problem: Program, state: _State, tol: Array) -> tuple[Finding, _State]:
        upper, lower = state.objective, state.lower_bound
        gap = jnp.where(upper == jnp.inf, jnp.inf, jnp.abs(ratio(upper - lower, upper)))
        # No margin exceeds 1/lower, so this many times the least one is ruled out.
        ruled_out = jnp.where(upper == jnp.inf, _LEAST_MARGIN * eps(tol) * lower, 0)
        optimum = 1 / lower if problem.costs is None else upper
        finding = Finding(
            residual=gap,
            converged=gap <= tol,
            hopeless=ruled_out >= 1,
            estimate=0 * (lower + tol),
            noise=jnp.zeros_like(tol),
            busy=state.improved | (state.point.products()[0].sum() > tol * optimum),
            improvable=(gap > tol / _EXTRA) & (ruled_out < _EXTRA),
        )
        return finding, state

    def step(self, problem: Program, state: _State) -> _State:
        point = advance(problem, self.p, state.point)
        primal, dual = self._primal(problem, point), self._dual(problem, point.prices[0])
        lowered, raised = primal[0] < state.objective, dual[0] > state.lower_bound
        best_primal = select(lowered, primal, (state.objective, state.theta))
        best_dual = select(raised, dual, (state.lower_bound, state.dual))
        return _State(point, *best_primal, *best_dual, lowered | raised)

    def _primal(self, program: Program, point: Point) -> tuple[Array, Array]:
        """The objective of a feasible w made from an iterate, and that w."""
        intercept = point.free[: program.bias.shape[1]]
        margins = dot(program.rows, point.w) + dot(program.bias, intercept)
        theta, size = jnp.concatenate([point.w, intercept]), norm(point.w, conjugate(self.p))
        if program.costs is not None:
            return size + dot(program.costs, jnp.maximum(0, 1 - margins)), theta
        least = margins.min()
        return jnp.where(least > 0, size / least, jnp.inf), theta / least

    def _dual(self, program: Program, alpha: Array) -> tuple[Array, Array]:
        """The objective of a feasible α made from any non-negative one, and that α."""
        if program.costs is not None:
            alpha = jnp.minimum(alpha, program.costs)
        if program.bias.shape[1]:
            bias = program.bias[:, 0]
            # A free intercept needs Σ α_i·bias_i = 0, so the heavier side is scaled down.
            up, down = ((alpha * jnp.maximum(side * bias, 0)).sum() for side in (1, -1))
            side = jnp.where(bias > 0, up, down)
            alpha *= jnp.where(bias == 0, 1, ratio(jnp.minimum(up, down), side))
        size = norm((alpha[:, None] * program.rows).sum(0), self.p) + dual_rounding(alpha)
        alpha = ratio(alpha, size if program.costs is None else jnp.maximum(size, 1))
        return alpha.sum(), alpha
