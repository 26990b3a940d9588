"""The hinge with no margin, which needs no steps."""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE, TRUE, xp
from radojax._problems import Problem
from radojax.solvers.core import Method, Optimum
from radojax.solvers.stopping import Optimality


class _Zero(NamedTuple):
    theta: Array
    objective: Array


@dataclasses.dataclass(frozen=True)
class AtZero(Method[Problem, _Zero]):
    """Returns θ = 0, which is optimal for a non-negative loss that vanishes there."""

    name = "zero"
    note = (
        "With no margin the hinge has its kink at 0, so θ = 0 minimises it. For a support vector "
        "machine, leave margin and over at their defaults."
    )

    def init(self, problem: Problem, theta: Array) -> _Zero:
        zero = xp.zeros_like(theta)
        return _Zero(zero, problem.objective(problem.fit.at(zero)))

    def check(self, problem: Problem, state: _Zero, tol: Array) -> tuple[Optimality, _Zero]:
        gap = state.objective
        return Optimality(gap, gap <= tol, FALSE, gap, gap, stalled=TRUE), state

    def step(self, problem: Problem, state: _Zero) -> _Zero:
        return state

    def optimum(self, problem: Problem, state: _Zero, valid: Array) -> Optimum:
        return Optimum(*state)
