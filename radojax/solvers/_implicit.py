"""Derivatives of a fit, from its optimality condition.

With f the smooth part and M a diagonal metric, the optimum is a fixed point of
θ ↦ prox(θ − ∇f(θ)/M). Differentiating that equation needs neither the solver nor its start.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from radojax._ground import conjugate_gradients, dot, eps, in_one_piece
from radojax._problems import MarginFit, Point, Problem
from radojax.solvers._descent import SMALL_MATRIX
from radojax.solvers._model import Factor, positive_curvature

T = TypeVar("T")

_MOST_PRODUCTS = 5000


def optimum(problem: Problem, theta: Array, objective: Array, valid: Array) -> tuple[Array, Array]:
    """A problem's known minimiser and minimum, as functions of it; of NaN slope unless `valid`."""
    return in_one_piece(
        lambda: _optimum(problem, theta, objective, valid), (theta, objective), valid
    )


@jax.custom_jvp
def _optimum(problem: Problem, theta: Array, objective: Array, valid: Array) -> tuple[Array, Array]:
    return theta, objective


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
def _optimum_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    problem, _, _, valid = primals
    theta, objective = optimum(*primals)
    fit, penalty = problem.fit, problem.penalty
    assert isinstance(fit, MarginFit)
    point = fit.at(theta)
    gradient = fit.gradient(point) + penalty.apply(theta)
    frozen = jax.lax.stop_gradient((problem, point, gradient, objective))
    hessian, curvature = _rough_hessian(*frozen)
    metric = jax.lax.stop_gradient(penalty.metric(curvature))

    def update(problem: Any) -> tuple[Array, Array]:
        point = problem.fit.at(theta)
        gradient = problem.fit.gradient(point) + problem.penalty.apply(theta)
        return problem.penalty.prox(theta - gradient / metric, metric), problem.objective(point)

    direct, objective_change = _jvp(update, problem, tangents[0])
    _, follow = jax.linearize(lambda v: penalty.prox(v, metric), theta - gradient / metric)

    def curved(v: Array) -> Array:
        return fit.hessian_product(point, v) + penalty.apply(v)

    # With J the prox's derivative, dθ = direct + J·(dθ − H·dθ/M). Writing dθ = direct + J·w turns
    # that into a symmetric system for w, since M·J is symmetric.
    def system(w: Array) -> Array:
        moved = follow(w)
        return metric * follow(w - moved + curved(moved) / metric)

    def solve(product: Callable[[Array], Array], b: Array) -> Array:
        precondition = _preconditioner(hessian, metric, follow)
        size = jnp.abs(b).max()
        b = b / jnp.where(size > 0, size, 1)
        # The error's energy is to fall by about eps, which leaves half the digits.
        wanted = eps(b) / 10 * dot(b, precondition(b))

        def solved(_: Array, remainder: Array) -> Array:
            return dot(remainder, precondition(remainder)) <= wanted

        w, remainder = conjugate_gradients(product, b, precondition, solved, _MOST_PRODUCTS)
        return jnp.where(solved(w, remainder), size * w, jnp.nan)

    if penalty.rest is None:  # J is the identity, so dθ is solved for as it is.
        change = jax.lax.custom_linear_solve(curved, metric * direct, solve, symmetric=True)
    else:
        b = metric * follow(direct - curved(direct) / metric)
        change = direct + follow(jax.lax.custom_linear_solve(system, b, solve, symmetric=True))
    spoil = jnp.where(valid, 1, jnp.nan)
    return (theta, objective), (spoil * change, spoil * objective_change)


def _rough_hessian(
    problem: Any, point: Point, gradient: Array, objective: Array
) -> tuple[Array | None, Array]:
    """An estimate of the smooth part's Hessian if it is small, and its positive diagonal."""
    fit, penalty, hessian = problem.fit, problem.penalty, None
    if len(gradient) <= SMALL_MATRIX:
        effort = jnp.full_like(objective, max(fit.first_effort(), 0.1))
        hessian = penalty.added_to(fit.hessian(point.cache, effort)[0])
        diagonal = jnp.diagonal(hessian)
    else:
        diagonal = fit.diagonal(point.cache) + penalty.diagonal()
    curvature = positive_curvature(diagonal, gradient, problem.scale(objective))
    return None if hessian is None else hessian + jnp.diag(curvature - diagonal), curvature


def _preconditioner(
    hessian: Array | None, metric: Array, follow: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    if hessian is None:
        return lambda v: v / metric
    identity = jnp.eye(len(metric), dtype=metric.dtype)
    transposed = jax.vmap(follow)(identity)
    # Where J is 0 the system is too; M·(I − J) fills that part in.
    matrix = (identity - transposed) * metric[None] + dot(dot(transposed, hessian), transposed.T)
    return Factor.of(matrix, eps(metric) * metric).solve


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
            f"{what} is not smooth, so radojax gives it no derivative. Differentiate "
            "a fit of a smooth pair such as LOG_EXP, or pass its inputs through "
            "jax.lax.stop_gradient."
        )

    return identity(inputs)
