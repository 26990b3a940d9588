"""L-BFGS, with a line search on the margins."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from radojax._ground import dot, ops, ratio, xp
from radojax._problems import Point, Problem
from radojax.solvers.methods._descent import Descent, DescentState
from radojax.solvers.methods._line_search import line_search

_PAIRS = 10  # Nocedal and Wright (2006), section 7.2, advise 3 to 20.

# Where the loss is all but flat, a Newton step along the line would leap past all that is known.
_LONGEST_STEP = 1e3


class _Memory(NamedTuple):
    """The last few steps s and changes y in the gradient, in a ring, with 1/(s·y) or 0."""

    steps: Array
    changes: Array
    inverses: Array
    seen: Array
    theta: Array
    gradient: Array

    def updated(self, theta: Array, gradient: Array) -> "_Memory":
        s, y, row = theta - self.theta, gradient - self.gradient, self.seen % _PAIRS
        inverse = ratio(xp.ones((), s.dtype), xp.maximum(dot(s, y), 0))
        new = zip(self[:3], (s, y, xp.where(inverse < np.inf, inverse, 0)), strict=True)
        steps, changes, inverses = (ops.overwrite(ring, row, value) for ring, value in new)
        return _Memory(steps, changes, inverses, self.seen + 1, theta, gradient)

    def direction(self, diagonal: Array) -> Array:
        """Minus the gradient, times the estimate of the inverse Hessian: the two-loop recursion."""

        def backward(age: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            row = (self.seen - 1 - xp.int32(age)) % _PAIRS
            alpha = self.inverses[row] * dot(self.steps[row], state[0])
            return state[0] - alpha * self.changes[row], ops.overwrite(state[1], row, alpha)

        def forward(turn: Array, r: Array) -> Array:
            row = (self.seen + xp.int32(turn)) % _PAIRS
            beta = self.inverses[row] * dot(self.changes[row], r)
            return r + (alphas[row] - beta) * self.steps[row]

        start = (-self.gradient, xp.zeros_like(self.inverses))
        q, alphas = ops.fori_loop(0, _PAIRS, backward, start)
        newest = (self.seen - 1) % _PAIRS
        y = self.changes[newest]
        size = self.inverses[newest] * dot(y, y / diagonal)
        return ops.fori_loop(0, _PAIRS, forward, q / (diagonal * xp.where(size > 0, size, 1)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lbfgs(Descent):
    """It starts from the Hessian's diagonal. A step costs two passes over the data."""

    def fresh_memory(self, problem: Problem, point: Point) -> _Memory:
        theta = point.theta
        steps, changes = (xp.zeros((_PAIRS, len(theta)), theta.dtype) for _ in range(2))
        return _Memory(steps, changes, xp.zeros(_PAIRS, theta.dtype), xp.int32(0), theta, theta)

    def exact_point(self, problem: Problem, state: DescentState) -> Point:
        return problem.fit.at(state.theta)

    def step(self, problem: Any, state: DescentState) -> DescentState:
        fit, penalty, point = problem.fit, problem.penalty, state.point
        gradient = fit.gradient(point) + penalty.apply(point.theta)
        memory = state.memory.updated(point.theta, gradient)
        line = fit.at(memory.direction(state.curvature))
        slope = dot(gradient, line.theta)
        curvature = (line.cache * fit.curvature(point.cache)(line.cache)).sum()
        curvature += dot(line.theta, penalty.apply(line.theta))
        length = ratio(-slope, xp.maximum(curvature, xp.abs(slope) / _LONGEST_STEP))
        end = Point(point.theta + length * line.theta, point.cache + length * line.cache)
        noise = problem.noise(point.theta, state.objective, state.curvature)
        _, point, objective = line_search(
            problem, point, state.objective, end, length * slope, noise
        )
        guess = dot(gradient, gradient / state.curvature)
        return state._replace(point=point, objective=objective, guess=guess, memory=memory)
