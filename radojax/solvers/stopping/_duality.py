"""A lower bound on the optimum, for the methods whose residual is a duality gap.

Their multipliers give a linear function that lies under the loss. With the penalty it is the
Lagrangian, whose minimum over θ is the bound.
"""

import numpy as np
from jax import Array

from radojax._backend import Factor, dot, eps, norm, ops, ratio, xp
from radojax._problems import Problem, RowFit
from radojax.regularizers import unpenalized_columns


def duality_gap(problem: Problem, objective: Array, lower_bound: Array) -> Array:
    """The relative gap. The floor in a square loss's scale is for a gain, which is far smaller."""
    scale = objective if problem.fit.pair.smooth else problem.scale(objective)
    return ratio(xp.maximum(objective - lower_bound, 0), scale)


def dual_bound(
    problem: Problem,
    theta: Array,
    loss: Array,
    slopes: Array,
    gradient: Array,
    spread: Array,
    objective: Array,
) -> Array:
    """The Lagrangian at θ, less the most that it can fall from there.

    Args:
        loss: the linear function's value at θ.
        slopes: its derivative in the margins.
        gradient: its derivative in θ, plus the ridge's.
        spread: how far the scores are apart, at most.
        objective: any value of the objective.
    """
    penalty, size = problem.penalty, xp.abs(theta)
    value = loss + penalty.ridge(theta)
    if penalty.rest is not None:
        # The rest lies above its tangent at the end of a proximal step. A long step gives the
        # tangent that cancels most of the gradient.
        least = eps(theta) ** 0.5 * problem.scale(objective) / (dot(theta, theta) + 1)
        curvature = xp.maximum(penalty.diagonal(), least)
        end, subgradient = penalty.proximal_step(theta, gradient, curvature)
        value += penalty.rest_value(end) + dot(subgradient, theta - end)
        gradient = gradient + subgradient

    # An entry g at the level of its own rounding error is charged |g·θ|, since a weak penalty would
    # magnify it. A larger one is charged g²/2Q under a ridge Q.
    excess = xp.maximum(xp.abs(gradient) - _rounding(problem, slopes), 0)
    at_theta = xp.abs(gradient) * size
    charges = at_theta + xp.where(excess > 0, excess * _intercept_range(problem, spread), 0)
    if (ridge := penalty.quadratic).ndim == 2:
        is_free = ops.diagonal(ridge) == 0
        held = xp.where(is_free, 0, gradient)
        exact = dot(held, Factor.of(ridge, is_free.astype(ridge.dtype)).solve(held)) / 2
        return value - xp.minimum(exact + xp.where(is_free, charges, 0).sum(), charges.sum())
    charges = xp.where(ridge > 0, xp.fmin(ratio(gradient**2, 2 * ridge), charges), charges)
    if penalty.rest is None:
        return value - charges.sum()
    # At the optimum a norm is at most the objective, which limits what its weights can gain.
    costs = penalty.costs()
    in_norm = objective * norm(ratio(excess, costs), penalty.dual_exponent() or 1)
    return value - xp.fmin(charges.sum(), in_norm + xp.where(costs > 0, at_theta, charges).sum())


def _rounding(problem: Problem, slopes: Array) -> Array:
    """A bound on the rounding of Xᵀ·slopes, by Cauchy and Schwarz's inequality."""
    fit, sizes = problem.margin_fit, xp.abs(slopes)
    squares, total = fit.layout.total((fit.design.squares(sizes), sizes.sum(0, keepdims=True)))
    return max(4 * eps(slopes), 1e-12) * xp.sqrt(squares * total).ravel()


def _intercept_range(problem: Problem, spread: Array) -> Array | float:
    """How far a lone free column's weights can be from their optimum; ∞ for the other weights."""
    fit = problem.fit
    assert isinstance(fit, RowFit)
    is_free = unpenalized_columns(problem.penalty.whole, problem.scaling.width, fit.num_scores)
    if is_free.sum() != 1:
        return np.inf
    column = xp.abs(fit.design.take_column(xp.int32(is_free.argmax())))
    least = -fit.layout.largest(-xp.where(fit.weights > 0, column, xp.inf).min())
    return xp.where(np.repeat(is_free, fit.num_scores), 2 * spread / least, xp.inf)
