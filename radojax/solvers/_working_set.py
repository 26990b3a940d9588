"""A head start for wide problems with sparse solutions: FISTA on the columns that matter most.

It only proposes a starting point. The solver on all the columns then judges that point, and goes on
from it if need be, so no status depends on the choice of columns.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._ground import dot, only_if
from radojax._problems import Frame, Penalty, Point, Problem
from radojax.solvers._descent import DescentState
from radojax.solvers._driver import Finding, Method
from radojax.solvers._fista import Fista
from radojax.solvers._matrix_free import proximal_gradient
from radojax.solvers._model import positive_curvature, residual_of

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
class WorkingSet(Method):
    """Works on `size` columns at a time, until θ fills them or there is little left to gain."""

    size: int

    def init(self, problem: Any, theta: Array) -> _State:
        point = problem.fit.at(theta)
        objective, columns = problem.objective(point), jnp.arange(self.size, dtype=jnp.int32)
        narrow = jax.tree.map(
            lambda leaf: jnp.zeros(leaf.shape, leaf.dtype),
            jax.eval_shape(_narrowed, problem, columns),
        )
        inner = _inner(
            narrow, Point(theta[columns], point.cache), objective, theta[columns], objective
        )
        curvature = problem.fit.diagonal(point.cache) + problem.penalty.diagonal()
        return _State(theta, curvature, columns, narrow, inner, jnp.int32(0))

    def residual(self, problem: Any, state: _State, tol: Array) -> tuple[Finding, _State]:
        theta, margins, objective = state.theta, state.inner.point.cache, state.objective
        gradient = problem.fit.gradient(Point(theta, margins)) + problem.penalty.apply(theta)
        scale = problem.scale(objective)
        curvature = positive_curvature(state.curvature, gradient, scale)
        target, error = proximal_gradient(theta, gradient, curvature, problem.penalty)
        gain = dot(error, error / curvature)
        estimate = residual_of(gain, scale)
        # The finding on all the columns weighs this gain by the inverse Hessian, which enlarges it.
        done = estimate <= tol / 4
        futile = (jnp.count_nonzero(theta) >= int(_FULL * self.size)) | (state.rounds >= _ROUNDS)

        def choose(gradient: Array) -> tuple[Array, Problem]:
            # Columns in use come first, then those that the prox lets in, then the steepest.
            pull = jnp.abs(gradient) * problem.frame.units
            priority = jnp.where(
                theta != 0, 3.0, (target != 0).astype(pull.dtype) + pull / pull.max()
            )
            free = problem.penalty.whole.unpenalized_indices(len(theta))
            # `on_subset` is promised the last column, which may be an intercept of the user's own.
            priority = priority.at[free].set(4).at[-1].set(4)
            columns = jnp.sort(jax.lax.top_k(priority, self.size)[1]).astype(jnp.int32)
            return columns, _narrowed(problem, columns)

        misses = ((target != 0).at[state.columns].set(False)).any() | (state.rounds == 0)
        kept = (state.columns, state.narrow)
        columns, narrow = only_if(misses & ~done & ~futile, choose, gradient, kept)
        # If no other column wants in, the round may as well go all the way.
        goal = jnp.where(misses, _ROUND_GAIN * gain, 0) + tol**2 * scale / 64
        inner = _inner(narrow, Point(theta[columns], margins), objective, curvature[columns], goal)
        finding = Finding(estimate, done, jnp.array(False), estimate, 0 * objective, futile=futile)
        return finding, _State(theta, state.curvature, columns, narrow, inner, state.rounds + 1)

    def step(self, problem: Problem, state: _State) -> _State:
        inner = Fista().step(state.narrow, state.inner)
        return state._replace(theta=state.theta.at[state.columns].set(inner.theta), inner=inner)

    def continues(self, state: _State, taken: Array, before: Array) -> Array:
        return (state.inner.guess > state.inner.goal) & (taken < _STEPS_PER_ROUND)


def _narrowed(problem: Any, columns: Array) -> Problem:
    units = problem.frame.units[columns]
    penalty = Penalty.of(problem.penalty.whole.on_columns(columns), units)
    return Problem(problem.fit.narrowed(columns), penalty, Frame(units, None), problem.loss_at_zero)


def _inner(
    narrow: Problem, point: Point, objective: Array, curvature: Array, goal: Array
) -> DescentState:
    memory = Fista().fresh_memory(narrow, point)
    return DescentState(point, objective, curvature, jnp.full_like(goal, jnp.inf), goal, memory)
