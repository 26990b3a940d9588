"""The proximal Newton step, and the optimality residual that every solver stops on.

The residual is √(2·gain/scale), where gain is what the local quadratic model says can still be won
and scale is the size of the objective. Rescaling or mixing the features does not change it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._linalg import cholesky, dot, eps, ratio, solve
from radojax.objectives import penalty as value_of
from radojax.solvers._batching import only_if
from radojax.solvers._losses import Loss
from radojax.solvers._problem import Penalty, Problem, positive_curvature

_SWEEPS, _SWEEP_LENGTH = 50, 12


class Step(NamedTuple):
    """Where the model sends θ, the first-order change in the objective, and θ's residual."""

    target: Array
    slope: Array
    residual: Array


def newton_step(
    theta: Array,
    gradient: Array,
    hessian: Array,
    penalty: Penalty,
    reference: Array,
    scale: Array,
    tol: Array,
) -> Step:
    """Minimises the penalty plus the loss's quadratic model, given its gradient and Hessian."""
    gradient, hessian = gradient + penalty.apply(theta), hessian + penalty.matrix()
    curvature = positive_curvature(jnp.diagonal(hessian), reference)
    damping = 4 * eps(theta) * curvature
    if penalty.rest is None:
        step = -solve(cholesky(hessian, damping), gradient)
        slope = dot(gradient, step)
        return Step(theta + step, slope, _residual(-slope, scale))
    hessian += jnp.diag(damping)
    target, unsolved = _admm(theta, gradient, hessian, curvature, penalty, scale, tol)
    step = target - theta
    slope, sure = _slope(theta, target, gradient, penalty)
    gain = jnp.maximum(dot(step, dot(hessian, step)), sure) + unsolved
    return Step(target, slope, _residual(gain, scale))


def _residual(twice_gain: Array, scale: Array) -> Array:
    twice_gain = jnp.abs(twice_gain)
    relative = jnp.where(twice_gain == 0, 0, twice_gain / scale)
    return jnp.sqrt(jnp.minimum(relative, jnp.finfo(scale.dtype).max))


def _slope(theta: Array, target: Array, gradient: Array, penalty: Penalty) -> tuple[Array, Array]:
    """The first-order change in the objective, and how much of a decrease is beyond rounding."""
    before, after = value_of(penalty.rest, theta), value_of(penalty.rest, target)
    slope = dot(gradient, target - theta) + (after - before)
    return slope, jnp.maximum(-slope - 16 * eps(theta) * (before + after), 0)


def _admm(
    theta: Array,
    gradient: Array,
    hessian: Array,
    curvature: Array,
    penalty: Penalty,
    scale: Array,
    tol: Array,
) -> tuple[Array, Array]:
    """The model's minimiser, and a measure of the gain that is left in the model there.

    ADMM needs only the prox, so it serves every regularizer, and it solves with the Hessian, so
    correlated features slow it far less than they would slow a gradient method.
    """
    metric = penalty.metric(curvature)
    # The prox yields a subgradient, whose error is measured in the inverse Hessian's norm. More
    # damping than the step's keeps rounding in flat directions from dominating that measure.
    gauge = cholesky(hessian, eps(theta) ** 0.5 * curvature)

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, subgradient, rho, _, _, count = state
        weights = rho * metric
        factor = cholesky(hessian, weights)

        def iterate(_: Array, point: tuple[Array, ...]) -> tuple[Array, ...]:
            u, subgradient = point[:2]
            error = gradient + dot(hessian, u - theta) + subgradient
            relaxed = u - 1.5 * solve(factor, error)
            shifted = relaxed + subgradient / weights
            new = penalty.prox(shifted, weights)
            return new, weights * (shifted - new), relaxed - new, new - u

        u, subgradient, apart, moved = jax.lax.fori_loop(
            0, _SWEEP_LENGTH, iterate, (u, subgradient, u, u)
        )
        step = u - theta
        pushed = dot(hessian, step)
        error = gradient + pushed + subgradient
        unsolved, gain = dot(error, solve(gauge, error)), dot(step, pushed)
        # Solve roughly while far from the optimum, and ever more exactly near it.
        wanted = jnp.maximum(jnp.minimum(ratio(gain, scale), 1e-2) * gain, tol**2 * scale / 16)
        # Balance the two residuals of ADMM, which is what makes it fast.
        apart, moved = (dot(metric, v * v) for v in (apart, moved))
        change = jnp.clip(jnp.where(apart == moved, 1, apart / moved) ** 0.25, 0.1, 10)
        rho = jnp.clip(rho * change, eps(theta), 1 / eps(theta) ** 2)
        return u, subgradient, rho, unsolved, unsolved > wanted, count + 1

    one = jnp.ones_like(scale)
    start: tuple[Array, ...] = (theta, -gradient, 0.2 * one, one, jnp.array(True), jnp.array(0))
    u, _, _, unsolved, *_ = jax.lax.while_loop(lambda s: s[4] & (s[5] < _SWEEPS), sweep, start)
    return u, unsolved


def matrix_free_step(problem: Problem, theta: Array, z: Array, scale: Array, tol: Array) -> Step:
    """The residual when d is too large for a d×d matrix.

    A proximal gradient step gives a subgradient. Near the tolerance, conjugate gradients then weigh
    it by the inverse Hessian of the features in use, which exposes flat directions.
    """
    loss, penalty = problem.loss, problem.penalty
    gradient = loss.pull(loss.slopes(z)) + penalty.apply(theta)
    curvature = problem.curvature(z)
    metric = penalty.metric(curvature)
    shifted = theta - gradient / metric
    target = penalty.prox(shifted, metric)
    error = gradient + metric * (shifted - target)
    slope, sure = _slope(theta, target, gradient, penalty)
    rough = jnp.maximum(dot(error, error / curvature), sure)
    in_use = (theta != 0) | (target != 0)

    def weighed(error: Array, part: Loss, columns: Array | slice) -> Array:
        def times_hessian(v: Array) -> Array:
            product = part.pull(part.bend(z, part.margins(v[columns])))
            rest = penalty.apply(v) + eps(theta) ** 0.5 * curvature * v
            return in_use * rest.at[columns].add(product)

        # With a zero right-hand side, conjugate gradients return at once.
        return jax.scipy.sparse.linalg.cg(
            times_hessian, error, tol=0.05, maxiter=30, M=lambda v: v / curvature
        )[0]

    def weighed_on_few(in_use: Array) -> Array:
        columns = jnp.argsort(~in_use)[: problem.working_size]
        return weighed(error, loss.narrowed(columns), columns)

    error *= in_use & (_residual(rough, scale) <= tol)
    few = error.any() & (in_use.sum() <= problem.working_size)
    step = weighed(error * ~few, loss, slice(None))
    if problem.working_size:
        step = only_if(few, weighed_on_few, in_use, step)
    gain = jnp.maximum(rough, dot(error, step))
    return Step(jnp.where(error.any(), theta - step, target), slope, _residual(gain, scale))
