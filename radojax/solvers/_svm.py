"""The support vector machine, by Newton steps on a loss whose kink is softened less and less."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from radojax._ground import dot, eps, ratio
from radojax._problems import Problem
from radojax.solvers._certificate import Scrutiny, judge
from radojax.solvers._driver import Finding, Method
from radojax.solvers._newton import Newton, NewtonState

# The temperature falls by this factor once the Newton gain is this share of what softening costs.
_COOLING, _CENTRED = 4, 0.1

# Only the rows near the kink curve the loss, and too few of them leave it flat in some direction.
# So a step that is cut short raises the damping tenfold, and a whole one lowers it, in this range.
_LEAST_CAUTION, _SOME_CAUTION, _MOST_CAUTION = 1e-11, 1e-4, 1.0


class _State(NamedTuple):
    newton: NewtonState
    objective: Array
    lower_bound: Array
    temperature: Array
    caution: Array
    cools: Array

    @property
    def theta(self) -> Array:
        return self.newton.theta


@dataclasses.dataclass(frozen=True)
class Softening(Method):
    """Its residual is a relative duality gap, whose dual point is the one that a step predicts."""

    newton: Newton

    patience = 16

    def init(self, problem: Any, theta: Array) -> _State:
        start = jnp.abs(problem.fit.margin) / problem.fit.mu
        temperature = jnp.where(start == 0, 1, start)
        newton = self.newton.init(_softened(problem, temperature), theta)
        newton = newton._replace(effort=jnp.ones_like(newton.effort))
        objective = problem.objective(newton.point)
        zero = jnp.zeros_like(objective)
        return _State(newton, objective, zero, temperature, zero + _LEAST_CAUTION, jnp.array(False))

    def residual(self, problem: Problem, state: _State, tol: Array) -> tuple[Finding, _State]:
        soft = _softened(problem, state.temperature)
        # The dual point is feasible only as far as the model is solved, so it is solved tightly.
        evidence, newton = self.newton.examine(soft, state.newton, tol / 100, state.caution)
        point, target, model, penalty = newton.point, newton.target, evidence.model, problem.penalty
        bounds = soft.fit.hinge_bounds(point, target)

        # With the predicted slopes the loss is at least linear, and the target minimises that
        # plus the penalty, but for the gradient that is left there.
        unbalanced, step = model.unbalanced, target.theta - point.theta
        if soft.fit.hessian_is_sampled:  # The slopes move by the true curvature, not the sample's.
            true_change = soft.fit.settled_products(point, target, step[None])[0][0]
            unbalanced += true_change - dot(newton.derivatives.hessian, step)
        slack = dot(jnp.abs(unbalanced), jnp.abs(target.theta))
        lower = bounds.predicted + penalty(target.theta) - slack
        feasible = judge(soft, evidence, jnp.sqrt(tol), Scrutiny(seeks_rays=False))[0].converged
        lower = jnp.maximum(state.lower_bound, jnp.where(feasible, lower, 0))
        scale = problem.scale(state.objective)
        gap = ratio(jnp.maximum(state.objective - lower, 0), scale)

        softening_cost = state.objective - penalty(point.theta) - bounds.tangent
        # Once softening costs less than the tolerance, only the dual point has to catch up.
        worthwhile = softening_cost > jnp.maximum(0.9 * tol, 10 * eps(tol)) * scale
        cools = worthwhile & (model.gain < _CENTRED * softening_cost)
        estimate = ratio(jnp.abs(softening_cost) + jnp.abs(model.gain), scale) + 0 * state.objective
        finding = Finding(gap, gap <= tol, jnp.array(False), estimate, newton.noise)
        return finding, state._replace(newton=newton, lower_bound=lower, cools=cools)

    def step(self, problem: Problem, state: _State) -> _State:
        newton = self.newton.step(_softened(problem, state.temperature), state.newton)
        temperature = jnp.where(state.cools, state.temperature / _COOLING, state.temperature)
        objective = problem.objective(newton.point)
        raised = jnp.clip(10 * state.caution, _SOME_CAUTION, _MOST_CAUTION)
        caution = jnp.where(newton.length < 0.25, raised, state.caution)
        caution = jnp.where(newton.length == 1, jnp.maximum(caution / 10, _LEAST_CAUTION), caution)
        return state._replace(
            newton=newton, objective=objective, temperature=temperature, caution=caution
        )


class _Zero(NamedTuple):
    theta: Array
    objective: Array


@dataclasses.dataclass(frozen=True)
class AtZero(Method):
    """For a loss that is at least 0 and vanishes at θ = 0, as every penalty does."""

    def init(self, problem: Problem, theta: Array) -> _Zero:
        zero = jnp.zeros_like(theta)
        return _Zero(zero, problem.objective(problem.fit.at(zero)))

    def residual(self, problem: Problem, state: _Zero, tol: Array) -> tuple[Finding, _Zero]:
        gap = state.objective
        return Finding(gap, gap <= tol, jnp.array(False), gap, gap, futile=jnp.array(True)), state

    def step(self, problem: Problem, state: _Zero) -> _Zero:
        return state


def _softened(problem: Any, temperature: Array) -> Any:
    return problem._replace(fit=problem.fit.softened(temperature))
