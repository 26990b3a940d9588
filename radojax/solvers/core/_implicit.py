"""Derivatives of a fit, from its optimality condition.

With f the smooth part and M a diagonal metric, the optimum is a fixed point of
θ ↦ prox(θ − ∇f(θ)/M). Differentiating that equation needs neither the solver nor its start.

A norm that ties coordinates together has a prox only if M is the same for all of them, and that
loses the digits of small columns beside large ones. So the built-in norms name the directions in
which they are smooth at θ, and the equation is that the whole gradient vanishes along those.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from radojax._backend import Factor, conjugate_gradients, dot, eps, in_one_piece, ops, ratio
from radojax._problems import MarginSystem, Point, Problem, Support, preconditioner
from radojax.regularizers import face
from radojax.solvers.stopping import SMALL_MATRIX, positive_curvature

T = TypeVar("T")

Linear = Callable[[Array], Array]

_MOST_PRODUCTS = 5000


def optimum(
    problem: Problem, theta: Array, objective: Array, valid: Array, support: Support | None = None
) -> tuple[Array, Array]:
    """A problem's known minimiser and minimum, as functions of it; of NaN slope unless `valid`.

    A support vector machine gives its `support`.
    """

    def attach(known: tuple[Array, Array]) -> tuple[Array, Array]:
        return in_one_piece(lambda: _optimum(problem, *known, valid, support), known, valid)

    return ops.with_derivative_rule(attach, (theta, objective))


@jax.custom_jvp
def _optimum(
    problem: Problem, theta: Array, objective: Array, valid: Array, support: Support | None
) -> tuple[Array, Array]:
    return theta, objective


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
def _optimum_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    problem, _, _, valid, support = primals
    known, moving = optimum(*primals), list(_perturbed(tangents[0]).values())
    if support is not None and _perturbed(tangents[0].fit.design):
        valid &= support.is_independent  # Rows that repeat each other part when one moves.

    def if_valid(leaf: Any) -> Any:
        return leaf if isinstance(leaf, SymbolicZero) else jnp.where(valid, leaf, 0)

    # Selecting on both sides keeps a failed fit's own NaN out of either mode.
    tangent = jax.tree.map(if_valid, tangents[0])
    if support is None:
        changes = _smooth_changes(problem, tangent, *known)
    else:
        changes = _support_changes(problem, tangent, known[0], support)
    total = sum((leaf.sum() for leaf in moving), jnp.zeros_like(known[1]))
    spoilt = (if_valid(own) + _spoilt(valid, jnp.broadcast_to(total, own.shape)) for own in changes)
    return known, tuple(spoilt)


def _spoilt(valid: Array, tangent: Array) -> Array:
    """0 if valid, and else NaN; but in reverse mode, 0 for a result that was not used.

    A linear solve is the one public way to give a linear map a transpose of one's own.
    """

    def answer(is_fine: Array, like: Array) -> Array:
        return jnp.where(is_fine, jnp.zeros_like(like), jnp.nan)

    return jax.lax.custom_linear_solve(
        lambda v: v,
        tangent,
        solve=lambda _, v: answer(valid, v),
        transpose_solve=lambda _, v: answer(valid | (v == 0).all(), v),
    )


def _support_changes(
    problem: Problem, tangent: Any, theta: Array, support: Support
) -> tuple[Array, Array]:
    """dθ and the objective's change, while the same rows are on the margin and inside it."""
    frozen = MarginSystem(jax.lax.stop_gradient(problem), support).factored()

    def solved(moved: Problem) -> tuple[Array, Array]:
        system = MarginSystem(moved, support)
        targets, parts = ravel_pytree(system.targets)  # JAX transposes no solve that is part zero.
        solution = jax.lax.custom_linear_solve(
            lambda v: jnp.concatenate(system.product(parts(v))),
            targets,
            lambda _, b: jnp.concatenate(frozen.solve_or_nan(parts(b))),
            symmetric=True,
        )
        return parts(solution)

    multipliers = solved(problem)[1]

    def lagrangian(moved: Problem) -> Array:
        return MarginSystem(moved, support).lagrangian(theta, multipliers)

    return _jvp(solved, problem, tangent)[0], _jvp(lagrangian, problem, tangent)


