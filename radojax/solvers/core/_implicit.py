"""Derivatives of a fit, from its optimality condition.

With f the smooth part and M a diagonal metric, the optimum is a fixed point of
θ ↦ prox(θ − ∇f(θ)/M). Differentiating that equation needs neither the solver nor its start.

A norm that ties coordinates together has a prox only if M is the same for all of them, and that
loses the digits of small columns beside large ones. So the built-in norms name the directions in
which they are smooth at θ, and the equation is that the whole gradient vanishes along those.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from radojax._backend import (
    Factor,
    conjugate_gradients,
    dot,
    eps,
    in_one_piece,
    nan_unless,
    ops,
    ratio,
    symmetric_solve,
    varying,
)
from radojax._problems import (
    LinearSolve,
    Point,
    Problem,
    factored_hessian,
    preconditioner,
)
from radojax.regularizers import face
from radojax.solvers.core._tangents import derivative_along, if_valid, nan_derivative_unless
from radojax.solvers.stopping import SMALL_MATRIX, positive_curvature

T = TypeVar("T")

Linear = Callable[[Array], Array]

_MOST_PRODUCTS = 5000


def optimum(
    problem: Problem, theta: Array, objective: Array, valid: Array, is_small: LinearSolve | None
) -> tuple[Array, Array]:
    """A smooth problem's known minimiser and minimum, as functions of it.

    Their derivatives are NaN unless `valid`. `is_small` says that a `FactoredHessian` is cheap.
    """

    def attach(known: tuple[Array, Array]) -> tuple[Array, Array]:
        return in_one_piece(lambda: _optimum(is_small, problem, *known, valid), known, valid)

    return ops.with_derivative_rule(attach, (theta, objective))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(
    is_small: LinearSolve | None, problem: Problem, theta: Array, objective: Array, valid: Array
) -> tuple[Array, Array]:
    return theta, objective


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
def _optimum_jvp(
    is_small: LinearSolve | None, primals: tuple, tangents: tuple
) -> tuple[tuple, tuple]:
    problem, theta, objective, valid = primals
    theta, objective = known = optimum(problem, theta, objective, valid, is_small)

    def changes_along(tangent: Problem) -> tuple[Array, Array]:
        rule = functools.partial(_ridge_change, is_small) if is_small else _smooth_change
        change = rule(problem, tangent, theta, objective)
        return change, derivative_along(
            lambda moved: moved.objective(moved.fit.at(theta)), problem, tangent
        )

    return known, if_valid(valid, changes_along, tangents[0])


def _ridge_change(
    how: LinearSolve, problem: Problem, tangent: Problem, theta: Array, objective: Array
) -> Array:
    """dθ, for a smooth loss with a ridge."""
    fit, point = problem.margin_fit, problem.fit.at(theta)
    hessian = factored_hessian(*jax.lax.stop_gradient((problem, point)), how)
    curved = fit.hessian_product(point)
    b = -derivative_along(lambda moved: _smooth_gradient(moved, theta), problem, tangent)

    def precondition(v: Array) -> Array:
        return problem.without_shifts(hessian.solve(problem.without_shifts(v)))

    return _solve(lambda v: curved(v) + problem.penalty.apply(v), b, precondition)


def _smooth_change(problem: Problem, tangent: Problem, theta: Array, objective: Array) -> Array:
    """dθ, for a smooth loss with any regularizer."""
    point = problem.fit.at(theta)
    frozen = jax.lax.stop_gradient((problem, point, _smooth_gradient(problem, theta), objective))
    hessian, curvature = _rough_hessian(*frozen)
    curved = _hessian_product(problem, point, curvature)
    if hessian is not None:
        hessian = problem.pinned(hessian)
    rest = problem.penalty.rest
    if rest is None:
        b = -derivative_along(lambda moved: _smooth_gradient(moved, theta), problem, tangent)
        if hessian is None:
            change = _solve(curved, b, preconditioner(*frozen[:2], curvature).solve)
        else:
            change = _solve(curved, b, _preconditioner(hessian, curvature, None))
    elif face(rest, theta) is not None:
        change = _on_face(problem, tangent, theta, curved, hessian, curvature)
    else:
        change = _through_prox(problem, tangent, theta, curved, hessian, curvature)
    return change


def _smooth_gradient(problem: Problem, theta: Array) -> Array:
    return problem.margin_fit.gradient(problem.fit.at(theta)) + problem.penalty.apply(theta)


def _hessian_product(problem: Problem, point: Point, curvature: Array) -> Linear:
    loss, count = problem.margin_fit.hessian_product(point), problem.fit.num_scores
    if count == 1:
        return lambda v: loss(v) + problem.penalty.apply(v)
    sizes = problem.shift_curvatures(curvature)

    def product(v: Array) -> Array:
        shift = jnp.repeat(sizes * v.reshape(-1, count).mean(1), count)
        return loss(v) + problem.penalty.apply(v) + shift

    return product


def _on_face(
    problem: Problem,
    tangent: Problem,
    theta: Array,
    curved: Linear,
    hessian: Array | None,
    curvature: Array,
) -> Array:
    """dθ on the active manifold: the directions in which the non-smooth penalty is smooth at θ."""
    corner = _corner(*jax.lax.stop_gradient((problem, theta)), curvature)
    project = face(jax.lax.stop_gradient(problem.penalty.rest), corner)
    assert project is not None
    at = corner + (theta - jax.lax.stop_gradient(theta))

    def gradient(moved: Problem) -> Array:
        return _smooth_gradient(moved, theta) + jax.grad(moved.penalty.rest_value)(at)

    _, norm_curved = jax.linearize(jax.grad(problem.penalty.rest_value), at)
    # Probing with alternating signs estimates the diagonal of the norm's Hessian.
    if hessian is None:
        signs = jnp.where(jnp.arange(len(theta)) % 2 == 0, 1, -1).astype(theta.dtype)
        curvature += jax.lax.stop_gradient(jnp.abs(norm_curved(varying((signs, theta))[0])))
    else:
        hessian += jax.lax.stop_gradient(jax.vmap(norm_curved)(_identity(theta)))
        curvature = jnp.maximum(curvature, jnp.diagonal(hessian))
    shared = jnp.abs(project(jnp.sign(corner) * curvature))  # Equal where coordinates move as one.
    metric = jnp.where(shared > 0, shared, curvature)

    def system(v: Array) -> Array:
        along = project(v)
        return project(curved(along) + norm_curved(along)) + metric * (v - along)

    b = -project(derivative_along(gradient, problem, tangent))
    return project(_solve(system, b, _preconditioner(hessian, metric, project)))


def _corner(problem: Problem, theta: Array, curvature: Array) -> Array:
    """θ with its exact zeros and ties, which a step that was cut short may have just missed."""
    penalty, gradient = problem.penalty, _smooth_gradient(problem, theta)
    metric = penalty.metric(jnp.full_like(curvature, curvature.max()))
    proxed = penalty.prox(theta - gradient / metric, metric)

    def gain(point: Array) -> Array:
        slope = face(penalty.rest, point)(gradient + jax.grad(penalty.rest_value)(point))  # type: ignore[misc]
        return dot(slope, slope / curvature)

    return jnp.where(gain(proxed) < gain(theta) / 4, proxed, theta)


def _through_prox(
    problem: Problem,
    tangent: Problem,
    theta: Array,
    curved: Linear,
    hessian: Array | None,
    curvature: Array,
) -> Array:
    """dθ, from the derivative J of the prox."""
    metric = jax.lax.stop_gradient(problem.penalty.metric(curvature))

    def shifted(problem: Problem) -> Array:
        return theta - _smooth_gradient(problem, theta) / metric

    direct = derivative_along(
        lambda moved: moved.penalty.prox(shifted(moved), metric), problem, tangent
    )
    _, follow = jax.linearize(lambda v: problem.penalty.prox(v, metric), shifted(problem))

    # dθ = direct + J·(dθ − H·dθ/M). Writing dθ = direct + J·w turns that into a symmetric system
    # for w, since M·J is symmetric.
    def system(w: Array) -> Array:
        moved = follow(w)
        return metric * follow(w - moved + curved(moved) / metric)

    b = metric * follow(direct - curved(direct) / metric)
    change = direct + follow(_solve(system, b, _preconditioner(hessian, metric, follow)))
    # The solve loses digits as the metric departs from the curvature, so past a limit the
    # derivative is refused.
    mismatch = curvature / metric
    return change + nan_derivative_unless(
        mismatch.max() * eps(theta) ** 0.5 < mismatch.min(), change
    )


def _solve(product: Linear, b: Array, precondition: Linear) -> Array:
    """Solves a symmetric system, differentiably. It gives NaN if the residual stays too large."""

    def solve(b: Array) -> Array:
        size = jnp.abs(b).max()
        b = ratio(b, size)
        # Reducing the preconditioned squared residual by eps gives half the digits of the
        # precision.
        end = conjugate_gradients(
            product,
            b,
            precondition,
            lambda at: at.energy <= eps(b) / 10 * at.first_energy,
            _MOST_PRODUCTS,
        )
        # The remainder that the iteration carries can drift away from the true one.
        remainder = b - product(end.x)
        solved = (end.energy <= eps(b) / 10 * end.first_energy) & (
            dot(remainder, precondition(remainder)) <= eps(b) ** 0.6 * end.first_energy
        )
        return size * end.x + nan_unless(solved, b.dtype)

    return symmetric_solve(product, b, solve)


def _rough_hessian(
    problem: Problem, point: Point, gradient: Array, objective: Array
) -> tuple[Array | None, Array]:
    """An estimate of the smooth part's Hessian if it is small, and its positive diagonal."""
    fit, penalty, hessian = problem.margin_fit, problem.penalty, None
    if len(gradient) <= SMALL_MATRIX:
        share = jnp.full_like(objective, max(fit.first_sample_share(), 0.1))
        hessian = penalty.added_to(fit.hessian(point.margins, share)[0])
        diagonal = jnp.diagonal(hessian)
    else:
        diagonal = fit.diagonal(point.margins) + penalty.diagonal()
    curvature = positive_curvature(diagonal, gradient, problem.scale(objective))
    return None if hessian is None else hessian + jnp.diag(curvature - diagonal), curvature


def _preconditioner(hessian: Array | None, metric: Array, follow: Linear | None) -> Linear:
    if hessian is None:
        return lambda v: v / metric
    if follow is not None:
        identity = _identity(metric)
        transposed = jax.vmap(follow)(identity)
        # The system is singular on the null space of J, so M·(I − J) is added there.
        filling = (identity - transposed) * metric[None]
        hessian = filling + dot(dot(transposed, hessian), transposed.T)
    return Factor.of(jax.lax.stop_gradient(hessian), eps(metric) * metric).solve


def _identity(like: Array) -> Array:
    return varying((jnp.eye(len(like), dtype=like.dtype), like))[0]
