"""The quadratic model of a problem at a point, and its minimiser given a d×d Hessian.

A model's `gain` is twice the decrease that it still promises. Every solver stops on the residual
√(gain/scale), which rescaling or mixing the features does not change.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._ground import (
    cholesky,
    compiled,
    diagonal_of,
    dot,
    eps,
    plus_diagonal,
    ratio,
    solve,
)
from radojax._problems import Penalty, typical

# Rounding in a Hessian's entries, in units of eps, against which it is damped.
_DAMPING = 4

# Where the curvature vanishes, a step may promise this many times the objective's size.
_BOLDEST_STEP = 1e3

_SWEEPS, _SWEEP_LENGTH = 50, 12  # ADMM factors once for each sweep, and retunes between them.
_OVER_RELAXATION = 1.5  # Boyd et al. (2011), section 3.4.3, advise 1.5 to 1.8.


class Model(NamedTuple):
    """What the model says at a point.

    Attributes:
        target: its minimiser.
        slope: the first-order change in the objective on the way there.
        gain: twice the decrease that it promises.
        curvature: the Hessian's diagonal, made positive.
        gradient: that of the loss and the quadratic part of the penalty.
        unbalanced: what is left of the model's gradient at the target, without the damping.
        damped: whether damping, rather than curvature, set the length of the step.
        blurred: whether some direction has less curvature than this model can resolve.
        underflowed: whether a coordinate moved whose curvature is too small to represent.
    """

    target: Array
    slope: Array
    gain: Array
    curvature: Array
    gradient: Array
    unbalanced: Array
    damped: Array
    blurred: Array
    underflowed: Array


class Factor(NamedTuple):
    """A factored matrix plus a diagonal. It is scaled to a unit diagonal, so nothing underflows."""

    lower: Array
    root: Array
    damping: Array

    @classmethod
    def of(cls, matrix: Array, diagonal: Array) -> "Factor":
        root = jnp.sqrt(jnp.abs(diagonal_of(matrix)) + diagonal)
        scaled = plus_diagonal(matrix, diagonal) * (1 / root)[:, None] * (1 / root)[None]
        lower, damping = cholesky(scaled, jnp.full_like(root, _DAMPING * eps(root)))
        return cls(lower, root, diagonal + damping * root * root)

    def solve(self, b: Array) -> Array:
        return solve(self.lower, b / self.root) / self.root


@compiled()
def residual_of(gain: Array, scale: Array) -> Array:
    """√(gain/scale), kept finite where the scale is 0."""
    relative = jnp.where(gain == 0, 0, jnp.abs(gain) / scale)
    return jnp.sqrt(jnp.minimum(relative, jnp.finfo(scale.dtype).max))


def penalty_curvature(gradient: Array, scale: Array) -> Array:
    """The curvature that a penalty which balances this gradient is worth.

    At such a slope, a move of scale/|gradient| would cost the whole objective.
    """
    return jnp.where(scale > 0, ratio(gradient, scale) * gradient, jnp.abs(gradient))


def positive_curvature(diagonal: Array, gradient: Array, scale: Array) -> Array:
    """A Hessian's diagonal, raised where it is too small to set the length of a step."""
    curvature = jnp.maximum(diagonal, penalty_curvature(gradient, scale) / _BOLDEST_STEP)
    curvature = jnp.where(curvature < least_curvature(curvature), 0, curvature)
    # Where there is no scale at all, borrow one that leaves the others' mean unchanged.
    return jnp.where(curvature == 0, typical(curvature), curvature)


def least_curvature(like: Array) -> float:
    """The smallest curvature that keeps its digits in this dtype."""
    return float(jnp.finfo(like.dtype).tiny) / eps(like)


def slope_toward(
    theta: Array, target: Array, gradient: Array, penalty: Penalty
) -> tuple[Array, Array]:
    """The first-order change in the objective, and how much of a decrease is beyond rounding."""
    before, after = penalty.rest_value(theta), penalty.rest_value(target)
    slope = dot(gradient, target - theta) + (after - before)
    return slope, jnp.maximum(-slope - 16 * eps(theta) * (before + after), 0)


