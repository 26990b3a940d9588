"""The hinge with no margin, which needs no steps."""

import dataclasses

from jax import Array

from radojax._backend import FALSE, TRUE, xp
from radojax._problems import Problem
from radojax.solvers.core import Method, Optimum
from radojax.solvers.stopping import Optimality


@dataclasses.dataclass(frozen=True)
class AtZero(Method[Problem, Optimum]):
    """Returns θ = 0, which is optimal for a non-negative loss that vanishes there."""

    name = "zero"
    note = (
        "With no margin the hinge has its kink at 0, so θ = 0 minimises it. For a support vector "
        "machine, leave margin and over at their defaults."
    )

    def init(self, problem: Problem, theta: Array) -> Optimum:
        zero = xp.zeros_like(theta)
        return Optimum(zero, problem.objective(problem.fit.at(zero)))

    def check(self, problem: Problem, state: Optimum, tol: Array) -> tuple[Optimality, Optimum]:
        gap = state.objective
        return Optimality(gap, gap <= tol, FALSE, gap, gap, stalled=TRUE), state

    def step(self, problem: Problem, state: Optimum) -> Optimum:
        return state

    def optimum(self, problem: Problem, state: Optimum, valid: Array) -> Optimum:
        return state
