"""The quadratic model when d is too large for a d×d matrix."""

from collections.abc import Callable

from jax import Array

from radojax._backend import conjugate_gradients, dot, eps, ops, xp
from radojax._problems import (
    Diagonal,
    MarginFit,
    Point,
    Preconditioner,
    Problem,
    preconditioner,
)
from radojax.solvers.stopping._model import (
    Model,
    least_curvature,
    penalty_curvature,
    positive_curvature,
    residual_of,
    slope_toward,
)

# Without a factorisation, every direction is assumed to have at least this share of the curvature
# of its centred columns.
_FLATTEST = 1e-4
_MOST_PRODUCTS = 250


def matrix_free_model(
    problem: Problem,
    point: Point,
    scale: Array,
    tol: Array,
    *,
    eager: bool,
    working_size: int = 0,
    known: Preconditioner | None = None,
) -> tuple[Model, Array, Callable[[Array], Array], Preconditioner]:
    """The model at a point, a probe, a rough solver for the Hessian, and its preconditioner.

    A proximal gradient step gives a subgradient. Conjugate gradients then weigh it by the inverse
    Hessian of the features in use: always if `eager`, else only near the tolerance. The probe is
    the target, moved on by what they left unsolved and the ridge does not bound. `known` is a
    preconditioner that a method already has; the verdict does not rest on it.
    """
    fit, penalty, theta = problem.margin_fit, problem.penalty, point.theta
    gradient = fit.gradient(point) + penalty.apply(theta)
    diagonal = fit.diagonal(point.margins) + penalty.diagonal()
    curvature = positive_curvature(diagonal, gradient, scale)
    proxed, subgradient = penalty.proximal_step(theta, gradient, curvature)
    error = gradient + subgradient
    if penalty.rest is None:
        used = known or preconditioner(problem, point, curvature)
        step = used.solve(gradient)
        proxed, rough, in_use = theta - step, dot(gradient, step), xp.ones(len(theta), bool)
    else:
        used = Diagonal(curvature)
        sure = slope_toward(theta, proxed, gradient, penalty)[1]
        rough = xp.maximum(dot(error, error / curvature), sure)
        in_use = (theta != 0) | (proxed != 0)

    ridge = penalty.quadratic if penalty.quadratic.ndim == 1 else 0
    flattest = _FLATTEST * curvature  # The shares cost a few products, and a ridge may suffice.
    flattest = ops.only_if(
        (flattest > ridge).any(), lambda most: most * fit.variance_shares(), flattest, flattest
    )
    damping = xp.maximum(flattest - ridge, 0)
    damping += curvature - diagonal
    if penalty.rest is not None:
        damping += xp.minimum(penalty_curvature(gradient, scale), eps(theta) ** 0.5 * curvature)
    least, wanted = xp.maximum(ridge + damping, least_curvature(theta)), tol**2 * scale

    # The ridge alone bounds the unsolved gain, however early conjugate gradients stop.
    weak = (damping > 0) | (ridge == 0)
    is_bounded_by_ridge = _ridge_suffices(fit, weak) & (not eager and penalty.rest is None)

    def search(b: Array, solved: Callable, part: MarginFit, columns: Array | slice) -> tuple:
        hessian = part.hessian_product(point)

        def product(v: Array) -> Array:
            total = penalty.apply(v) + damping * v
            if part is fit:
                return xp.where(in_use, total + hessian(v), 0)
            return xp.where(in_use, ops.add_at(total, columns, hessian(v[columns])), 0)

        return conjugate_gradients(
            product, b, used.solve, lambda at: solved(at.x, at.remainder), _MOST_PRODUCTS
        )[:2]

    def shrunk(b: Array, remainder: Array, factor: Array | float) -> Array:
        return dot(remainder, remainder / curvature) <= factor * dot(b, b / curvature)

    def weighed(error: Array, part: MarginFit, columns: Array | slice) -> tuple[Array, Array]:
        def solved(x: Array, remainder: Array) -> Array:
            # A loose solve gives a good step. Only a claim to have converged must bound the rest.
            found = dot(error, x)
            bounded = found + dot(remainder, remainder / least) <= wanted
            close = shrunk(error, remainder, xp.clip(residual_of(found, scale), 1e-2, 0.1))
            return bounded & (close | is_bounded_by_ridge) | (found > wanted) & close

        return search(error, solved, part, columns)

    def weighed_on_few(error: Array) -> tuple[Array, Array]:
        columns = ops.largest(in_use.astype(theta.dtype), working_size)
        return weighed(error, fit.narrowed(columns), columns)  # type: ignore[attr-defined]

    # With a zero right-hand side, conjugate gradients return at once.
    weighs = eager | (rough <= wanted)
    error = xp.where(in_use & weighs, error, 0)
    few = weighs & (in_use.sum() <= working_size) & bool(working_size)
    found = weighed(xp.where(few, 0, error), fit, slice(None))
    x, remainder = ops.only_if(few, weighed_on_few, error, found) if working_size else found
    gain = dot(error, x)
    gain += xp.where(gain > wanted, 0, dot(remainder, remainder / least))
    target = xp.where(weighs, theta - x, proxed)
    lost = diagonal < least_curvature(theta)
    model = Model(
        target,
        slope_toward(theta, target, gradient, penalty)[0],
        gain if eager and penalty.rest is None else xp.maximum(rough, gain),
        curvature,
        gradient,
        model_gradient=xp.zeros_like(theta),
        damped=dot(damping * x, x) > gain / 2,
        ill_conditioned=(lost & (theta != 0)).any() | (penalty.growth(theta) == 0),
        underflowed=(lost & (proxed != theta)).any(),
    )

    def solve_roughly(b: Array) -> Array:
        b = xp.where(in_use, b, 0)
        return search(b, lambda _, remainder: shrunk(b, remainder, 1e-5), fit, slice(None))[0]

    unsolved = xp.where(is_bounded_by_ridge & weighs & ~weak, 0, remainder)
    return model, target - unsolved / curvature, solve_roughly, used


def assumes_curvature(problem: Problem, point: Point) -> Array:
    """Whether a verdict relies on the `_FLATTEST` assumption, for want of a strong ridge."""
    fit, ridge = problem.margin_fit, problem.penalty.quadratic
    weak = _FLATTEST * fit.diagonal(point.margins) > (ridge if ridge.ndim == 1 else 0)
    return ~_ridge_suffices(fit, weak)


def _ridge_suffices(fit: MarginFit, weak: Array) -> Array:
    """Whether at most one column lacks a strong ridge, so that no two can be collinear."""
    return weak.sum() <= fit.num_scores
