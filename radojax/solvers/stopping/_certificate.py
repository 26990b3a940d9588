"""When a small Newton gain proves that a fit has ended, and when there is no minimiser.

The model's gain bounds the true one if the slopes that it predicts are dual feasible, and if no
direction's curvature is below what the factorisation resolves. Where either is in doubt, the
suspect directions are measured on the data itself. That also finds any ray along which the
objective has no minimiser.
"""

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple, cast

from jax import Array

from radojax._backend import TRUE, dot, eps, ops, ratio, xp
from radojax._problems import Point, Preconditioner, Problem
from radojax.solvers.stopping._model import Model, penalty_curvature, residual_of
from radojax.solvers.stopping._optimality import Optimality

# Dual feasibility is tested only below this residual, since far from the optimum it would always
# fail.
NEAR = 1e-2


class RaySearch(enum.Enum):
    """Where a direction with no minimiser is sought."""

    NOWHERE = "the problem is known to have a minimiser"
    IN_FREE_WEIGHTS = "under a ridge, only θ's unpenalised part can be one"
    EVERYWHERE = "along θ, the step, and the flattest directions near those"


class NewtonStep(NamedTuple):
    """A model at a point, and how far it can be trusted.

    Attributes:
        point: where it was made.
        objective: the objective there.
        probe: the point up to which the model is tested.
        solve: applies the model's inverse Hessian, or something near it.
        overestimate: as in `Derivatives`.
        conclusive: likewise.
        best: whether the Hessian is the best on offer.
        preconditioner: that of a matrix-free model, which a method may take over.
    """

    point: Point
    objective: Array
    model: Model
    probe: Point
    solve: Callable[[Array], Array]
    overestimate: Array | float = 1.0
    conclusive: Array | bool = True
    best: Array | bool = True
    preconditioner: Preconditioner | None = None


def check_optimality(
    problem: Problem,
    newton_step: NewtonStep,
    tol: Array,
    rays: RaySearch,
    needs_theta: bool = False,
) -> tuple[Optimality, Array]:
    """The verdict, and whether the model is in doubt.

    A derivative `needs_theta` itself, and not only a low objective. Under a ridge, a gap bounds θ
    too, so a direction that the model cannot resolve is then charged the ridge's whole bound.
    """
    fit, (point, objective, model, probe) = problem.fit, newton_step[:4]
    rays = rays if fit.may_be_unbounded else RaySearch.NOWHERE
    scale = problem.scale(objective)
    estimate = residual_of(model.gain, scale)
    near = estimate <= xp.maximum(tol, NEAR)
    follows = TRUE
    if not fit.pair.facts.quadratic:
        test = functools.partial(
            fit.is_dual_feasible, point, overestimate=cast(Array, newton_step.overestimate)
        )
        follows = ops.only_if(near, test, probe, follows)
    leaves_model = near & ~follows
    suspect = model.damped | (estimate <= tol) & model.ill_conditioned
    if (
        rays is RaySearch.IN_FREE_WEIGHTS
    ):  # Far along a ray the slopes underflow, and the gain is 0.
        suspect |= leaves_model | problem.has_vanished(objective) | (estimate <= eps(tol) ** 1.5)
    elif rays is RaySearch.EVERYWHERE:
        # A step with large penalised entries cannot be a ray; it is crossing an outlier's tail.
        step = _unit_rows((probe.theta - point.theta)[None])[0]
        is_free = problem.penalty.growth(xp.where(xp.abs(step) > 0.1, step, 0)) == 0
        suspect |= (leaves_model | problem.has_vanished(objective)) & is_free
    doubtful = suspect | leaves_model

    def investigate(model: Model) -> tuple[Array, Array]:
        return _measure_flat_directions(
            problem, newton_step._replace(model=model), rays, needs_theta
        )

    hidden, ray = xp.zeros_like(scale), xp.zeros_like(point.theta)
    investigated = suspect & newton_step.best
    hidden, ray = ops.only_if(investigated, investigate, model, (hidden, ray))
    if rays is RaySearch.EVERYWHERE:
        ray = xp.where(
            fit.is_unbounded_along(probe, problem.penalty.growth(probe.theta)), probe.theta, ray
        )
    no_solution = (ray != 0).any()

    has_hidden_tail = hidden == xp.inf
    residual = residual_of(model.gain + xp.where(has_hidden_tail, scale, hidden), scale)
    sound = follows & ~model.underflowed & (investigated | ~doubtful) & newton_step.conclusive
    # Stop on an exponential tail: further along it the slopes would underflow to 0 and look like a
    # minimum.
    stalled = xp.where(follows, has_hidden_tail & (estimate <= tol), estimate < eps(scale) ** 1.5)
    check = Optimality(
        # A residual of 1 claims only that the objective is within its own size of the optimum.
        residual=xp.where(sound & ~no_solution | ~near, residual, xp.maximum(residual, 1)),
        converged=sound & (residual <= tol),
        no_solution=no_solution,
        estimate=estimate + 0 * objective,
        noise=problem.noise(point.theta, objective, model.curvature),
        ray=ray,
        stalled=stalled,
    )
    return check, doubtful


