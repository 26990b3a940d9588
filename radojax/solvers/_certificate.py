"""When a small Newton gain proves that a fit has ended, and when there is no minimiser.

The model's gain bounds the true one if the slopes that it predicts are dual feasible, and if no
direction is too flat for it to see. Where either is in doubt, the doubtful directions are measured
on the data itself. That also finds the rays along which the objective falls for ever.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._ground import dot, eps, only_if, ratio, while_loop
from radojax._problems import Point, Problem
from radojax.solvers._driver import Finding
from radojax.solvers._model import Model, penalty_curvature, residual_of

# Far from the optimum no step follows the model, so that is tested only below this residual.
_NEAR = 1e-2


class Scrutiny(NamedTuple):
    """How far a finding looks.

    Attributes:
        seeks_rays: False if the problem is known to have a minimiser.
        investigates: if False, a doubt that stands in the way of a verdict ends the run instead.
            That compiles faster, for a caller who then runs again in full.
    """

    seeks_rays: bool = True
    investigates: bool = True


class Evidence(NamedTuple):
    """A model at a point, and how far it can be trusted.

    Attributes:
        point: where it was made.
        objective: the objective there.
        probe: the point up to which the model is tested.
        solve: applies the model's inverse Hessian, or something near it.
        overweight: as in `Derivatives`.
        conclusive: likewise.
        best: whether the Hessian is the best on offer.
    """

    point: Point
    objective: Array
    model: Model
    probe: Point
    solve: Callable[[Array], Array]
    overweight: Any = 1.0
    conclusive: Any = True
    best: Any = True


def judge(
    problem: Problem, evidence: Evidence, tol: Array, scrutiny: Scrutiny
) -> tuple[Finding, Array]:
    """The finding, and whether the model is in doubt."""
    fit, (point, objective, model, probe) = problem.fit, evidence[:4]
    seeks_rays = scrutiny.seeks_rays and fit.may_fall_for_ever
    scale = problem.scale(objective)
    estimate = residual_of(model.gain, scale)
    near = estimate <= jnp.maximum(tol, _NEAR)
    follows = jnp.array(True)
    if not fit.pair.facts.quadratic:
        test = functools.partial(fit.follows_model, point, overweight=evidence.overweight)
        follows = only_if(near, test, probe, follows)
    strays = near & ~follows
    suspect = model.damped | (estimate <= tol) & model.blurred
    if seeks_rays:  # A step that is mostly penalised follows an outlier's tail, not a ray.
        step = _unit_rows((probe.theta - point.theta)[None])[0]
        suspect |= strays & (problem.penalty.growth(jnp.where(jnp.abs(step) > 0.1, step, 0)) == 0)
    doubtful = suspect | strays

    def investigate(model: Model) -> tuple[Array, Array]:
        return _investigate(problem, evidence._replace(model=model), seeks_rays)

    hidden, ray = jnp.zeros_like(scale), jnp.zeros_like(point.theta)
    investigated = suspect & evidence.best & scrutiny.investigates
    if scrutiny.investigates:
        hidden, ray = only_if(investigated, investigate, model, (hidden, ray))
    if seeks_rays:
        ray = jnp.where(
            fit.falls_along(probe, problem.penalty.growth(probe.theta)), probe.theta, ray
        )
    hopeless = (ray != 0).any()

    has_hidden_tail = hidden == jnp.inf
    residual = residual_of(model.gain + jnp.where(has_hidden_tail, scale, hidden), scale)
    sound = follows & ~model.underflowed & (investigated | ~doubtful) & evidence.conclusive
    # Further down an exponential tail, the slopes would underflow and look like a minimum.
    futile = jnp.where(follows, has_hidden_tail & (estimate <= tol), estimate < eps(scale) ** 1.5)
    if not scrutiny.investigates:
        futile |= suspect & (estimate <= tol)
    finding = Finding(
        # A residual of 1 claims only that the objective is within its own size of the optimum.
        residual=jnp.where(sound & ~hopeless | ~near, residual, jnp.maximum(residual, 1)),
        converged=sound & (residual <= tol),
        hopeless=hopeless,
        estimate=estimate + 0 * objective,
        noise=problem.noise(point.theta, objective, model.curvature),
        ray=ray,
        futile=futile,
    )
    return finding, doubtful


def _investigate(problem: Problem, evidence: Evidence, seeks_rays: bool) -> tuple[Array, Array]:
    """The gain that hides below the model's resolution, and a ray with no minimiser or zeros.

    The gain is infinite if an exponential tail hides there.
    """
    fit, penalty, (point, objective, model, probe) = problem.fit, problem.penalty, evidence[:4]
    # An estimated Hessian may be half the true one, so its corrections are shortened and repeated.
    turns, length = (24, 0.75) if fit.hessian_is_sampled else (4, 1.0)

    def flatten(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        """Takes out of each direction the part on which the settled rows and the ridge curve."""
        directions = _unit_rows(state[0])
        products, energies = fit.settled_products(point, probe, directions)
        ridge = jax.vmap(penalty.apply)(directions)
        flatter = directions - length * _each(evidence.solve, products + ridge)
        return flatter, directions, energies + (ridge * directions).sum(1), state[3] + 1

    suspects = [evidence.solve(model.unbalanced)]
    if seeks_rays:  # The step points along a ray until its rows saturate; by then, θ does.
        suspects += [probe.theta - point.theta, point.theta]
    start = jnp.stack(suspects)
    state = (start, start, start[:, 0], jnp.int32(0))
    _, directions, energies, _ = while_loop(lambda state: state[3] <= turns, flatten, state)

    flat, energy = directions[0], energies[0]
    # Columns that are collinear to within the rounding of their entries count as exactly so.
    is_real = energy > (2 * eps(flat)) ** 2 * dot(model.curvature, flat * flat)
    if penalty.rest is not None:
        energy += dot(penalty_curvature(model.gradient, problem.scale(objective)), flat * flat)
    slope = jnp.where(is_real, dot(model.unbalanced, flat), 0)
    hidden = ratio(slope * slope, energy)
    if not seeks_rays:
        return hidden, jnp.zeros_like(flat)

    # Damping also hides an exponential tail, so the step is tested again at its undamped length.
    undamped = fit.toward(point, probe.theta - ratio(slope, energy) * flat)
    follows = fit.follows_model(point, undamped, jnp.ones_like(energy))
    hidden = jnp.where(follows, hidden, jnp.inf)

    # A ray must be exactly 0 where it is penalised. Small entries may be rounding, or may be real.
    cuts = (64 * eps(flat), eps(flat) ** 0.5)
    rays = jnp.concatenate(
        [jnp.where(jnp.abs(directions[1:]) > c, directions[1:], 0) for c in cuts]
    )
    proved = fit.falls_along_each(rays, jax.vmap(penalty.growth)(rays))
    return hidden, jnp.where(proved.any(), rays[proved.argmax()], 0)


def _each(function: Callable[[Array], Array], rows: Array) -> Array:
    return function(rows[0])[None] if len(rows) == 1 else jax.vmap(function)(rows)


def _unit_rows(rows: Array) -> Array:
    return ratio(rows, jnp.abs(rows).max(1, keepdims=True))
