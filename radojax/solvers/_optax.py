"""The methods that optax supplies: L-BFGS, and any optimizer of the user's."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from radojax._ground import dot, ratio
from radojax._problems import Point, Problem
from radojax.solvers._descent import Descent, DescentState
from radojax.solvers._newton import line_search

# Where the loss is all but flat, a Newton step along the line would leap past all that is known.
_LONGEST_STEP = 1e3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lbfgs(Descent):
    """optax's L-BFGS directions, on features rescaled to unit curvature.

    The line search works on the margins, so a step costs two passes over the data however many
    lengths it tries.
    """

    def fresh_memory(self, problem: Problem, point: Point) -> Any:
        return jax.tree.map(jnp.asarray, optax.scale_by_lbfgs().init(point.theta))

    def exact_point(self, problem: Problem, state: DescentState) -> Point:
        return problem.fit.at(state.theta)

    def step(self, problem: Any, state: DescentState) -> DescentState:
        fit, penalty, point = problem.fit, problem.penalty, state.point
        gradient, root = fit.gradient(point) + penalty.apply(point.theta), jnp.sqrt(state.curvature)
        # optax's indices mix int32 and int64, which strict promotion refuses.
        with jax.default_matmul_precision("highest"), jax.numpy_dtype_promotion("standard"):
            uphill, memory = optax.scale_by_lbfgs().update(
                gradient / root, state.memory, point.theta * root
            )
        line = fit.at(-uphill.astype(root.dtype) / root)
        slope = dot(gradient, line.theta)
        bend = (line.cache * fit.bend(point.cache, line.cache)).sum()
        bend += dot(line.theta, penalty.apply(line.theta))
        length = ratio(-slope, jnp.maximum(bend, jnp.abs(slope) / _LONGEST_STEP))
        end = jax.tree.map(lambda here, change: here + length * change, point, line)
        noise = problem.noise(point.theta, state.objective, state.curvature)
        _, point, objective = line_search(
            problem, point, state.objective, end, length * slope, noise
        )
        guess = dot(gradient, gradient / state.curvature)
        memory = _like(memory, state.memory)
        return state._replace(point=point, objective=objective, guess=guess, memory=memory)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(Descent):
    """A user's optimizer. It sees θ and the objective in the user's own units."""

    optimizer: Any

    # It may wander for long, on a schedule that only the user knows.
    patience = 2**30

    def fresh_memory(self, problem: Problem, point: Point) -> Any:
        theta = problem.frame.outward(point.theta)
        gradient = jax.grad(_objective, 1)(problem, theta)
        return theta, gradient, jax.tree.map(jnp.asarray, self.optimizer.init(theta))

    def rescaled(self, problem: Problem, state: DescentState, curvature: Array, goal: Array) -> Any:
        return state._replace(
            curvature=curvature, goal=jnp.where(state.guess < jnp.inf, state.goal, goal)
        )

    def exact_point(self, problem: Problem, state: DescentState) -> Point:
        return problem.fit.at(state.theta)

    def step(self, problem: Problem, state: DescentState) -> DescentState:
        theta, gradient, inner = state.memory
        known = {"value": state.objective, "grad": gradient}
        with jax.default_matmul_precision("highest"):
            change, new_inner = optax.with_extra_args_support(self.optimizer).update(
                gradient, inner, theta, value_fn=lambda x: _objective(problem, x), **known
            )
        theta = optax.apply_updates(theta, change)
        objective, gradient = jax.value_and_grad(_objective, 1)(problem, theta)
        scaled = gradient / problem.frame.units
        return state._replace(
            point=state.point._replace(theta=problem.frame.inward(theta)),
            objective=objective,
            guess=dot(scaled, scaled / state.curvature),
            memory=(theta, gradient, _like(new_inner, inner)),
        )


def _objective(problem: Problem, theta: Array) -> Array:
    return problem.objective(problem.fit.at(problem.frame.inward(theta)))


def _like(new: Any, old: Any) -> Any:
    """While x64 is on, optax widens some of its state, which a loop's carry may not do."""
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), new, old)
