"""A head start for wide problems with sparse solutions: FISTA on the columns that matter most.

It only proposes a starting point. The solver on all the columns then judges that point, and goes on
from it if need be, so no status depends on the choice of columns.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import FALSE, dot, ops, xp
from radojax._problems import ExampleFit, Penalty, Point, Problem, Scaling
from radojax.solvers.core import Log, Method, Outcome, drive
from radojax.solvers.methods._descent import DescentState
from radojax.solvers.methods._fista import Fista
from radojax.solvers.stopping import Optimality, positive_curvature, residual_of

# A round ends once its gain has fallen this far, since by then other columns matter more.
_ROUND_GAIN, _STEPS_PER_ROUND, _ROUNDS = 1e-4, 300, 12

_FULL = 0.95  # With this share of its columns in use, the set is too small to hold the solution.


class _State(NamedTuple):
    theta: Array
    curvature: Array
    columns: Array
    narrow: Problem
    inner: DescentState
    rounds: Array

    @property
    def objective(self) -> Array:
        return self.inner.objective


@dataclasses.dataclass(frozen=True)
class WorkingSet(Method[Problem, _State]):
    """Works on `size` columns at a time, until θ fills them or there is little left to gain."""

    size: int

    def init(self, problem: Problem, theta: Array) -> _State:
        point = problem.fit.at(theta)
        objective, columns = problem.objective(point), xp.arange(self.size, dtype=xp.int32)
        narrow = _narrowed(problem, columns)
        part = theta[columns]
        inner = _inner(narrow, Point(part, point.margins), objective, part, objective)
        curvature = problem.margin_fit.diagonal(point.margins) + problem.penalty.diagonal()
        return _State(theta, curvature, columns, narrow, inner, xp.int32(0))

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        theta, margins, objective = state.theta, state.inner.point.margins, state.objective
        gradient = problem.margin_fit.gradient(Point(theta, margins)) + problem.penalty.apply(theta)
        scale = problem.scale(objective)
        curvature = positive_curvature(state.curvature, gradient, scale)
        target, subgradient = problem.penalty.proximal_step(theta, gradient, curvature)
        error = gradient + subgradient
        gain = dot(error, error / curvature)
        estimate = residual_of(gain, scale)
        # The final check measures this gain with the inverse Hessian, which makes it larger, so aim
        # below the tolerance.
        done = estimate <= tol / 4
        stalled = (xp.count_nonzero(theta) >= int(_FULL * self.size)) | (state.rounds >= _ROUNDS)

        def choose(gradient: Array) -> tuple[Array, Problem]:
            # Columns in use come first, then those that the prox lets in, then the steepest.
            steepness = xp.abs(gradient) * problem.scaling.units
            priority = xp.where(
                theta != 0, 3.0, (target != 0).astype(steepness.dtype) + steepness / steepness.max()
            )
            free = problem.regularizer.unpenalized_indices(len(theta))
            # A regularizer's `on_subset` may rely on the last column being kept, since that may be
            # the user's intercept.
            priority = ops.set_at(priority, np.union1d(free, [len(theta) - 1]), 4)
            columns = ops.largest(priority, self.size)
            return columns, _narrowed(problem, columns)

        misses = ops.set_at(target != 0, state.columns, False).any() | (state.rounds == 0)
        kept = (state.columns, state.narrow)
        columns, narrow = ops.only_if(misses & ~done & ~stalled, choose, gradient, kept)
        # If no column outside the set violates optimality, this round solves to the full tolerance.
        goal = xp.where(misses, _ROUND_GAIN * gain, 0) + tol**2 * scale / 64
        inner = _inner(narrow, Point(theta[columns], margins), objective, curvature[columns], goal)
        check = Optimality(estimate, done, FALSE, estimate, 0 * objective, stalled=stalled)
        return check, _State(theta, state.curvature, columns, narrow, inner, state.rounds + 1)

    def step(self, problem: Problem, state: _State) -> _State:
        inner = Fista().step(state.narrow, state.inner)
        return state._replace(
            theta=ops.set_at(state.theta, state.columns, inner.theta), inner=inner
        )

    def continues(self, state: _State, taken: Array, before: Array) -> Array:
        return (state.inner.guess > state.inner.goal) & (taken < _STEPS_PER_ROUND)


def _narrowed(problem: Problem, columns: Array) -> Problem:
    units = problem.scaling.units[columns]
    penalty = Penalty.of(problem.regularizer.on_columns(columns), units)
    assert isinstance(problem.fit, ExampleFit)
    return Problem(problem.fit.narrowed(columns), penalty, Scaling(1 / units), problem.loss_at_zero)


def _inner(
    narrow: Problem, point: Point, objective: Array, curvature: Array, goal: Array
) -> DescentState:
    memory = Fista().fresh_memory(narrow, point)
    return DescentState(point, objective, curvature, xp.full_like(goal, xp.inf), goal, memory)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WarmFista(Fista):
    """FISTA, from the point that a working set proposes."""

    def run(self, problem: Problem, state: DescentState, tol: Array, log: Log) -> Outcome:
        def both(problem: Problem, state: DescentState, tol: Array, log: Log) -> Outcome:
            first = WorkingSet(self.working_size)
            early = first.run(problem, first.init(problem, state.theta), tol, log)
            return drive(self, problem, self.init(problem, early.state.theta), tol, early.log)

        # Under vmap, working sets would copy columns for every run. Without them the runs share
        # the data, and their products become one matrix product.
        plain = functools.partial(drive, dataclasses.replace(self, working_size=0))
        return ops.unless_batched(both, plain, problem, state, tol, log)
