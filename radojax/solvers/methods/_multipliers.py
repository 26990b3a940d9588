"""The SVM with any regularizer, by the method of multipliers (as in Yan and Li, 2020).

Each row keeps multipliers P on the simplex, and its term max_k v_k is replaced by the maximum over
p of ⟨p, v⟩ − ‖p − P‖²/(2σ). That is reached at Q, the projection of P + σ·v on the simplex. It is
piecewise quadratic, and curved only where Q has two entries or more, so a Newton step needs only
the rows on the margin. Once the steps gain little, P becomes Q and σ grows.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, TRUE, dot, eps, largest, ops, ratio, xp
from radojax._problems import (
    LinearSolve,
    Problem,
    SupportGuess,
    Units,
    clear_of_margin,
    factored_covariances,
    hinge_fit,
    hinge_slopes,
    lagrangian_gradient,
    margin_size,
    own_effect,
    typical_slack,
)
from radojax.solvers.core import Method, Optimum, svm_optimum
from radojax.solvers.methods._line_search import FLAT, flat_point
from radojax.solvers.stopping import Optimality, dense_model, dual_bound, duality_gap

# The first σ lets a row's whole multiplier move its own entry of σ·v by this much.
_FIRST_EFFECT = 10
# An update of P multiplies σ by the first number if one Newton step was enough since the last, and
# else by the second. A larger σ needs fewer updates, but more steps for each.
_FAST_GROWTH, _SLOW_GROWTH = 2.6, 1.2
_UNSEEN_GAIN = 20  # With no ridge to bound it, what is left counts as so many times a step's gain.
_LEAST_DAMPING, _MOST_DAMPING = 1e-10, 1.0


class _Iterate(NamedTuple):
    """θ with its violations v, the unprojected multipliers P + σ·v, and their projection Q."""

    theta: Array
    violations: Array
    unprojected: Array
    multipliers: Array
    sigma: Array


class _State(NamedTuple):
    """The iterate, what was measured there, and the best primal and dual values so far.

    Attributes:
        gradient: the Lagrangian's, at θ and Q.
        gain: twice the decrease that the last Newton step promised.
        unsolved: about how much more the steps can gain before P is updated.
        damping: Levenberg and Marquardt's, in units of the curvature of one row on the margin.
        complementarity: Σ w·(max v − ⟨Q, v⟩), the part of the duality gap that updating P removes.
        slack: the typical size of a slack.
        one_row: for each weight with no ridge, about the curvature of a row on the margin, over σ.
        updates: whether the next step starts with an update of P.
        has_updated: whether the last one did.
    """

    iterate: _Iterate
    gradient: Array
    gain: Array
    unsolved: Array
    damping: Array
    complementarity: Array
    slack: Array
    one_row: Array
    updates: Array
    has_updated: Array
    theta: Array
    objective: Array
    lower_bound: Array


@dataclasses.dataclass(frozen=True)
class Multipliers(Method[Problem, _State]):
    """Its residual is the relative duality gap.

    Attributes:
        linear_solve: that of a step.
        support_solve: that of the derivative, or None if there is none.
        seeks_support: whether to go on past the tolerance, to the support that a derivative needs.
    """

    linear_solve: LinearSolve
    support_solve: LinearSolve | None
    seeks_support: bool

    name, patience = "multipliers", 30

    def init(self, problem: Problem, theta: Array) -> _State:
        fit = hinge_fit(problem.fit)
        point, margin = fit.at(theta), margin_size(problem)
        violations = fit.violations(point.margins)
        effect = own_effect(problem)
        sigma = 1 / xp.maximum(margin, effect / _FIRST_EFFECT)
        # With no loss yet, all of a row's probability is on its own class, whose violation is 0.
        iterate = _with_multipliers(theta, violations, fit.no_multipliers(), sigma)
        zero, objective = xp.zeros_like(sigma), problem.objective(point)
        gradient = lagrangian_gradient(problem, theta, iterate.multipliers)
        one_row = fit.layout.total(fit.weights.mean()) / (4 * fit.layout.size)
        return _State(
            iterate,
            gradient,
            gain=objective,
            unsolved=objective,
            damping=zero + _MOST_DAMPING,
            complementarity=objective,
            slack=typical_slack(margin, effect),
            one_row=xp.where(problem.penalty.diagonal() == 0, one_row, 0),
            updates=FALSE,
            has_updated=TRUE,
            theta=theta,
            objective=objective,
            lower_bound=zero,
        )

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        theta, violations, _, multipliers, _ = state.iterate
        scale, fit = problem.scale(state.objective), hinge_fit(problem.fit)

        def raised(known: Array) -> Array:
            loss = fit.layout.total(dot(fit.weights, ops.row_dots(multipliers, violations)))
            spread = fit.layout.largest(xp.abs(violations).max()) + margin_size(problem)
            slopes, gradient = hinge_slopes(fit, multipliers), state.gradient
            bound = dual_bound(problem, theta, loss, slopes, gradient, spread, state.objective)
            return xp.fmax(known, bound)

        is_near = state.complementarity <= xp.maximum(2 * tol, 1e-3) * scale
        lower_bound = ops.only_if(is_near, raised, state.lower_bound, state.lower_bound)
        gap = duality_gap(problem, state.objective, lower_bound)
        # Short of the tolerance, a small complementarity leaves P as it is, so that the steps bring
        # the gradient down.
        is_due, improvable = state.complementarity > tol / 2 * scale, FALSE
        estimate = ratio(state.complementarity + state.gain, scale) + 0 * state.objective
        if self.seeks_support:
            is_active = (multipliers > 0) & (fit.weights > 0)[:, None]
            slacks = xp.where(is_active, violations.max(1, keepdims=True) - violations, 0)
            unsettled = slacks.max() / state.slack
            is_open = unsettled > eps(tol) ** 0.5 / 30
            is_due, estimate = is_due | is_open & (gap <= tol), estimate + unsettled
            improvable = is_open | (state.gain > eps(tol) * scale)
        updates = is_due & (state.unsolved <= state.complementarity / 2)
        grows = updates & (state.iterate.sigma < _largest_sigma(problem, state))
        check = Optimality(gap, gap <= tol, FALSE, estimate, eps(tol) ** 0.75 * scale)
        check = check._replace(improvable=improvable, progressing=grows)
        return check, state._replace(lower_bound=lower_bound, updates=updates)

    def step(self, problem: Problem, state: _State) -> _State:
        fit = hinge_fit(problem.fit)

        def updated(old: _Iterate) -> tuple[_Iterate, Array]:
            growth = xp.where(state.has_updated, _FAST_GROWTH, _SLOW_GROWTH)
            sigma = xp.minimum(growth * old.sigma, _largest_sigma(problem, state))
            violations = fit.violations(fit.margins(old.theta))
            new = _with_multipliers(old.theta, violations, old.multipliers, sigma)
            return new, lagrangian_gradient(problem, new.theta, new.multipliers)

        known = state.iterate, state.gradient
        iterate, gradient = ops.only_if(state.updates, updated, state.iterate, known)
        state = state._replace(iterate=iterate, gradient=gradient)
        step, gain, unsolved = _newton_step(problem, state, self.linear_solve)
        iterate, length = _searched(problem, iterate, step, gain)
        change = xp.where(length == 1, 0.1, xp.where(length < 0.25, 10.0, 1.0))
        damping = xp.clip(change * state.damping, _LEAST_DAMPING, _MOST_DAMPING)

        theta, violations, _, multipliers, _ = iterate
        hinges = largest(violations, 1)
        slacks = hinges - ops.row_dots(multipliers, violations)
        complementarity, loss, total = fit.layout.total(
            (dot(fit.weights, slacks), dot(fit.weights, hinges), fit.weights.sum())
        )
        found = theta, loss + problem.penalty(theta)

        def cleared(theta: Array) -> tuple[Array, Array]:
            factor, objective = clear_of_margin(problem, fit.at(theta))
            return factor * theta, objective

        is_rounding = complementarity <= 16 * eps(theta) * margin_size(problem) * total
        found = ops.only_if(is_rounding, cleared, theta, found)
        is_best = found[1] <= state.objective * (1 + 16 * eps(theta))
        theta, objective = ops.select(is_best, found, (state.theta, state.objective))
        gradient = lagrangian_gradient(problem, iterate.theta, multipliers)
        return state._replace(
            iterate=iterate,
            gradient=gradient,
            gain=gain,
            unsolved=unsolved(gradient),
            damping=damping,
            has_updated=state.updates,
            complementarity=complementarity,
            theta=theta,
            objective=objective,
        )

    def optimum(self, problem: Problem, state: _State, valid: Array) -> Optimum:
        if self.support_solve is None:
            return super().optimum(problem, state, valid)
        theta, _, _, multipliers, _ = state.iterate
        units = Units.of(problem, state.objective, state.slack)
        guess = SupportGuess(theta, multipliers, multipliers > 0, units)
        return svm_optimum(problem, state, valid, guess, self.support_solve)


def _largest_sigma(problem: Problem, state: _State) -> Array:
    most = Units.of(problem, state.objective, state.slack).largest_barrier()
    if problem.penalty.rest is None:
        return xp.maximum(most, state.iterate.sigma)
    return most * eps(most) ** 0.35  # A prox rounds its step, and σ magnifies that.


def _with_multipliers(theta: Array, violations: Array, last: Array, sigma: Array) -> _Iterate:
    # Measured from each row's largest, the active classes' entries keep their digits under any σ.
    unprojected = violations - violations.max(1, keepdims=True)
    unprojected *= sigma
    unprojected += last
    return _Iterate(theta, violations, unprojected, _on_simplex(unprojected), sigma)


def _on_simplex(values: Array) -> Array:
    """The nearest probabilities to each row, by Michelot's (1986) method."""
    if values.shape[1] == 2:
        second = xp.clip((values[:, 1] - values[:, 0] + 1) / 2, 0, 1)
        return xp.stack([1 - second, second]).T
    values = values - values.max(1, keepdims=True)
    near = (values > -1).astype(values.dtype)
    rows = ops.subset(near.sum(1) > 1)
    values = ops.take_rows(values, rows)

    def raised(at: tuple[Array, Array]) -> tuple[Array, Array]:
        kept = (values > at[0][:, None]).astype(values.dtype)
        level = xp.maximum((ops.row_dots(kept, values) - 1) / kept.sum(1), at[0])
        return level, (level > at[0]).any()

    start = xp.full(len(values), -1, values.dtype), TRUE
    level = ops.while_loop(lambda at: at[1], raised, start)[0]
    return ops.put_rows(near, rows, xp.maximum(values - level[:, None], 0))


