"""The stopping rule under a ridge, which bounds whatever gain the Hessian cannot resolve.

If the slopes that the Newton step predicts are dual feasible, the duality gap is about the step's
gain, plus rᵀQ⁻¹r/2 for the gradient r that damping left unsolved. No search for flat directions is
needed, and a program that does without it compiles in half the time.
"""

from jax import Array

from radojax._backend import FALSE, HESSIAN_ROUNDING, TRUE, dot, eps, ops, ratio, xp
from radojax._problems import FactoredHessian, Point, Problem, RowFit
from radojax.solvers.stopping._certificate import NEAR
from radojax.solvers.stopping._model import residual_of
from radojax.solvers.stopping._optimality import Optimality


def check_gap(
    problem: Problem,
    start: Point,
    target: Point,
    gain: Array,
    objective: Array,
    hessian: FactoredHessian,
    tol: Array,
    seeks_rays: bool,
) -> tuple[Optimality, Array]:
    """The verdict at the start of a Newton step, and whether it needed the ridge's bound.

    `seeks_rays` is False if the problem is known to have a minimiser.
    """
    fit, scale = problem.fit, problem.scale(objective)
    estimate = residual_of(gain, scale) + 0 * objective
    follows = TRUE
    if not fit.pair.facts.quadratic:
        follows = ops.only_if(
            estimate <= xp.maximum(tol, NEAR),
            lambda end: fit.is_dual_feasible(start, end, xp.ones_like(tol)),
            target,
            follows,
        )
    is_rough = hessian.pivots.min() < 100 * HESSIAN_ROUNDING * eps(tol)
    seeks_rays = seeks_rays and fit.may_be_unbounded

    def investigate(theta: Array) -> tuple[Array, Array | None]:
        hidden = _hidden_gain(problem, start, theta - start.theta, hessian)
        return xp.where(is_rough, hidden, 0), _ray(problem, theta) if seeks_rays else None

    suspect = is_rough & (estimate <= tol)
    if seeks_rays:  # Far along a ray the slopes underflow, so a zero gain is suspect too.
        suspect |= ~follows | (gain <= eps(tol) ** 3 * scale) | problem.has_vanished(objective)
    nothing = xp.zeros_like(gain), xp.zeros_like(start.theta) if seeks_rays else None
    hidden, ray = ops.only_if(suspect, investigate, target.theta, nothing)
    residual = xp.where(follows, residual_of(gain + xp.minimum(hidden, scale), scale), 1)
    check = Optimality(
        residual=residual,
        converged=follows & (residual <= tol),
        no_solution=FALSE if ray is None else (ray != 0).any(),
        estimate=estimate,
        noise=problem.noise(start.theta, objective, hessian.diagonal),
        ray=ray,
        stalled=~follows & (estimate < eps(tol) ** 1.5),
    )
    return check, hidden > 0


def _hidden_gain(problem: Problem, point: Point, step: Array, hessian: FactoredHessian) -> Array:
    """A bound on the gain that the step missed, in the directions where damping set its length."""
    fit, ridge, damping = problem.fit, problem.penalty.quadratic, hessian.excess
    assert isinstance(fit, RowFit)
    unsolved = damping * step
    # Two turns of inverse iteration leave the flattest directions in which there is a gradient.
    flat = hessian.solve(unsolved)
    flat = ratio(flat, xp.abs(flat).max())
    flat -= hessian.solve(fit.hessian_product(point)(flat) + ridge * flat)
    flat = problem.without_shifts(flat)
    change = fit.margins(flat)
    energy = fit.curvature_along(point.margins, change) + dot(ridge * flat, flat)
    is_resolved = energy >= 16 * dot(damping * flat, flat)
    # Columns that are collinear to within the rounding of their entries count as exactly so.
    moved = fit.layout.largest(xp.where(fit.weights > 0, xp.abs(change).T, 0).max())
    is_null = moved <= 4 * eps(flat) * xp.abs(flat).sum()
    # The intercept has no ridge, but a flat direction through it must also move columns that have
    # one. The factor of 4 allows for that.
    bound = xp.where((ridge > 0).any(), 4 * ratio(unsolved * unsolved, ridge).sum(), xp.inf)
    return xp.where(is_resolved | is_null, 0, bound)


def _ray(problem: Problem, theta: Array) -> Array:
    """The unpenalised part of θ, if the loss has no minimiser along it; or else zeros."""
    fit, is_free = problem.fit, problem.penalty.quadratic == 0
    ray = xp.where(is_free, theta, 0)
    if fit.num_scores > 1:  # With one free column, only one class's weight need tend to −∞.
        ray = xp.where(is_free.all(), ray, xp.where(ray == ray.min(), ray, 0))
    return xp.where(fit.is_unbounded_along(fit.at(ray), xp.zeros((), ray.dtype)), ray, 0)
