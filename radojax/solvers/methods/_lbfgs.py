"""L-BFGS, with a line search on the margins."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import dot, ops, ratio, xp
from radojax._problems import Point, Preconditioner, Problem, preconditioner
from radojax.solvers.core import Log, Outcome
from radojax.solvers.methods._descent import Descent, DescentState
from radojax.solvers.methods._line_search import line_search
from radojax.solvers.stopping import NewtonStep, RaySearch, positive_curvature

_PAIRS = 10  # Nocedal and Wright (2006), section 7.2, advise 3 to 20.

# A cap on the step length, since a one-dimensional Newton step is unbounded where the loss is
# nearly flat.
_LONGEST_STEP = 1e3

# The curvature changes fastest in the first steps, so the preconditioner is made again after these.
_RENEWALS = np.array([6, 18, 54, 162], np.int32)

# An unbounded direction is easiest to detect before the separated rows' slopes underflow, so a
# check is forced when the relative gain falls to this.
_RAY_GAIN = 1e-5


class _Pairs(NamedTuple):
    """The last few steps s and changes y in the gradient, in a ring.

    Attributes:
        inverse: that of the triangular matrix of s_i·y_j, for i no later than j. It turns the
            two-loop recursion into four products (Byrd, Nocedal and Schnabel, 1994).
        curvatures: each s·y, or 0 for a pair that is left out.
    """

    steps: Array
    changes: Array
    inverse: Array
    curvatures: Array
    seen: Array

    @classmethod
    def empty(cls, theta: Array) -> "_Pairs":
        shapes = [(_PAIRS, len(theta))] * 2 + [(_PAIRS, _PAIRS), (_PAIRS,)]
        steps, changes, inverse, curvatures = (xp.zeros(shape, theta.dtype) for shape in shapes)
        return cls(steps, changes, inverse, curvatures, xp.int32(0))

    def updated(self, s: Array, y: Array) -> "_Pairs":
        row, curvature = self.seen % _PAIRS, dot(s, y)
        curvature = xp.where(curvature > np.finfo(s.dtype).tiny, curvature, 0)
        is_new = xp.arange(_PAIRS, dtype=np.int32) == row
        kept = xp.where(is_new[:, None] | is_new[None], 0, self.inverse)
        column = ratio(xp.where(is_new, 1, -dot(kept, dot(self.steps, y))), curvature)
        new = zip((self.steps, self.changes, self.curvatures), (s, y, curvature), strict=True)
        steps, changes, curvatures = (ops.overwrite(ring, row, value) for ring, value in new)
        inverse = xp.where(is_new[None], column[:, None], kept)
        return _Pairs(steps, changes, inverse, curvatures, self.seen + 1)

    def solve(self, b: Array, first: Preconditioner) -> Array:
        """b times the estimate of the inverse Hessian, which starts from a multiple of `first`."""
        newest = (self.seen - 1) % _PAIRS
        y = self.changes[newest]
        size = ratio(self.curvatures[newest], dot(y, first.solve(y)))
        alphas = dot(self.inverse, dot(self.steps, b))
        r = xp.where(size > 0, size, 1) * first.solve(b - dot(alphas, self.changes))
        betas = dot(self.curvatures * alphas - dot(self.changes, r), self.inverse)
        return r + dot(betas, self.steps)


class _Memory(NamedTuple):
    """The pairs, the last iterate and its gradient, and the preconditioner."""

    pairs: _Pairs
    theta: Array
    gradient: Array
    preconditioner: Preconditioner


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lbfgs(Descent):
    """It starts from the problem's preconditioner. A step costs two passes over the data."""

    uses_kronecker: bool = False

    name = "lbfgs"

    def fresh_memory(self, problem: Problem, point: Point) -> _Memory:
        theta = point.theta
        first = self._preconditioner(problem, point, xp.zeros_like(theta), problem.loss_at_zero)
        return _Memory(_Pairs.empty(theta), theta, theta, first)

    def run(self, problem: Problem, state: DescentState, tol: Array, log: Log) -> Outcome:
        outcome = super().run(problem, state, tol, log)
        state = outcome.state  # `judged` may have carried the last step further.
        return outcome._replace(log=outcome.log.amended(state.theta, state.objective))

    def judged(self, problem: Problem, state: DescentState, step: NewtonStep) -> DescentState:
        # The check has already solved for a Newton step, which is worth a dozen L-BFGS steps.
        # Taking it is safe, since a lower objective keeps the verdict true. The starting point is
        # left as it is.
        def finished(state: DescentState) -> DescentState:
            objective = problem.objective(step.probe)
            moved = state._replace(point=step.probe, objective=objective)
            return ops.select(objective < state.objective, moved, state)

        return ops.only_if(state.guess < xp.inf, finished, state, state)

    def rescaled(
        self, problem: Problem, state: DescentState, step: NewtonStep, goal: Array
    ) -> DescentState:
        curvature = step.model.curvature
        first = step.preconditioner or self.known_preconditioner(state)
        first = first or preconditioner(problem, state.point, curvature)
        if self.rays is not RaySearch.NOWHERE:
            goal = xp.maximum(goal, _RAY_GAIN * problem.scale(state.objective))
        goal = xp.where(state.guess < xp.inf, state.goal, goal)
        memory = state.memory._replace(preconditioner=first)
        return state._replace(curvature=curvature, goal=goal, memory=memory)

    def known_preconditioner(self, state: DescentState) -> Preconditioner | None:
        return state.memory.preconditioner if self.uses_kronecker else None

    def exact_point(self, problem: Problem, state: DescentState) -> Point:
        return problem.fit.at(state.theta)

    def step(self, problem: Problem, state: DescentState) -> DescentState:
        fit, penalty, point = problem.margin_fit, problem.penalty, state.point
        pairs, before, last_gradient, first = state.memory
        gradient = fit.gradient(point) + penalty.apply(point.theta)
        due = (pairs.seen == _RENEWALS).any()

        def renewed(point: Point) -> Preconditioner:
            return self._preconditioner(problem, point, gradient, state.objective)

        first = ops.only_if(due, renewed, point, first)
        pairs = pairs.updated(point.theta - before, gradient - last_gradient)
        line = fit.at(pairs.solve(-gradient, first))
        slope = dot(gradient, line.theta)
        curvature = fit.curvature_along(point.margins, line.margins)
        curvature += dot(line.theta, penalty.apply(line.theta))
        length = ratio(-slope, xp.maximum(curvature, xp.abs(slope) / _LONGEST_STEP))
        end = Point(point.theta + length * line.theta, point.margins + length * line.margins)
        noise = problem.noise(point.theta, state.objective, state.curvature)
        promised = length * slope
        _, moved, objective = line_search(problem, point, state.objective, end, promised, noise)
        memory = _Memory(pairs, point.theta, gradient, first)
        return state._replace(point=moved, objective=objective, guess=-promised, memory=memory)

    def _preconditioner(
        self, problem: Problem, point: Point, gradient: Array, objective: Array
    ) -> Preconditioner:
        diagonal = problem.margin_fit.diagonal(point.margins) + problem.penalty.diagonal()
        curvature = positive_curvature(diagonal, gradient, problem.scale(objective))
        return preconditioner(problem, point, curvature, self.uses_kronecker)