def _smooth_changes(
    problem: Problem, tangent: Any, theta: Array, objective: Array
) -> tuple[Array, Array]:
    """dθ and the objective's change, for a smooth loss."""
    point = problem.fit.at(theta)
    frozen = jax.lax.stop_gradient((problem, point, _smooth_gradient(problem, theta), objective))
    hessian, curvature = _rough_hessian(*frozen)
    curved = _hessian_product(problem, point, curvature)
    if hessian is not None:
        hessian = problem.pinned(hessian)
    rest = problem.penalty.rest
    if rest is None:
        b = -_jvp(lambda moved: _smooth_gradient(moved, theta), problem, tangent)
        if hessian is None:
            change = _solve(curved, b, preconditioner(*frozen[:2], curvature).solve)
        else:
            change = _solve(curved, b, _preconditioner(hessian, curvature, None))
    elif face(rest, theta) is not None:
        change = _on_face(problem, tangent, theta, curved, hessian, curvature)
    else:
        change = _through_prox(problem, tangent, theta, curved, hessian, curvature)
    return change, _jvp(lambda moved: moved.objective(moved.fit.at(theta)), problem, tangent)


def _smooth_gradient(problem: Any, theta: Array) -> Array:
    return problem.fit.gradient(problem.fit.at(theta)) + problem.penalty.apply(theta)


def _hessian_product(problem: Any, point: Point, curvature: Array) -> Linear:
    loss, count = problem.fit.hessian_product(point), problem.fit.num_scores
    if count == 1:
        return lambda v: loss(v) + problem.penalty.apply(v)
    sizes = problem.shift_curvatures(curvature)

    def product(v: Array) -> Array:
        shift = jnp.repeat(sizes * v.reshape(-1, count).mean(1), count)
        return loss(v) + problem.penalty.apply(v) + shift

    return product


def _on_face(
    problem: Problem, tangent: Any, theta: Array, curved: Linear, hessian: Any, curvature: Array
) -> Array:
    """dθ, from the projection P on the directions in which the whole objective is smooth."""
    corner = _corner(*jax.lax.stop_gradient((problem, theta)), curvature)
    project: Any = face(jax.lax.stop_gradient(problem.penalty.rest), corner)
    at = corner + (theta - jax.lax.stop_gradient(theta))

    def gradient(moved: Problem) -> Array:
        return _smooth_gradient(moved, theta) + jax.grad(moved.penalty.rest_value)(at)

    _, norm_curved = jax.linearize(jax.grad(problem.penalty.rest_value), at)
    if hessian is None:  # Alternating signs cancel most of what lies off the norm's diagonal.
        signs = jnp.where(jnp.arange(len(theta)) % 2 == 0, 1, -1).astype(theta.dtype)
        curvature += jax.lax.stop_gradient(jnp.abs(norm_curved(signs)))
    else:
        hessian += jax.lax.stop_gradient(jax.vmap(norm_curved)(_identity(theta)))
        curvature = jnp.maximum(curvature, jnp.diagonal(hessian))
    shared = jnp.abs(project(jnp.sign(corner) * curvature))  # Equal where coordinates move as one.
    metric = jnp.where(shared > 0, shared, curvature)

    def system(v: Array) -> Array:
        along = project(v)
        return project(curved(along) + norm_curved(along)) + metric * (v - along)

    b = -project(_jvp(gradient, problem, tangent))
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
    problem: Problem, tangent: Any, theta: Array, curved: Linear, hessian: Any, curvature: Array
) -> Array:
    """dθ, from the derivative J of the prox."""
    metric = jax.lax.stop_gradient(problem.penalty.metric(curvature))

    def shifted(problem: Problem) -> Array:
        return theta - _smooth_gradient(problem, theta) / metric

    direct = _jvp(lambda moved: moved.penalty.prox(shifted(moved), metric), problem, tangent)
    _, follow = jax.linearize(lambda v: problem.penalty.prox(v, metric), shifted(problem))

    # dθ = direct + J·(dθ − H·dθ/M). Writing dθ = direct + J·w turns that into a symmetric system
    # for w, since M·J is symmetric.
    def system(w: Array) -> Array:
        moved = follow(w)
        return metric * follow(w - moved + curved(moved) / metric)

    b = metric * follow(direct - curved(direct) / metric)
    change = direct + follow(_solve(system, b, _preconditioner(hessian, metric, follow)))
    # The farther the metric is from the curvature, the more of the solve's digits are lost.
    mismatch = curvature / metric
    return change + _spoilt(mismatch.max() * eps(theta) ** 0.5 < mismatch.min(), change)


