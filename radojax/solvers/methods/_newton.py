"""Proximal Newton with a backtracking line search."""

import dataclasses
import functools
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, TRUE, ops, xp
from radojax._problems import (
    Derivatives,
    FactoredHessian,
    LinearSolve,
    Point,
    Problem,
    factored_hessian,
)
from radojax.solvers.core import Method, Optimum, smooth_optimum
from radojax.solvers.methods._line_search import FAR, line_search
from radojax.solvers.stopping import (
    NewtonStep,
    Optimality,
    RaySearch,
    boldest_curvature,
    check_optimality,
    dense_model,
    factored_model,
    residual_of,
)

# With a sampled Hessian within 50% of the true one, each step halves the residual and needs at most
# one backtrack. A slower fall, or a shorter step, means that the sample is too small.
_SLOW, _SHORT = 0.6, 0.2


class NewtonState(NamedTuple):
    """An iterate, the derivatives there if they are `known` or a factor, and the step from it."""

    point: Point
    objective: Array
    factor: FactoredHessian | None
    derivatives: Derivatives | None
    known: Array
    sample_share: Array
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
class Newton(Method[Problem, NewtonState]):
    """Newton's method with exact gradients, and a subsampled Hessian while that makes progress.

    Attributes:
        linear_solve: how the rows' exact Hessian is factored, under a ridge. With None, the fit
            supplies a matrix, which may be an estimate or come from other sites.
        needs_theta: as in `check_optimality`.
    """

    rays: RaySearch
    linear_solve: LinearSolve | None = None
    needs_theta: bool = False

    name = "newton"

    def init(self, problem: Problem, theta: Array) -> NewtonState:
        point, zero, factor, blank = problem.fit.at(theta), xp.zeros((), theta.dtype), None, None
        if (how := self.linear_solve) is None:
            blank = Derivatives(zero, theta, xp.zeros((len(theta),) * 2, theta.dtype), zero, FALSE)
        elif how is LinearSolve.SHARED:
            factor = factored_hessian(problem, point, how)
        else:
            factor = ops.placeholder(lambda at: factored_hessian(problem, at, how, theta), point)
        return NewtonState(
            point=point,
            objective=zero if how is None else problem.objective(point),
            factor=factor,
            derivatives=blank,
            known=FALSE,
            sample_share=zero + problem.fit.first_sample_share(),
            steps=xp.int32(0),
            target=point,
            slope=zero,
            noise=zero,
            estimate=zero + xp.inf,
            doubted=FALSE,
            length=zero + 1,
        )

    def resume(self, problem: Problem, state: NewtonState) -> NewtonState:
        if self.linear_solve is not None:
            return self.init(problem, state.theta)
        # The loss is the same, so its derivatives still hold.
        return state._replace(estimate=xp.full_like(state.estimate, xp.inf))

    def check(
        self, problem: Problem, state: NewtonState, tol: Array
    ) -> tuple[Optimality, NewtonState]:
        newton_step, state = self.examine(problem, state, tol)
        check, doubtful = check_optimality(problem, newton_step, tol, self.rays, self.needs_theta)
        state = state._replace(
            length=self._first_length(problem, check.estimate, doubtful) * state.length
        )
        if self.linear_solve is not None:
            return check, state
        # Slow progress doubles the Hessian's sample. The exact Hessian is used after two doubtful
        # models in a row, or when only the sampling stands in the way of a verdict.
        sample_share = xp.where(check.estimate > _SLOW * state.estimate, 2, 1) * state.sample_share
        waits = (check.estimate <= tol) & ~xp.asarray(newton_step.conclusive)
        sample_share = xp.where(doubtful & state.doubted | waits, 1, sample_share)
        return check, state._replace(
            estimate=check.estimate, sample_share=sample_share, doubted=doubtful
        )

    def _first_length(self, problem: Problem, estimate: Array, doubtful: Array = FALSE) -> Array:
        """The multiple of the model's step to try first."""
        # A double step is not tried with a prox, whose zeros and constraints it would lose.
        may_double = problem.penalty.rest is None and not problem.fit.pair.facts.quadratic
        return xp.where(may_double & ((estimate > FAR) | doubtful), 2, 1)

    def examine(
        self, problem: Problem, state: NewtonState, tol: Array, damping: Array | None = None
    ) -> tuple[NewtonStep, NewtonState]:
        """The model at the iterate, and the state with its step. `damping` is `dense_model`'s."""
        fit, point, derivatives = problem.fit, state.point, state.derivatives
        if (how := self.linear_solve) is not None:
            objective, factor = state.objective, state.factor
            gradient = problem.margin_fit.gradient(point) + problem.penalty.apply(point.theta)
            if factor is None or how is not LinearSolve.SHARED:
                least = boldest_curvature(gradient, problem.scale(objective))
                factor = factored_hessian(problem, point, how, least)
            model = factored_model(problem, point.theta, gradient, factor)
            target, state = fit.at(model.target), state._replace(factor=factor)
            newton_step = NewtonStep(
                point, objective, model, target, functools.partial(factor.solve_for, problem)
            )
        else:
            assert derivatives is not None
            arguments = (point, state.sample_share, state.steps)
            derivatives = ops.only_if(
                ~state.known, lambda a: fit.derivatives(*a), arguments, derivatives
            )
            loss, gradient, hessian, overestimate, conclusive = derivatives
            objective = loss + problem.penalty(point.theta)
            scale = problem.scale(objective)
            model, whole = dense_model(
                point.theta, gradient, problem.pinned(hessian), problem.penalty, scale, tol, damping
            )
            estimate = residual_of(model.gain, scale)
            likely_length = xp.where(estimate > tol, self._first_length(problem, estimate), 0)
            target = fit.toward(point, model.target, likely_length)
            best = state.sample_share >= 1
            newton_step = NewtonStep(
                point, objective, model, target, whole.solve, overestimate, conclusive, best
            )
        return newton_step, state._replace(
            objective=objective,
            derivatives=derivatives,
            known=TRUE,
            target=target,
            slope=model.slope,
            length=xp.ones_like(objective),
            noise=problem.noise(point.theta, objective, model.curvature),
        )

    def step(self, problem: Problem, state: NewtonState) -> NewtonState:
        if self.linear_solve is LinearSolve.SHARED:  # The model is the objective itself.
            return state._replace(point=state.target, objective=problem.objective(state.target))
        first = problem.fit.trusted_length(state.point, state.target, state.slope, state.length)
        length, point, objective = line_search(
            problem, state.point, state.objective, state.target, state.slope, state.noise, first
        )
        moved = state._replace(point=point, objective=objective)
        if self.linear_solve is not None:
            return moved
        sample_share = xp.minimum(xp.where(length < 1, 2, 1) * state.sample_share, 1)
        sample_share = xp.where(length < _SHORT, 1, sample_share)
        return moved._replace(
            known=FALSE, sample_share=sample_share, steps=state.steps + 1, length=length
        )

    def optimum(self, problem: Problem, state: NewtonState, valid: Array) -> Optimum:
        return smooth_optimum(problem, state, valid, LinearSolve.WHOLE, state.factor)
