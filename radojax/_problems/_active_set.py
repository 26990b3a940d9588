"""The exact support of a ridge support vector machine, which its derivative needs."""

from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import FALSE, eps, ops, ratio, xp
from radojax._problems._hessian import LinearSolve
from radojax._problems._problem import Problem
from radojax._problems._support import (
    MarginSystem,
    Support,
    Ties,
    Units,
    hinge_fit,
    lagrangian_gradient,
    margin_size,
)

_MOST_GUESSES = 8
_CLEAR = 100  # A class is clearly active if its multiplier is this many times its slack.
_TIE = 16  # Within this many rounding units of changing sides, a class is tied.


class SupportGuess(NamedTuple):
    """Where a method ended, and the classes that it takes to be active."""

    theta: Array
    multipliers: Array
    is_active: Array
    units: Units


class _Guess(NamedTuple):
    theta: Array
    multipliers: Array
    violations: Array
    is_active: Array
    clearances: Array
    is_exact: Array
    steps: Array


def exact_support(problem: Problem, given: SupportGuess, how: LinearSolve) -> tuple[Support, Array]:
    """The support, from a guess that is right but for near ties; and whether it was found.

    These are the steps of a primal-dual active-set method (Hintermüller et al., 2002). Each solves
    for the optimum on the guessed support. A class then leaves if its multiplier is negative, and
    enters if it violates the margin more than the active ones.
    """
    theta, multipliers, is_active, units = given
    fit, barrier = hinge_fit(problem.fit), units.largest_barrier()
    violations, is_used = fit.violations(fit.margins(theta)), fit.weights[:, None] > 0

    def on(is_active: Array, multipliers: Array) -> Array:
        kept = xp.where(is_active, xp.maximum(multipliers, eps(theta) * units.multiplier), 0)
        return ratio(kept, kept.sum(1, keepdims=True))

    def clearances(multipliers: Array, violations: Array, is_active: Array) -> Array:
        """How far each class is from changing sides; negative if it is on the wrong one."""
        slacks = -Ties.of(is_active.astype(theta.dtype)).centred(violations)
        values = xp.where(is_active, multipliers / units.multiplier, slacks / units.slack)
        return xp.where(is_used, values, 1)

    def step(last: _Guess) -> _Guess:
        is_active = last.is_active ^ (last.clearances < -_TIE * eps(theta))
        system = MarginSystem.of(problem, xp.where(is_active, barrier, 0), how)

        def refine(_: Array, at: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            move, change = system.solve(-lagrangian_gradient(problem, *at[:2]), at[2])
            return at[0] + move, at[1] + change, at[2] + fit.violation_changes(fit.margins(move))

        start = last.theta, on(is_active, last.multipliers), last.violations
        end = ops.fori_loop(0, 3, refine, start)
        errors = xp.where(is_active & is_used, xp.abs(system.ties.centred(end[2])), 0)
        is_solved = errors.max() <= eps(theta) ** 0.5 * units.slack
        found = clearances(*end[1:], is_active)
        is_exact = is_solved & (found >= -_TIE * eps(theta)).all()
        return _Guess(*end, is_active, found, is_exact, last.steps + 1)

    # A row of weight 0 took no part, and goes with the class that violates its margin most.
    is_active = xp.where(is_used, is_active, violations == violations.max(1, keepdims=True))
    found = clearances(multipliers, violations, is_active)
    errors = xp.where(is_active, xp.abs(violations - violations.max(1, keepdims=True)), 0)
    rivals = xp.where(
        is_used, xp.where(is_active, errors / units.slack, multipliers / units.multiplier), 0
    )
    is_settled = (rivals <= eps(theta) ** 0.5).all()
    found = xp.where(found > _CLEAR * rivals, found, 0)
    guess = _Guess(theta, multipliers, violations, is_active, found, is_settled, xp.int32(0))
    # Even a settled guess takes a step: where only the ridge holds θ, a gain below the objective's
    # rounding can still move a row across the margin.
    start = guess._replace(is_exact=FALSE)
    end = ops.while_loop(lambda at: ~at.is_exact & (at.steps < _MOST_GUESSES), step, start)
    # The steps can cycle if rows on the margin depend on each other. Near ties then count as ties.
    end = ops.select(end.is_exact, end, guess)
    # Under a very strong ridge the scores are tiny beside the margin, whose rounding blurs them.
    # What looks like a tie may then be far from one.
    blur = 4 * eps(theta) * margin_size(problem) / units.slack
    is_known = end.is_exact & ((blur < eps(theta) ** 0.5) | (end.clearances > blur).all())
    num_ties = (end.clearances <= _TIE * eps(theta)).sum(dtype=np.int32)
    multipliers = on(end.is_active, end.multipliers)
    return Support(multipliers, xp.where(end.is_active, barrier, 0), num_ties, how), is_known
