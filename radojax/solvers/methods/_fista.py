"""FISTA in a diagonal metric, with backtracking and restarts."""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, dot, ops, xp
from radojax._problems import Point, Problem
from radojax.solvers.methods._descent import Descent, DescentState

# Curvature is local, so each step first tries a slightly longer stride than the last.
_OPTIMISM = 0.9

# Bounds on the Lipschitz estimate, which keep a flat or a broken loss from overflowing it.
_LEAST, _MOST = 1e-12, 1e30


class _Memory(NamedTuple):
    ahead: Point
    momentum: Array
    lipschitz: Array


class _Trial(NamedTuple):
    lipschitz: Array
    point: Point
    loss: Array
    accepted: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fista(Descent):
    """Each step costs two passes over the data: the margins are extrapolated along with θ."""

    name = "fista"

    def fresh_memory(self, problem: Problem, point: Point) -> _Memory:
        one = xp.ones((), point.theta.dtype)
        return _Memory(point, one, one)

    def step(self, problem: Problem, state: DescentState) -> DescentState:
        fit, penalty, total = problem.margin_fit, problem.penalty, problem.margin_fit.layout.total
        ahead, momentum, lipschitz = state.memory
        metric = penalty.metric(state.curvature)
        value, slopes = fit.loss(ahead), fit.slopes(ahead.margins)
        gradient = fit.transpose_times(slopes) + penalty.apply(ahead.theta)
        noise = problem.noise(ahead.theta, value, state.curvature)

        def attempt(trial: _Trial) -> _Trial:
            weights = 2 * trial.lipschitz * metric
            point = fit.at(penalty.prox(ahead.theta - gradient / weights, weights))
            step, change = point.theta - ahead.theta, point.margins - ahead.margins
            room, loss = dot(step, weights * step - penalty.apply(step)), fit.loss(point)
            turn = fit.slopes(point.margins) - slopes
            rise, bent = total(((slopes * change).sum(), (turn * change).sum()))
            # Near the optimum the change in value is lost in rounding, so the same bound is also
            # tested on the change in slopes.
            accepted = loss <= value + rise + room / 2 + noise
            accepted &= bent <= room + xp.square(noise) / xp.abs(value)
            return _Trial(2 * trial.lipschitz, point, loss, accepted | (step == 0).all())

        first = _Trial(_OPTIMISM * lipschitz / 2, ahead, value, FALSE)
        trial = ops.while_loop(lambda t: ~t.accepted & (t.lipschitz < _MOST), attempt, first)
        point = trial.point
        mapping = trial.lipschitz * metric * (ahead.theta - point.theta)
        # Restart when the momentum points uphill (O'Donoghue and Candès).
        momentum = xp.where(dot(mapping, point.theta - state.theta) > 0, 1, momentum)
        following = (1 + xp.sqrt(1 + 4 * momentum**2)) / 2
        beta = (momentum - 1) / following
        ahead = Point(*(a + beta * (a - b) for a, b in zip(point, state.point, strict=True)))
        return state._replace(
            point=point,
            objective=trial.loss + penalty(point.theta),
            guess=dot(mapping, mapping / state.curvature),
            memory=_Memory(ahead, following, xp.maximum(trial.lipschitz, _LEAST)),
        )