@compiled()
def dense_model(
    theta: Array,
    gradient: Array,
    hessian: Array,
    penalty: Penalty,
    scale: Array,
    tol: Array,
    caution: Array | None = None,
) -> tuple[Model, Factor]:
    """Minimises the penalty plus the loss's quadratic model, given its gradient and Hessian.

    `caution` adds that share of the Hessian's diagonal to the damping.
    """
    gradient, hessian = gradient + penalty.apply(theta), penalty.added_to(hessian)
    diagonal = diagonal_of(hessian)
    curvature = positive_curvature(diagonal, gradient, scale)
    extra: Any = 0 if caution is None else caution
    factor = Factor.of(hessian, curvature - diagonal + extra * curvature)
    if penalty.rest is None:
        step = -factor.solve(gradient)
        target, slope, error = theta + step, dot(gradient, step), jnp.zeros_like(step)
        gain = -slope
    else:
        hessian = plus_diagonal(hessian, factor.damping)
        target, error, unsolved = _admm(theta, gradient, hessian, curvature, penalty, scale, tol)
        step = target - theta
        slope, sure = slope_toward(theta, target, gradient, penalty)
        gain = jnp.maximum(dot(step, dot(hessian, step)), sure) + unsolved
    held_back = factor.damping * step
    lost = diagonal < least_curvature(theta)
    least_pivot = jnp.square(diagonal_of(factor.lower)).min()
    model = Model(
        target,
        slope,
        gain,
        curvature,
        gradient,
        unbalanced=error - held_back,
        damped=dot(held_back, step) > gain / 2,
        blurred=(least_pivot < 100 * (_DAMPING * eps(theta) + extra)) | (lost & (theta != 0)).any(),
        underflowed=(lost & (step != 0)).any(),
    )
    return model, factor


class _Splitting(NamedTuple):
    """ADMM's state: the prox's last output, the subgradient there, and its step parameter ρ."""

    point: Array
    subgradient: Array
    rho: Array
    error: Array
    unsolved: Array
    goes_on: Array
    sweeps: Array


def _admm(
    theta: Array,
    gradient: Array,
    hessian: Array,
    curvature: Array,
    penalty: Penalty,
    scale: Array,
    tol: Array,
) -> tuple[Array, Array, Array]:
    """The model's minimiser, its gradient there, and the gain that this gradient stands for.

    ADMM needs only the prox, so it serves every regularizer, and it solves with the Hessian, so
    correlated features slow it far less than they would slow a gradient method.
    """
    metric = penalty.metric(curvature)
    # Along a flat direction the penalty, not the loss, limits what an error in the slope can gain.
    limit = jnp.minimum(penalty_curvature(gradient, scale), eps(theta) ** 0.5 * curvature)
    gauge = Factor.of(hessian, limit)

    def sweep(state: _Splitting) -> _Splitting:
        weights = state.rho * metric
        factor = Factor.of(hessian, weights)

        def iterate(_: Array, last: tuple[Array, ...]) -> tuple[Array, ...]:
            point, subgradient = last[:2]
            error = gradient + dot(hessian, point - theta) + subgradient
            relaxed = point - _OVER_RELAXATION * factor.solve(error)
            shifted = relaxed + subgradient / weights
            new = penalty.prox(shifted, weights)
            return new, weights * (shifted - new), relaxed - new, new - point

        start = (state.point, state.subgradient, state.point, state.point)
        point, subgradient, apart, moved = jax.lax.fori_loop(0, _SWEEP_LENGTH, iterate, start)
        pushed = dot(hessian, point - theta)
        error = gradient + pushed + subgradient
        unsolved, gain = dot(error, gauge.solve(error)), dot(point - theta, pushed)
        # Solve to a tenth while far from the optimum, and ever more exactly near it.
        wanted = jnp.maximum(jnp.minimum(ratio(gain, scale), 1e-2) * gain, tol**2 * scale / 16)
        # ADMM is fastest when its two residuals are alike, so ρ moves to balance them.
        apart, moved = (dot(metric, v * v) for v in (apart, moved))
        change = jnp.clip(jnp.where(apart == moved, 1, apart / moved) ** 0.25, 0.1, 10)
        rho = jnp.clip(state.rho * change, eps(theta), 1 / eps(theta) ** 2)
        goes_on = (unsolved > wanted) & (state.sweeps + 1 < _SWEEPS)
        return _Splitting(point, subgradient, rho, error, unsolved, goes_on, state.sweeps + 1)

    # Correlated features have eigenvalues well below the diagonal, so ρ starts under 1.
    rho = jnp.full_like(scale, 0.2)
    start = _Splitting(theta, -gradient, rho, gradient, scale, jnp.array(True), jnp.int32(0))
    end = jax.lax.while_loop(lambda state: state.goes_on, sweep, start)
    return end.point, end.error, end.unsolved
