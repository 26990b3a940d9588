"""Newton's method for a smooth loss with a ridge. A quadratic loss needs one factor in all."""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, dot, xp
from radojax._problems import FactoredHessian, LinearSolve, Point, Problem, factored_hessian
from radojax.solvers.core import Method
from radojax.solvers.methods._line_search import FAR, line_search
from radojax.solvers.stopping import Optimality, boldest_curvature, check_gap


class _State(NamedTuple):
    """An iterate and the step from it. `hessian` is None unless it is the same everywhere."""

    point: Point
    objective: Array
    hessian: FactoredHessian | None
    target: Point
    slope: Array
    noise: Array
    longest: Array
    rests_on_gap: Array

    @property
    def theta(self) -> Array:
        return self.point.theta


@dataclasses.dataclass(frozen=True)
class RidgeNewton(Method[Problem, _State]):
    """`Newton` without what such a problem cannot need: a prox, samples, or a search for rays.

    Attributes:
        seeks_rays: False if the problem is known to have a minimiser.
    """

    seeks_rays: bool
    linear_solve: LinearSolve

    name = "newton"

    most_steps = 1000  # On an exponential tail, some hundreds take the slopes past any float.

    def init(self, problem: Problem, theta: Array) -> _State:
        point, zero = problem.fit.at(theta), xp.zeros((), theta.dtype)
        hessian = (
            factored_hessian(problem, point, self.linear_solve)
            if problem.fit.pair.facts.quadratic
            else None
        )
        return _State(point, problem.objective(point), hessian, point, zero, zero, zero, FALSE)

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        fit, (point, objective, hessian, *_) = problem.margin_fit, state
        gradient = problem.without_shifts(fit.gradient(point) + problem.penalty.apply(point.theta))
        if hessian is None:
            least = boldest_curvature(gradient, problem.scale(objective))
            hessian = factored_hessian(problem, point, self.linear_solve, least)
        step = problem.without_shifts(-hessian.solve(gradient))
        target, slope = fit.at(point.theta + step), dot(gradient, step)
        check, rests_on_gap = check_gap(
            problem, point, target, -slope, objective, hessian, tol, self.seeks_rays
        )
        longest = xp.where(check.residual > FAR, 2, xp.ones_like(tol))
        return check, state._replace(
            target=target,
            slope=slope,
            noise=check.noise,
            longest=longest,
            rests_on_gap=rests_on_gap,
        )

    def step(self, problem: Problem, state: _State) -> _State:
        point, objective, _, target, slope, noise, longest, _ = state
        if problem.fit.pair.facts.quadratic:
            return state._replace(point=target, objective=problem.objective(target))
        _, point, objective = line_search(problem, point, objective, target, slope, noise, longest)
        return state._replace(point=point, objective=objective)