def _newton_step(
    problem: Problem, state: _State, how: LinearSolve
) -> tuple[Array, Array, Callable[[Array], Array]]:
    """The step, the first-order decrease along it, and `unsolved` from the gradient after it."""
    fit, penalty, iterate = hinge_fit(problem.fit), problem.penalty, state.iterate
    is_active = (iterate.multipliers > 0).astype(fit.weights.dtype)
    counts = is_active.sum(1)
    rows = ops.subset((counts > 1) & (fit.weights > 0))
    is_active, counts, weights = (
        ops.take_rows(own, rows) for own in (is_active, counts, fit.weights)
    )
    shares, weights = is_active / counts[:, None], iterate.sigma * counts * weights
    damping = state.damping * iterate.sigma * state.one_row
    if penalty.rest is None:
        damped = problem._replace(penalty=penalty.plus_ridge(damping))
        hessian = factored_covariances(damped, shares, weights, None, rows, how)
        gradient = problem.without_shifts(state.gradient)
        step = -problem.without_shifts(hessian.solve_roughly(gradient))

        def unsolved(after: Array) -> Array:
            bound = ratio(after**2, 2 * (penalty.diagonal() + iterate.sigma * state.one_row)).sum()
            if how is LinearSolve.ITERATIVE:
                return bound
            # Under a weak ridge, what this factor promises for the next step is far tighter.
            return xp.minimum(bound, 2 * dot(after, hessian.solve_for(problem, after)))

        return step, -dot(state.gradient, step), unsolved
    matrix = problem.pinned(fit.only_rows(rows).violation_hessian(shares, weights))
    theta, scale = iterate.theta, problem.scale(state.objective)
    gradient, tol = state.gradient - penalty.apply(theta), xp.full_like(scale, eps(theta) ** 0.75)
    model, _ = dense_model(theta, gradient, ops.plus_diagonal(matrix, damping), penalty, scale, tol)
    return model.target - theta, -model.slope, lambda _: -_UNSEEN_GAIN * model.slope