def _measure_flat_directions(
    problem: Problem, newton_step: NewtonStep, rays: RaySearch, needs_theta: bool
) -> tuple[Array, Array]:
    """The gain in directions too flat for the model, and an unbounded direction or zeros.

    The gain is infinite if those directions lie on an exponential tail, where no bound holds.
    """
    fit, penalty, (point, objective, model, probe) = problem.fit, problem.penalty, newton_step[:4]
    # An estimated Hessian may be half the true one, so its corrections are shortened and repeated.
    turns, length = (24, 0.75) if fit.hessian_is_sampled else (4, 1.0)

    def flatten(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        """One step of inverse iteration, which removes the well-curved part of each direction."""
        directions = _unit_rows(state[0])
        products, energies = fit.dual_feasible_products(point, probe, directions)
        ridge = ops.vectorized_map(penalty.apply, directions)
        flatter = directions - length * ops.vectorized_map(newton_step.solve, products + ridge)
        return flatter, directions, energies + (ridge * directions).sum(1), state[3] + 1

    suspects = [newton_step.solve(model.model_gradient)]
    # Look for a ray along the Newton step, and along θ: once the separated rows' curvature
    # underflows, only θ shows it.
    if rays is RaySearch.EVERYWHERE:
        suspects += [probe.theta - point.theta, point.theta]
    start = xp.stack(suspects)
    state = (start, start, start[:, 0], xp.int32(0))
    flatter, directions, energies, _ = ops.while_loop(
        lambda state: state[3] <= turns, flatten, state
    )

    flat, energy = directions[0], energies[0]
    # Columns that are collinear to within the rounding of their entries count as exactly so.
    entry_rounding = 1 if problem.entry_rounding is None else problem.entry_rounding
    rounding = 2 * eps(flat) * entry_rounding * flat
    least = dot(model.curvature, rounding * rounding)
    is_real = energy > least
    if penalty.rest is not None:
        energy = energy + dot(
            penalty_curvature(model.gradient, problem.scale(objective)), flat * flat
        )
    slope = xp.where(is_real, dot(model.model_gradient, flat), 0)
    hidden = ratio(slope * slope, energy)
    if needs_theta:
        # The intercept has no ridge, but a flat direction through it must also move columns that
        # have one, which the factor of 4 allows for.
        bound = 4 * ratio(model.model_gradient**2, penalty.quadratic).sum()
        is_seen = energy - dot(flat, penalty.apply(flat)) > least
        hidden = xp.where(
            is_seen & (xp.abs(flatter).max() > 1 / 16), xp.maximum(bound, hidden), hidden
        )
    if rays is RaySearch.NOWHERE:
        return hidden, xp.zeros_like(flat)

    # Damping shortens a step enough to pass the feasibility test on an exponential tail, so the
    # undamped step is tested too.
    undamped = fit.toward(point, probe.theta - ratio(slope, energy) * flat, likely_length=0)
    follows = fit.is_dual_feasible(point, undamped, xp.ones_like(energy))
    hidden = xp.where(follows, hidden, xp.inf)
    if rays is RaySearch.IN_FREE_WEIGHTS:
        return hidden, _free_ray(problem, probe.theta)

    # A ray must be exactly 0 in every penalised entry. Small entries may be rounding errors or
    # real, so two thresholds are tried.
    cuts = (64 * eps(flat), eps(flat) ** 0.5)
    tried = xp.concatenate([xp.where(xp.abs(directions[1:]) > c, directions[1:], 0) for c in cuts])
    proved = fit.is_unbounded_along_each(tried, ops.vectorized_map(penalty.growth, tried))
    return hidden, xp.where(proved.any(), tried[proved.argmax()], 0)


def _free_ray(problem: Problem, theta: Array) -> Array:
    """The unpenalised part of θ, if the loss has no minimiser along it; or else zeros."""
    fit, is_free = problem.fit, problem.penalty.quadratic == 0
    ray = xp.where(is_free, theta, 0)
    if fit.num_scores > 1:  # With one free column, only one class's weight need tend to −∞.
        ray = xp.where(is_free.all(), ray, xp.where(ray == ray.min(), ray, 0))
    return xp.where(fit.is_unbounded_along(fit.at(ray), xp.zeros((), ray.dtype)), ray, 0)


def _unit_rows(rows: Array) -> Array:
    return ratio(rows, xp.abs(rows).max(1, keepdims=True))
