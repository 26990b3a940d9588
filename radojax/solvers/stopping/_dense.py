"""The minimiser of the quadratic model, given a Hessian or its factor."""

from typing import NamedTuple

from jax import Array

from radojax._backend import (
    FALSE,
    HESSIAN_ROUNDING,
    TRUE,
    Factor,
    compiled,
    dot,
    eps,
    ops,
    ratio,
    xp,
)
from radojax._problems import FactoredHessian, Penalty, Problem
from radojax.solvers.stopping._model import (
    Model,
    least_curvature,
    penalty_curvature,
    positive_curvature,
    slope_toward,
)

_SWEEPS, _SWEEP_LENGTH = 50, 12  # ADMM factors once for each sweep, and retunes between them.
_OVER_RELAXATION = 1.5  # Boyd et al. (2011), section 3.4.3, advise 1.5 to 1.8.


@compiled()
def dense_model(
    theta: Array,
    gradient: Array,
    hessian: Array,
    penalty: Penalty,
    scale: Array,
    tol: Array,
    damping: Array | None = None,
) -> tuple[Model, Factor]:
    """Minimises the penalty plus the loss's quadratic model, given its gradient and Hessian.

    `damping` adds that share of the Hessian's diagonal to it, as Levenberg and Marquardt do.
    """
    gradient, hessian = gradient + penalty.apply(theta), penalty.added_to(hessian)
    diagonal = ops.diagonal(hessian)
    curvature = positive_curvature(diagonal, gradient, scale)
    extra: Array | float = 0 if damping is None else damping
    factor = Factor.of(hessian, curvature - diagonal + extra * curvature)
    if penalty.rest is None:
        step = -factor.solve(gradient)
        target, slope, error = theta + step, dot(gradient, step), xp.zeros_like(step)
        gain = -slope
    else:
        hessian = ops.plus_diagonal(hessian, factor.damping)
        target, error, unsolved = _admm(theta, gradient, hessian, curvature, penalty, scale, tol)
        step = target - theta
        slope, sure = slope_toward(theta, target, gradient, penalty)
        gain = xp.maximum(dot(step, dot(hessian, step)), sure) + unsolved
    held_back = factor.damping * step
    lost = diagonal < least_curvature(theta)
    model = Model(
        target,
        slope,
        gain,
        curvature,
        gradient,
        model_gradient=error - held_back,
        damped=dot(held_back, step) > gain / 2,
        ill_conditioned=_is_weak(factor.pivots(), extra) | (lost & (theta != 0)).any(),
        underflowed=(lost & (step != 0)).any(),
    )
    return model, factor


def factored_model(
    problem: Problem, theta: Array, gradient: Array, factor: FactoredHessian
) -> Model:
    """The model under a ridge, given the whole objective's gradient and its factored Hessian."""
    step = -factor.solve_for(problem, gradient)
    slope, held_back = dot(gradient, step), factor.excess * step
    doubts = dot(held_back, step) > -slope / 2, _is_weak(factor.pivots, 0), FALSE
    return Model(theta + step, slope, -slope, factor.diagonal, gradient, -held_back, *doubts)


def _is_weak(pivots: Array, damping: Array | float) -> Array:
    """Whether rounding or damping makes up a hundredth of some pivot."""
    return pivots.min() < 100 * (HESSIAN_ROUNDING * eps(pivots) + damping)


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
    # In a direction where the loss is flat, the penalty bounds the gain from a residual gradient,
    # so it counts as curvature there.
    limit = xp.minimum(penalty_curvature(gradient, scale), eps(theta) ** 0.5 * curvature)
    gauge = Factor.of(hessian, limit)

    def sweep(state: _Splitting) -> _Splitting:
        weights = state.rho * metric
        factor = Factor.of(hessian, weights)

        def iterate(_: Array, last: tuple[Array, ...]) -> tuple[Array, Array, Array, Array]:
            point, subgradient = last[:2]
            error = gradient + dot(hessian, point - theta) + subgradient
            relaxed = point - _OVER_RELAXATION * factor.solve(error)
            shifted = relaxed + subgradient / weights
            new = penalty.prox(shifted, weights)
            return new, weights * (shifted - new), relaxed - new, new - point

        start = (state.point, state.subgradient, state.point, state.point)
        point, subgradient, apart, moved = ops.fori_loop(0, _SWEEP_LENGTH, iterate, start)
        pushed = dot(hessian, point - theta)
        error = gradient + pushed + subgradient
        unsolved, gain = dot(error, gauge.solve(error)), dot(point - theta, pushed)
        # Solve to a tenth while far from the optimum, and ever more exactly near it.
        wanted = xp.maximum(xp.minimum(ratio(gain, scale), 1e-2) * gain, tol**2 * scale / 16)
        # ADMM is fastest when its two residuals are alike, so ρ moves to balance them.
        apart, moved = (dot(metric, v * v) for v in (apart, moved))
        change = xp.clip(xp.where(apart == moved, 1, apart / moved) ** 0.25, 0.1, 10)
        rho = xp.clip(state.rho * change, eps(theta), 1 / eps(theta) ** 2)
        goes_on = (unsolved > wanted) & (state.sweeps + 1 < _SWEEPS)
        return _Splitting(point, subgradient, rho, error, unsolved, goes_on, state.sweeps + 1)

    # Correlated features have eigenvalues well below the diagonal, so ρ starts under 1.
    rho = xp.full_like(scale, 0.2)
    start = _Splitting(theta, -gradient, rho, gradient, scale, TRUE, xp.int32(0))
    end = ops.while_loop(lambda state: state.goes_on, sweep, start)
    return end.point, end.error, end.unsolved
