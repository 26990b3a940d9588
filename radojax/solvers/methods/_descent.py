"""What the gradient methods share: they take many cheap steps between checks."""

import abc
import dataclasses
from typing import Any, NamedTuple

from jax import Array

from radojax._backend import Tree, ops, xp
from radojax._problems import LinearSolve, Point, Preconditioner, Problem
from radojax.solvers.core import Method, Optimum, smooth_optimum
from radojax.solvers.stopping import (
    NewtonStep,
    Optimality,
    RaySearch,
    check_optimality,
    dense_model,
    matrix_free_model,
)

# A method restarts when some diagonal curvatures have changed by this factor relative to others, as
# when an outlier's loss saturates. Smaller changes are not worth losing its momentum.
_STALE_CURVATURE = 16


class DescentState(NamedTuple):
    """An iterate, with the curvature that the method scales its steps by.

    `guess` is the method's cheap estimate of the Newton model's gain. The costly check runs when it
    has fallen to `goal`.
    """

    point: Point
    objective: Array
    curvature: Array
    guess: Array
    goal: Array
    memory: Any

    @property
    def theta(self) -> Array:
        return self.point.theta


@dataclasses.dataclass(frozen=True, kw_only=True)
class Descent(Method[Problem, DescentState]):
    """A gradient method, judged by the same model as Newton's.

    Attributes:
        linear_solve: that of a check: a factor, or conjugate gradients.
        working_size: how many columns a check may copy out, to work on those in use.
    """

    rays: RaySearch = RaySearch.EVERYWHERE
    linear_solve: LinearSolve = LinearSolve.ITERATIVE
    working_size: int = 0

    # The step count grows by at least 1/16 between checks, so 32 idle checks allow seven times the
    # steps so far.
    patience = 32

    @abc.abstractmethod
    def fresh_memory(self, problem: Problem, point: Point) -> Tree:
        """What the method keeps between steps, before the first."""

    def init(self, problem: Problem, theta: Array) -> DescentState:
        point = problem.fit.at(theta)
        objective, memory = problem.objective(point), self.fresh_memory(problem, point)
        unknown = xp.full_like(objective, xp.inf)
        return DescentState(point, objective, xp.zeros_like(theta), unknown, unknown, memory)

    def check(
        self, problem: Problem, state: DescentState, tol: Array
    ) -> tuple[Optimality, DescentState]:
        newton_step = self._examine(problem, state, tol)
        check, _ = check_optimality(problem, newton_step, tol, self.rays)
        scale = problem.scale(state.objective)
        # The guess must fall by the factor that the gain still has to, and a little more.
        shortfall = xp.minimum(xp.square(tol / check.estimate), 0.5) / 2
        state = state._replace(point=newton_step.point, goal=state.guess * shortfall)
        state = self.rescaled(problem, state, newton_step, tol**2 * scale / 4)
        return check, self.judged(problem, state, newton_step)

    def judged(self, problem: Problem, state: DescentState, step: NewtonStep) -> DescentState:
        """The state after a check, which may make use of the step that the check solved for."""
        return state

    def rescaled(
        self, problem: Problem, state: DescentState, step: NewtonStep, goal: Array
    ) -> DescentState:
        """The state, or a fresh one with the step's curvature if its own is out of date."""
        curvature = step.model.curvature
        changes = state.curvature / curvature
        fresh = state._replace(
            curvature=curvature, goal=goal, memory=self.fresh_memory(problem, state.point)
        )
        return ops.select(changes.max() >= _STALE_CURVATURE * changes.min(), fresh, state)

    def continues(self, state: DescentState, taken: Array, before: Array) -> Array:
        # Checks take a bounded share of the time, yet come at least whenever the steps double.
        wanted = (taken <= before // 16) | (state.guess > state.goal) & (taken < before + 32)
        return wanted & xp.isfinite(state.objective)

    def optimum(self, problem: Problem, state: DescentState, valid: Array) -> Optimum:
        return smooth_optimum(
            problem, state, valid, self.linear_solve, self.known_preconditioner(state)
        )

    def _examine(self, problem: Problem, state: DescentState, tol: Array) -> NewtonStep:
        fit, objective = problem.fit, state.objective
        point, scale = self.exact_point(problem, state), problem.scale(objective)
        if self.linear_solve is LinearSolve.WHOLE:
            _, gradient, hessian, *_ = fit.derivatives(point, xp.ones_like(tol), xp.int32(0))
            model, factor = dense_model(point.theta, gradient, hessian, problem.penalty, scale, tol)
            return NewtonStep(point, objective, model, fit.at(model.target), factor.solve)
        # Where the loss has no lower bound, only the whole step shows a ray.
        model, probe, solve, used = matrix_free_model(
            problem,
            point,
            scale,
            tol,
            eager=not fit.non_negative,
            working_size=self.working_size,
            known=self.known_preconditioner(state),
        )
        return NewtonStep(point, objective, model, fit.at(probe), solve, preconditioner=used)

    def known_preconditioner(self, state: DescentState) -> Preconditioner | None:
        """The method's own preconditioner, if building one for each check would cost too much."""
        return None

    def exact_point(self, problem: Problem, state: DescentState) -> Point:
        """The iterate, with its margins recomputed if the steps only update them."""
        return state.point
