"""Line searches: backtracking on the objective, and false position on its slope."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from radojax._backend import ops, xp
from radojax._problems import Point, Problem

# A step must win this share of the decrease that its slope promises (Armijo's rule).
_SUFFICIENT_DECREASE = 1e-2

# Above this residual, or on an exponential tail, the curvature falls along a step, so twice its
# length is tried first.
FAR = 0.2

# A double step must decrease the objective by this share of a single step's slope. A single step
# achieves 1/2 on a quadratic and 1 − 1/e on an exponential tail, where doubling pays.
_LONG_DECREASE = 0.62

FLAT = 0.1  # A search on the slope ends where that is this share of the first one.
_MOST_TRIALS = 20


def line_search(
    problem: Problem,
    start: Point,
    objective: Array,
    end: Point,
    slope: Array,
    noise: Array,
    longest: Array | float = 1,
) -> tuple[Array, Point, Array]:
    """The share of a step that Armijo's rule accepts, or 0, and the point and objective there."""
    shortest = float(xp.finfo(noise.dtype).eps) ** 3

    def rejected(trial: tuple[Array, Point, Array]) -> Array:
        length, _, value = trial
        # On a quadratic a double step lands at the same objective on the other side, so the
        # allowance for rounding counts against it.
        fall = xp.minimum(slope, 0)
        allowed = objective + xp.where(
            length > 1, _LONG_DECREASE * fall - noise, _SUFFICIENT_DECREASE * length * fall + noise
        )
        return ~(value <= allowed) & (length > shortest)

    def shorten(trial: tuple[Array, Point, Array]) -> tuple[Array, Point, Array]:
        # A step that fails at a hundredth of its length is far too long, so it shrinks faster.
        length = xp.where(trial[0] > 1e-2, trial[0] / 2, trial[0] / 4)
        point = problem.fit.between(start, end, length)
        return length, point, problem.objective(point)

    first = (xp.full_like(noise, 2 * longest), start, xp.full_like(noise, xp.inf))
    moved = ops.while_loop(rejected, shorten, first)
    return ops.select(moved[0] > shortest, moved, (xp.zeros_like(noise), start, objective))


class _Bracket(NamedTuple):
    """The last trial, and an earlier one whose slope has the other sign."""

    length: Array
    slope: Array
    other: Array
    other_slope: Array
    trials: Array


def flat_point(slope_at: Callable[[Array], Array], first_slope: Array, last_slope: Array) -> Array:
    """A length between 0 and 1 at which an increasing slope is near 0, by the Illinois method."""

    def narrowed(at: _Bracket) -> _Bracket:
        length = at.length + (at.other - at.length) * at.slope / (at.slope - at.other_slope)
        slope = slope_at(length)
        other = ops.select((slope > 0) == (at.slope > 0), (at.other, at.other_slope / 2), at[:2])
        return _Bracket(length, slope, *other, at.trials + 1)

    def goes_on(at: _Bracket) -> Array:
        return (xp.abs(at.slope) > -FLAT * first_slope) & (at.trials < _MOST_TRIALS)

    one = xp.ones_like(last_slope)
    start = _Bracket(one, last_slope, 0 * one, first_slope, xp.int32(0))
    return ops.while_loop(goes_on, narrowed, start).length
