"""One interior-point step, for a hinge or a square loss, a ridge, and a norm.

The hinge is one block of terms max_k v_ik, and the norm another. A square loss has no barrier, but
its slopes are a dual variable all the same: under a weak penalty, the scores cannot resolve them.
"""

import math

from jax import Array

from radojax._backend import dot, eps, xp
from radojax._problems import (
    LinearSolve,
    MarginSystem,
    Point,
    Problem,
    RowFit,
    Units,
    factored_hessian,
    hinge_fit,
    hinge_slopes,
    margin_size,
)
from radojax.solvers.methods._mehrotra import Duals, Iterate, predicted_and_corrected
from radojax.solvers.methods._norm_block import Norm, NormModel


def first_iterate(problem: Problem, norm: Norm | None, point: Point, how: LinearSolve) -> Iterate:
    """An interior point at this θ."""
    theta, room = point.theta, margin_size(problem)
    duals = [] if norm is None else [norm.first_duals(theta, room)]
    if problem.fit.pair.smooth:
        return Iterate(theta, xp.zeros_like(point.margins), duals)
    fit = hinge_fit(problem.fit)
    if how is not LinearSolve.BY_CLASS:
        return Iterate(theta, None, [Duals.centred(fit.violations(point.margins), room), *duals])
    # So few rows are easy to separate, and most of each one's probability ends on its own class.
    # Starting there saves a fifth of the steps.
    uniform, slacks = Duals.centred(fit.violations(point.margins), 0.3 * room)
    return Iterate(theta, None, [Duals((uniform + 3 * fit.no_multipliers()) / 4, slacks), *duals])


def dual_slopes(problem: Problem, iterate: Iterate) -> Array:
    """The loss's slopes in the margins, as the dual variables have them."""
    if iterate.slopes is not None:
        return iterate.slopes
    return hinge_slopes(problem.fit, iterate.duals[0].multipliers)


def dual_gradient(problem: Problem, iterate: Iterate) -> Array:
    """The gradient of the ridge, and of a loss with the `dual_slopes`."""
    return problem.gradient(iterate.theta, dual_slopes(problem, iterate))


def block_weights(problem: Problem, norm: Norm | None) -> list[Array]:
    """The weight of each term, block by block."""
    assert isinstance(problem.fit, RowFit)
    of_norm = [] if norm is None else [xp.full_like(norm.costs, norm.weight)]
    return of_norm if problem.fit.pair.smooth else [problem.fit.weights, *of_norm]


def advanced(
    problem: Problem,
    norm: Norm | None,
    iterate: Iterate,
    scores: Array,
    gradient: Array,
    units: Units,
    how: LinearSolve,
    recentrings: int = 0,
) -> Iterate:
    """The next iterate, given this one's margins and its `dual_gradient`."""
    fit, penalty, (theta, slopes, duals) = problem.margin_fit, problem.penalty, iterate
    if norm is not None:
        model = NormModel.of(norm, duals[-1])
        diagonal, rank_one = model.hessian()
        if how is LinearSolve.BY_ROWS:
            diagonal += _proximal_term(problem, norm, duals[-1])
        gradient = gradient + norm.gradient(duals[-1].multipliers)
        problem = problem._replace(penalty=penalty.plus_ridge(diagonal))

    if slopes is None:
        system = MarginSystem.of(problem, duals[0].barrier(units.largest_barrier()), how)
        values, solve_loss = system.fit.violations(scores), system.solve
    else:
        factor, values = (
            factored_hessian(problem, Point(theta, scores), how),
            fit.slopes(scores) - slopes,
        )

        def solve_loss(b: Array, offsets: Array) -> tuple[Array, Array]:
            move, change = factor.balance(problem, b, offsets)
            return move, offsets + fit.curvature(scores)(change)

    if has_rank_one := norm is not None and norm.p < math.inf:  # By Sherman and Morrison's formula.
        response = solve_loss(rank_one, xp.zeros_like(values))
        pivot = xp.maximum(1 - dot(rank_one, response[0]), eps(theta))

    def solve(offsets: list[Array]) -> tuple[Array, Array | None, list[Array]]:
        b, changes = -gradient, []
        if norm is not None:
            changes = [model.pulls(norm.values(theta) + offsets[-1], model.levels, model.mending)]
            b = b - norm.gradient(changes[0])
        move, change = solve_loss(b, values + offsets[0] if slopes is None else values)
        if has_rank_one:
            length = dot(rank_one, move) / pivot
            move, change = move + length * response[0], change + length * response[1]
        if norm is not None:
            changes = [changes[0] + model.pulls(norm.values(move))]
        return (move, None, [change, *changes]) if slopes is None else (move, change, changes)

    end = predicted_and_corrected(iterate, block_weights(problem, norm), solve, recentrings)
    if slopes is not None:
        return end
    (P, s), *others = end.duals
    return end._replace(duals=[Duals(P / P.sum(1, keepdims=True), s), *others])


def _proximal_term(problem: Problem, norm: Norm, duals: Duals) -> Array:
    """A little curvature for every weight, in proportion to its column's mean square.

    It does for a solve by rows what the cap on P/s does for one by columns.
    """
    fit = problem.fit
    assert isinstance(fit, RowFit)
    squares = fit.design.squares(fit.weights) / fit.weights.sum() / margin_size(problem) ** 2
    size = norm.weight * (duals.multipliers * duals.slacks.mean(1, keepdims=True)).sum()
    return eps(size) ** 0.5 * size * xp.where(squares > 0, squares, 1)
