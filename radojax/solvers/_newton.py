"""Proximal Newton with a backtracking line search."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from radojax._ground import only_if, select, while_loop
from radojax._problems import Derivatives, Point, Problem
from radojax.solvers._certificate import Evidence, Scrutiny, judge
from radojax.solvers._driver import Finding, Method
from radojax.solvers._matrix_free import matrix_free_model
from radojax.solvers._model import dense_model

# A step must win this share of the decrease that its slope promises (Armijo's rule).
_SUFFICIENT_DECREASE = 1e-2

# With a good Hessian the residual falls faster than this each step, and steps are not this short.
_SLOW, _SHORT = 0.6, 0.2

# Above this residual, or on an exponential tail, the curvature falls along a step, so twice its
# length is tried first. That must win this share of one step's slope; on a quadratic one wins half.
_FAR, _LONG_DECREASE = 0.2, 0.62


class NewtonState(NamedTuple):
    """An iterate, the derivatives there if they are `known`, and the step that they give."""

    point: Point
    objective: Array
    derivatives: Derivatives | None
    known: Array
    effort: Array
    steps: Array
    target: Point
    slope: Array
    noise: Array
    estimate: Array
    doubted: Array
    length: Array  # Before a step, the first to try; after it, the one taken.

    @property
    def theta(self) -> Array:
        return self.point.theta


@dataclasses.dataclass(frozen=True)
class Newton(Method):
    """Gradients are exact. The Hessian is a cheap estimate for as long as that serves.

    Attributes:
        dense: whether to form the d×d Hessian. If not, the penalty must need no prox.
        scrutiny: how far a finding looks.
    """

    dense: bool
    scrutiny: Scrutiny

    def init(self, problem: Problem, theta: Array) -> NewtonState:
        point, zero, no = problem.fit.at(theta), jnp.zeros((), theta.dtype), jnp.array(False)
        blank = None
        if self.dense:
            blank = Derivatives(zero, theta, jnp.zeros((len(theta),) * 2, theta.dtype), zero, no)
        effort, steps = zero + problem.fit.first_effort(), jnp.int32(0)
        return NewtonState(
            point, zero, blank, no, effort, steps, point, zero, zero, zero + jnp.inf, no, zero + 1
        )

    def resume(self, problem: Problem, state: NewtonState) -> NewtonState:
        # The loss is the same, so its derivatives still hold.
        return state._replace(estimate=jnp.full_like(state.estimate, jnp.inf))

    def residual(self, problem: Problem, state: NewtonState, tol: Array) -> tuple[Finding, Any]:
        evidence, state = self.examine(problem, state, tol)
        finding, doubtful = judge(problem, evidence, tol, self.scrutiny)
        # Slow progress suggests that what the Hessian left out matters. One doubt usually passes
        # with the next step; a second, or a verdict that waits, calls for the best Hessian.
        effort = jnp.where(finding.estimate > _SLOW * state.estimate, 2, 1) * state.effort
        waits = (finding.estimate <= tol) & ~jnp.asarray(evidence.conclusive)
        effort = jnp.where(doubtful & state.doubted | waits, 1, effort)
        # Past the target, a prox's zeros and constraints would be lost.
        if problem.penalty.rest is None and not problem.fit.pair.facts.quadratic:
            state = state._replace(
                length=jnp.where((finding.estimate > _FAR) | doubtful, 2, state.length)
            )
        return finding, state._replace(estimate=finding.estimate, effort=effort, doubted=doubtful)

    def examine(
        self, problem: Problem, state: NewtonState, tol: Array, caution: Array | None = None
    ) -> tuple[Evidence, Any]:
        """The model at the iterate, and the state with its step. `caution` is `dense_model`'s."""
        fit, point, derivatives = problem.fit, state.point, state.derivatives
        if derivatives is None:
            objective = problem.objective(point)
            scale = problem.scale(objective)
            model, probe, solve = matrix_free_model(problem, point, scale, tol, eager=True)
            target = fit.at(model.target)
            evidence = Evidence(point, objective, model, fit.at(probe), solve)
        else:
            arguments = (point, state.effort, state.steps)
            derivatives = only_if(
                ~state.known, lambda a: fit.derivatives(*a), arguments, derivatives
            )
            loss, gradient, hessian, *trust = derivatives
            objective = loss + problem.penalty(point.theta)
            scale = problem.scale(objective)
            model, factor = dense_model(
                point.theta, gradient, hessian, problem.penalty, scale, tol, caution
            )
            target = fit.toward(point, model.target)
            evidence = Evidence(point, objective, model, target, factor.solve, *trust)
            evidence = evidence._replace(best=state.effort >= 1)
        return evidence, state._replace(
            objective=objective,
            derivatives=derivatives,
            known=jnp.array(True),
            target=target,
            slope=model.slope,
            length=jnp.ones_like(objective),
            noise=problem.noise(point.theta, objective, model.curvature),
        )

    def step(self, problem: Problem, state: NewtonState) -> NewtonState:
        first = problem.fit.trusted_length(state.point, state.target, state.slope, state.length)
        length, point, objective = line_search(
            problem, state.point, state.objective, state.target, state.slope, state.noise, first
        )
        effort = jnp.minimum(jnp.where(length < 1, 2, 1) * state.effort, 1)
        effort = jnp.where(length < _SHORT, 1, effort)
        moved = state._replace(point=point, objective=objective, known=jnp.array(False))
        return moved._replace(effort=effort, steps=state.steps + 1, length=length)


def line_search(
    problem: Problem,
    start: Point,
    objective: Array,
    end: Point,
    slope: Array,
    noise: Array,
    longest: Any = 1,
) -> tuple[Array, Point, Array]:
    """The share of a step that Armijo's rule accepts, or 0, and the point and objective there."""
    shortest = float(jnp.finfo(noise.dtype).eps) ** 3

    def rejected(trial: tuple[Array, Array]) -> Array:
        length, value = trial
        # A double step mirrors the error where the model is right, so rounding must not let it in.
        fall = jnp.minimum(slope, 0)
        allowed = objective + jnp.where(
            length > 1, _LONG_DECREASE * fall - noise, _SUFFICIENT_DECREASE * length * fall + noise
        )
        return ~(value <= allowed) & (length > shortest)

    def shorten(trial: tuple[Array, Array]) -> tuple[Array, Array]:
        # A step that fails at a hundredth of its length is far too long, so it shrinks faster.
        length = trial[0] / jnp.where(trial[0] > 1e-2, 2, 4).astype(noise.dtype)
        return length, problem.objective(problem.fit.between(start, end, length))

    first = (jnp.full_like(noise, 2 * longest), jnp.full_like(noise, jnp.inf))
    length, value = while_loop(rejected, shorten, first)
    accepted = length > shortest
    moved = (length, problem.fit.between(start, end, length), value)
    return select(accepted, moved, (jnp.zeros_like(length), start, objective))
