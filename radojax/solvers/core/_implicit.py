"""Derivatives of a fit, from its optimality condition.

With f the smooth part and M a diagonal metric, the optimum is a fixed point of
θ ↦ prox(θ − ∇f(θ)/M). Differentiating that equation needs neither the solver nor its start.

A norm that ties coordinates together has a prox only if M is the same for all of them, and that
loses the digits of small columns beside large ones. So the built-in norms name the directions in
which they are smooth at θ, and the equation is that the whole gradient vanishes along those.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from radojax._backend import (
    Factor,
    conjugate_gradients,
    differentiated_by,
    dot,
    eps,
    nan_unless,
    ratio,
    symmetric_solve,
    varying,
)
from radojax._problems import (
    FactoredHessian,
    LinearSolve,
    Point,
    Preconditioner,
    Problem,
    preconditioner,
)
from radojax.regularizers import face
from radojax.solvers.core._driver import State
from radojax.solvers.core._tangents import (
    Optimum,
    derivative_along,
    if_valid,
    nan_derivative_unless,
    refused,
)
from radojax.solvers.stopping import positive_curvature

Linear = Callable[[Array], Array]
End = tuple[Array, Array]
Known = FactoredHessian | Factor | Preconditioner | None

_MOST_PRODUCTS = 5000


def smooth_optimum(
    problem: Problem, state: State, valid: Array, how: LinearSolve, known: Known
) -> Optimum:
    """A smooth problem's minimiser and minimum, as functions of it.

    Args:
        valid: if not, their derivatives are NaN.
        how: `WHOLE` if a matrix may be formed.
        known: the method's last factor or preconditioner, if the penalty needs no prox.
    """
    if not problem.fit.pair.smooth:
        return refused(problem, state.theta, state.objective)
    attached = differentiated_by(functools.partial(_derivative, how), symbolic_zeros=True)
    return Optimum(*attached((state.theta, state.objective), problem, valid, known))


def _derivative(how: LinearSolve, end: End, inputs: tuple, tangents: tuple) -> tuple[Array, ...]:
    problem, valid, known = inputs

    def changes_along(tangent: Problem) -> tuple[Array, Array]:
        return _change(problem, tangent, *end, how, known), derivative_along(
            lambda moved: moved.objective(moved.fit.at(end[0])), problem, tangent
        )

    return if_valid(valid, changes_along, tangents[0])


def _change(
    problem: Problem,
    tangent: Problem,
    theta: Array,
    objective: Array,
    how: LinearSolve,
    known: Known,
) -> Array:
    """dθ."""
    point, rest = problem.fit.at(theta), problem.penalty.rest
    loss_curved = problem.margin_fit.hessian_product(point)
    frozen = jax.lax.stop_gradient((problem, point, _smooth_gradient(problem, theta), objective))

    def curved(v: Array) -> Array:
        return loss_curved(v) + problem.penalty.apply(v)

    if rest is not None:
        hessian, curvature = _rough_hessian(*frozen, how)
        sizes, count = problem.shift_curvatures(curvature), problem.fit.num_scores

        def pinned(v: Array) -> Array:
            return curved(v) + jnp.repeat(sizes * v.reshape(-1, count).mean(1), count)

        rule = _through_prox if face(rest, theta) is None else _on_face
        return rule(problem, tangent, theta, curved if count == 1 else pinned, hessian, curvature)
    if known is None:
        hessian, curvature = _rough_hessian(*frozen, how)
        known = (
            preconditioner(*frozen[:2], curvature)
            if hessian is None
            else _factor(hessian, curvature)
        )
    b = -derivative_along(lambda moved: _smooth_gradient(moved, theta), problem, tangent)
    project, solve = problem.without_shifts, jax.lax.stop_gradient(known).solve
    return _solve(curved, b, lambda v: project(solve(project(v))), project)


def _smooth_gradient(problem: Problem, theta: Array) -> Array:
    return problem.margin_fit.gradient(problem.fit.at(theta)) + problem.penalty.apply(theta)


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
    proxed, _ = penalty.proximal_step(theta, gradient, jnp.full_like(curvature, curvature.max()))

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


def _solve(product: Linear, b: Array, precondition: Linear, project: Linear = lambda v: v) -> Array:
    """Solves a symmetric system on the range of `project`, differentiably; or gives NaN."""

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
        # A nearly flat direction can dominate that norm, and its rounding then swamps the others.
        solved &= jnp.abs(project(remainder)).max() <= 0.02
        return size * end.x + nan_unless(solved, b.dtype)

    return symmetric_solve(product, b, solve)


def _rough_hessian(
    problem: Problem, point: Point, gradient: Array, objective: Array, how: LinearSolve
) -> tuple[Array | None, Array]:
    """An estimate of the smooth part's Hessian if it may be formed, and its positive diagonal."""
    fit, penalty, hessian = problem.margin_fit, problem.penalty, None
    if how is LinearSolve.WHOLE:
        share = jnp.full_like(objective, max(fit.first_sample_share(), 0.1))
        hessian = penalty.added_to(fit.hessian(point.margins, share)[0])
        diagonal = jnp.diagonal(hessian)
    else:
        diagonal = fit.diagonal(point.margins) + penalty.diagonal()
    curvature = positive_curvature(diagonal, gradient, problem.scale(objective))
    if hessian is None:
        return None, curvature
    return problem.pinned(hessian + jnp.diag(curvature - diagonal)), curvature


def _preconditioner(hessian: Array | None, metric: Array, follow: Linear) -> Linear:
    if hessian is None:
        return lambda v: v / metric
    identity = _identity(metric)
    transposed = jax.vmap(follow)(identity)
    # The system is singular on the null space of J, so M·(I − J) is added there.
    filling = (identity - transposed) * metric[None]
    return _factor(filling + dot(dot(transposed, hessian), transposed.T), metric).solve


def _factor(hessian: Array, curvature: Array) -> Factor:
    return Factor.of(jax.lax.stop_gradient(hessian), eps(curvature) * curvature)


def _identity(like: Array) -> Array:
    return varying((jnp.eye(len(like), dtype=like.dtype), like))[0]