def _solve(product: Linear, b: Array, precondition: Linear) -> Array:
    """Solves a symmetric system, differentiably. It gives NaN if the residual stays too large."""

    def solve(product: Linear, b: Array) -> Array:
        size = jnp.abs(b).max()
        b = ratio(b, size)
        energy = dot(b, precondition(b))

        def within(share: float, remainder: Array) -> Array:
            return dot(remainder, precondition(remainder)) <= share * energy

        # The error's energy is to fall by about eps, which leaves half the digits.
        w, remainder = conjugate_gradients(
            product, b, precondition, lambda _, r: within(eps(b) / 10, r), _MOST_PRODUCTS
        )
        # The remainder that the iteration carries can drift away from the true one.
        solved = within(eps(b) / 10, remainder) & within(eps(b) ** 0.6, b - product(w))
        return jnp.where(solved, size * w, jnp.nan)

    return jax.lax.custom_linear_solve(product, b, solve, symmetric=True)


def _rough_hessian(
    problem: Any, point: Point, gradient: Array, objective: Array
) -> tuple[Array | None, Array]:
    """An estimate of the smooth part's Hessian if it is small, and its positive diagonal."""
    fit, penalty, hessian = problem.fit, problem.penalty, None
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
        # Where J is 0 the system is too; M·(I − J) fills that part in.
        filling = (identity - transposed) * metric[None]
        hessian = filling + dot(dot(transposed, hessian), transposed.T)
    return Factor.of(jax.lax.stop_gradient(hessian), eps(metric) * metric).solve


def _identity(like: Array) -> Array:
    return jnp.eye(len(like), dtype=like.dtype)


def _jvp(function: Callable[[Any], T], tree: Any, tangents: Any) -> T:
    """The derivative along the perturbed leaves, without arrays of zeros for the others."""
    leaves, structure = jax.tree.flatten(tree)
    moving = _perturbed(tangents)

    def of_moving(values: dict[int, Array]) -> T:
        return function(
            jax.tree.unflatten(structure, (values.get(i, leaf) for i, leaf in enumerate(leaves)))
        )

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]


def _perturbed(tangents: Any) -> dict[int, Array]:
    leaves = enumerate(jax.tree.leaves(tangents))
    return {i: leaf for i, leaf in leaves if not isinstance(leaf, SymbolicZero)}


def without_derivatives(what: str, inputs: T) -> T:
    """`inputs`, but asking for a derivative through them is an error that names `what`."""
    identity = jax.custom_jvp(lambda inputs: inputs)

    @identity.defjvp
    def refuse(primals: Any, tangents: Any) -> NoReturn:
        raise NotImplementedError(
            f"{what} is not smooth, so radojax gives it no derivative. Differentiate a fit of a "
            "smooth pair such as LOG_EXP, or a support vector machine with Ridge on up to 2,048 "
            "dense columns on one device; or pass its inputs through jax.lax.stop_gradient."
        )

    return ops.with_derivative_rule(identity, inputs)
