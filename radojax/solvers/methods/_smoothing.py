"""An SVM from sums alone, by Newton steps on a smoothed hinge whose temperature falls."""

import dataclasses
from typing import NamedTuple, cast

from jax import Array

from radojax._backend import FALSE, dot, eps, ratio, xp
from radojax._problems import ExampleFit, Problem
from radojax.solvers.core import Method
from radojax.solvers.methods._newton import Newton, NewtonState
from radojax.solvers.stopping import Optimality, RaySearch, check_optimality

# The temperature is divided by the first number once the Newton gain is below the second number
# times the smoothing error.
_COOLING, _CENTRED = 4, 0.1

# Only rows near the kink contribute curvature, so the Hessian can be nearly singular. As in
# Levenberg and Marquardt's method, a short step raises the damping tenfold and a full step lowers
# it, within this range.
_LEAST_DAMPING, _SOME_DAMPING, _MOST_DAMPING = 1e-11, 1e-4, 1.0

_NEWTON = Newton(RaySearch.NOWHERE)


class _State(NamedTuple):
    newton: NewtonState
    objective: Array
    lower_bound: Array
    temperature: Array
    damping: Array
    cools: Array

    @property
    def theta(self) -> Array:
        return self.newton.theta


@dataclasses.dataclass(frozen=True)
class Smoothing(Method[Problem, _State]):
    """Its residual is a relative duality gap, whose dual point is the one that a step predicts."""

    name, patience = "smoothing", 16

    def init(self, problem: Problem, theta: Array) -> _State:
        start = xp.abs(_kinked(problem).margin) / problem.fit.mu
        temperature = xp.where(start == 0, 1, start)
        newton = _NEWTON.init(_smoothed(problem, temperature), theta)
        newton = newton._replace(sample_share=xp.ones_like(newton.sample_share))
        objective = problem.objective(newton.point)
        zero = xp.zeros_like(objective)
        return _State(newton, objective, zero, temperature, zero + _LEAST_DAMPING, FALSE)

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        smooth = _smoothed(problem, state.temperature)
        # The dual point is feasible only as far as the model is solved, so it is solved tightly.
        newton_step, newton = _NEWTON.examine(smooth, state.newton, tol / 100, state.damping)
        point = newton.point
        target = newton.target
        model = newton_step.model
        penalty = problem.penalty
        bounds = _kinked(smooth).hinge_bounds(point, target)

        # The predicted slopes give a linear lower bound on the hinge. The target minimises that
        # bound plus the penalty, up to the residual gradient, which `slack` pays for.
        model_gradient, step = model.model_gradient, target.theta - point.theta
        if smooth.fit.hessian_is_sampled:  # The slopes move by the true curvature instead.
            true_change = smooth.fit.dual_feasible_products(point, target, step[None])[0][0]
            assert newton.derivatives is not None
            model_gradient = model_gradient + true_change - dot(newton.derivatives.hessian, step)
        slack = dot(xp.abs(model_gradient), xp.abs(target.theta))
        lower = bounds.predicted + penalty(target.theta) - slack
        feasible = check_optimality(smooth, newton_step, xp.sqrt(tol), RaySearch.NOWHERE)[
            0
        ].converged
        lower = xp.maximum(state.lower_bound, xp.where(feasible, lower, 0))
        scale = problem.scale(state.objective)
        gap = ratio(xp.maximum(state.objective - lower, 0), scale)

        smoothing_error = state.objective - penalty(point.theta) - bounds.tangent
        # Once the smoothing error is below the tolerance, cooling stops and only the dual bound
        # still has to improve.
        worthwhile = smoothing_error > xp.maximum(0.9 * tol, 10 * eps(tol)) * scale
        cools = worthwhile & (model.gain < _CENTRED * smoothing_error)
        estimate = ratio(xp.abs(smoothing_error) + xp.abs(model.gain), scale) + 0 * state.objective
        check = Optimality(gap, gap <= tol, FALSE, estimate, newton.noise)
        return check, state._replace(newton=newton, lower_bound=lower, cools=cools)

    def step(self, problem: Problem, state: _State) -> _State:
        newton = _NEWTON.step(_smoothed(problem, state.temperature), state.newton)
        temperature = xp.where(state.cools, state.temperature / _COOLING, state.temperature)
        objective = problem.objective(newton.point)
        raised = xp.clip(10 * state.damping, _SOME_DAMPING, _MOST_DAMPING)
        damping = xp.where(newton.length < 0.25, raised, state.damping)
        damping = xp.where(newton.length == 1, xp.maximum(damping / 10, _LEAST_DAMPING), damping)
        return state._replace(
            newton=newton, objective=objective, temperature=temperature, damping=damping
        )


def _smoothed(problem: Problem, temperature: Array) -> Problem:
    return problem._replace(fit=_kinked(problem).smoothed(temperature))


def _kinked(problem: Problem) -> ExampleFit:
    """The fit, which may also be a remote one with the same methods."""
    return cast(ExampleFit, problem.fit)