def _searched(
    problem: Problem, start: _Iterate, step: Array, gain: Array
) -> tuple[_Iterate, Array]:
    """The iterate near the least value along a step, where the monotone slope is 0; and its length.

    A non-smooth penalty counts by its chord, which lies above it.
    """
    fit, bend = hinge_fit(problem.fit), dot(step, problem.penalty.apply(step))
    change = fit.violation_changes(fit.margins(step))

    def moved(step: Array, change: Array) -> _Iterate:
        unprojected = start.sigma * change
        unprojected += start.unprojected
        theta, violations = start.theta + step, start.violations + change
        return _Iterate(theta, violations, unprojected, _on_simplex(unprojected), start.sigma)

    def slope(length: Array | int, weights: Array, turns: Array, changes: Array) -> Array:
        return length * bend - gain + fit.layout.total(dot(weights, ops.row_dots(turns, changes)))

    def shortened(whole: _Iterate) -> tuple[_Iterate, Array]:
        """A row whose Q is the same at both ends has that Q all the way, so it is left out."""
        rows = ops.subset((whole.multipliers != start.multipliers).any(1))
        weights, changes, unprojected, before = (
            ops.take_rows(own, rows)
            for own in (fit.weights, change, start.unprojected, start.multipliers)
        )

        def slope_at(length: Array) -> Array:
            turns = _on_simplex(unprojected + length * start.sigma * changes) - before
            return slope(length, weights, turns, changes)

        length = flat_point(slope_at, -gain, last_slope)
        return moved(length * step, length * change), length

    whole = moved(step, change)
    last_slope = slope(1, fit.weights, whole.multipliers - start.multipliers, change)
    overshoots = (gain > 0) & (last_slope > FLAT * gain)
    return ops.only_if(overshoots, shortened, whole, (whole, xp.ones_like(gain)))
