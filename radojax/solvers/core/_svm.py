"""Derivatives of a ridge support vector machine, while its support stays the same.

The Lagrangian's gradient stays 0, and the violations of a row's active classes stay equal. These
equations are linear in θ and the multipliers (as in OptNet; Amos and Kolter, 2017). Rows on the
margin may repeat or depend on each other, which leaves the multipliers open but not θ. The method
of multipliers solves such a system, and shares a change among copies by their weights.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from radojax._backend import (
    Factor,
    compiled,
    differentiated_by,
    dot,
    eps,
    nan_unless,
    ops,
    ratio,
    symmetric_solve,
)
from radojax._problems import (
    LinearSolve,
    MarginSystem,
    Problem,
    SupportGuess,
    exact_support,
    hinge_fit,
    hinge_slopes,
    lagrangian_gradient,
)
from radojax.regularizers import unpenalized_columns
from radojax.solvers.core._driver import State
from radojax.solvers.core._tangents import (
    Optimum,
    derivative_along,
    if_valid,
    nan_derivative_unless,
    perturbed,
)

_MOST_REFINEMENTS = 100


class _Optimum(NamedTuple):
    theta: Array
    objective: Array
    multipliers: Array


def svm_optimum(
    problem: Problem, state: State, valid: Array, guess: SupportGuess, how: LinearSolve
) -> Optimum:
    """A ridge SVM's minimiser and minimum, as functions of it. Their derivatives need `valid`."""
    support, is_settled = exact_support(*jax.lax.stop_gradient((problem, guess)), how)
    known = _Optimum(state.theta, state.objective, support.multipliers)
    attached = differentiated_by(_derivative, symbolic_zeros=True)
    theta, objective, _ = attached(known, problem, valid & is_settled, support)
    return Optimum(theta, objective, support)


def _derivative(known: _Optimum, inputs: tuple, tangents: tuple) -> _Optimum:
    problem, valid, support = inputs
    frozen, is_active = jax.lax.stop_gradient(problem), support.barrier > 0
    system = MarginSystem.of(frozen, jax.lax.stop_gradient(support.barrier), support.linear_solve)
    weights = jnp.where(is_active, system.fit.weights[:, None], 0)

    def conditions(moved: Problem) -> tuple[Array, Array]:
        fit = hinge_fit(moved.fit)
        ties = weights * system.ties.centred(fit.violations(fit.margins(known.theta)))
        return lagrangian_gradient(moved, known.theta, known.multipliers), ties

    def lagrangian(moved: Problem) -> Array:
        fit = hinge_fit(moved.fit)
        losses = ops.row_dots(known.multipliers, fit.violations(fit.margins(known.theta)))
        return dot(fit.weights, losses) + moved.penalty(known.theta)

    def changes_along(tangent: Problem) -> tuple[Array, ...]:
        # JAX cannot transpose a linear solve if part of its right-hand side is a symbolic zero, so
        # both parts go in one vector.
        b, parts = ravel_pytree(derivative_along(conditions, problem, tangent))

        def product(v: Array) -> Array:
            return ravel_pytree(_product(problem, system, weights, *parts(v)))[0]

        def solve(b: Array) -> Array:
            solution, is_solved = _refined(frozen, system, weights, *parts(b))
            return ravel_pytree(solution)[0] + nan_unless(is_solved, b.dtype)

        theta, multipliers = parts(symmetric_solve(product, -b, solve))
        return (
            theta,
            derivative_along(lagrangian, problem, tangent),
            jnp.where(is_active, multipliers, 0),
        )

    # With no row on the margin, a free intercept is optimal anywhere in an interval. Any change
    # that unbalances the classes' weights makes it jump, so it has no derivative in them.
    is_free, moving = frozen.penalty.diagonal() == 0, tangents[0].fit
    is_unique = _holds_free_weights(frozen, system, is_free)
    if system.fit.design.shape[0] <= system.fit.design.shape[1]:
        valid &= _keeps_its_digits(frozen, *jax.lax.stop_gradient((known.theta, known.multipliers)))
    if perturbed(moving.weights):
        valid &= is_unique & (support.num_ties == 0)
    if perturbed(moving.design):
        # On one kink the slope is that of one side, as relu's is at 0. Where several meet, the
        # support's slope may be that of no side.
        valid &= (support.num_ties <= 1) & _depend_only_as_copies(frozen, system, weights)
    theta, objective, multipliers = if_valid(valid, changes_along, tangents[0])
    theta += nan_derivative_unless(is_unique | ~is_free, theta)
    return _Optimum(theta, objective, multipliers)


@compiled()
def _product(
    problem: Problem, system: MarginSystem, weights: Array, x: Array, multipliers: Array
) -> tuple[Array, Array]:
    """The symmetric matrix of the equations, times a change in θ and in the multipliers."""
    fit = hinge_fit(problem.fit)
    slopes = fit.violation_slopes(weights * system.ties.centred(multipliers))
    ties = weights * system.ties.centred(fit.violation_changes(fit.margins(x)))
    return problem.gradient(x, slopes), ties


class _Refinement(NamedTuple):
    x: Array
    multipliers: Array
    first_error: Array
    error: Array
    has_improved: Array
    steps: Array


@compiled()
def _refined(
    problem: Problem, system: MarginSystem, weights: Array, b: Array, ties: Array
) -> tuple[tuple[Array, Array], Array]:
    """The solution of `_product` = (b, ties), and whether there is one within the precision."""
    size = jnp.maximum(jnp.abs(b).max(), jnp.abs(ties).max())
    b, ties = ratio(b, size), ratio(ties, size)

    def refine(last: _Refinement) -> _Refinement:
        found = _product(problem, system, weights, last.x, last.multipliers)
        remainder, offsets = problem.without_shifts(b - found[0]), ratio(found[1] - ties, weights)
        x, multipliers = system.solve(remainder, offsets)
        # The step's size in the norm in which the method of multipliers contracts.
        error = (
            jnp.abs(dot(x, remainder))
            + (weights * ratio(multipliers**2, system.ties.barrier)).sum()
        )
        error += (weights * system.ties.barrier * system.ties.centred(offsets) ** 2).sum()
        first = jnp.maximum(last.first_error, error)
        improved = (error < last.error) | (last.steps < 2)
        moved = last.x + x, last.multipliers + multipliers
        return _Refinement(*moved, first, error, improved, last.steps + 1)

    def continues(last: _Refinement) -> Array:
        is_rough = last.error > eps(b) ** 1.5 * last.first_error
        return is_rough & last.has_improved & (last.steps < _MOST_REFINEMENTS)

    zero = jnp.zeros_like(size)
    start = _Refinement(0 * b, 0 * ties, zero, zero + jnp.inf, jnp.array(True), jnp.int32(0))
    end = ops.while_loop(continues, refine, start)
    return (size * end.x, size * end.multipliers), end.error <= eps(b) * end.first_error


def _keeps_its_digits(problem: Problem, theta: Array, multipliers: Array) -> Array:
    """Whether θ is far above the rounding of the rows' pulls, whose sum it is on a wide table.

    Under a weak ridge, copies of a row with different labels have huge pulls that cancel.
    """
    fit, ridge = hinge_fit(problem.fit), problem.penalty.diagonal()
    pulls = hinge_slopes(fit, multipliers)
    rounding = eps(theta) ** 2 * ratio(fit.design.squares(pulls * pulls).ravel(), ridge).sum()
    return rounding <= 1e-7 * dot(theta, problem.penalty.apply(theta))


def _holds_free_weights(problem: Problem, system: MarginSystem, is_free: Array) -> Array:
    """Whether the ties on the margin determine the weights that have no ridge."""
    fit, factor, shares = system.fit, system.factor, system.ties.shares
    is_held = (2 * factor.excess < factor.diagonal) & (factor.pivots > 100 * eps(factor.pivots))
    columns = unpenalized_columns(problem.penalty.whole, len(is_free), fit.num_scores)
    if columns.sum() != 1:
        return (is_held | ~is_free).all()
    # An intercept's pivots are blurred by the other columns. It is held if ties link all classes,
    # so that the Laplacian of their graph has one null vector.
    is_linking = (fit.weights > 0) & (fit.design.take_column(jnp.int32(columns.argmax())) != 0)
    active = ((shares > 0) & is_linking[:, None]).astype(shares.dtype)
    links = (dot(active.T, active) > 0).astype(shares.dtype)
    has_rows = is_free.reshape(len(columns), -1)[columns.argmax()] | jnp.zeros(len(links), bool)
    pin = (has_rows[:, None] & has_rows[None]).astype(links.dtype)
    laplacian = Factor.of(pin + jnp.diag(links.sum(1)) - links, (~has_rows).astype(links.dtype))
    is_held |= np.repeat(columns, fit.num_scores)
    return (is_held | ~is_free).all() & (laplacian.pivots().min() > eps(links) ** 0.5)


def _depend_only_as_copies(problem: Problem, system: MarginSystem, weights: Array) -> Array:
    """Whether θ can follow any change of the rows on the margin that moves copies alike.

    If rows on the margin are dependent but not copies, moving one takes another off the margin, and
    θ has no derivative in X. To detect that, the test solves for a target that is a strongly
    non-linear function of each row, which copies share but dependent rows cannot meet.
    """
    fit, width = system.fit, problem.scaling.width
    scores = fit.margins(jnp.asarray(np.cos(np.arange(width) ** 2), weights.dtype))
    changes = fit.violation_changes(jnp.cos(8 * ratio(scores, jnp.abs(scores).max())))
    ties = weights * system.ties.centred(changes)
    return _refined(problem, system, weights, jnp.zeros(width, ties.dtype), ties)[1]
