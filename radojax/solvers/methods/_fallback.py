"""A method that takes over where another has no verdict."""

import dataclasses
from typing import Any

from jax import Array

from radojax._backend import ops, xp
from radojax._problems import Problem
from radojax.solvers._solution import Status
from radojax.solvers.core import Log, Method, Outcome
from radojax.solvers.stopping import assumes_curvature


@dataclasses.dataclass(frozen=True)
class Fallback:
    """It is set up only if the first method ends with no verdict.

    Attributes:
        first_steps: the least and the most steps for the first method. Between those it gets half.
        confirms: whether it also judges a success that rests on `assumes_curvature`.
        rests_on_gap: as in `Outcome`.
    """

    method: Method
    first_steps: tuple[int, int]
    confirms: bool = False
    rests_on_gap: bool = False

    def behind(self, first: Method, problem: Problem, state: Any, tol: Array, log: Log) -> Outcome:
        """Runs both. The state that comes back is the first method's, at the last θ."""
        share = xp.clip(log.max_steps // 2, *self.first_steps)
        limited = log._replace(max_steps=xp.minimum(share, log.max_steps))
        early = first.run(problem, state, tol, limited)
        early = early._replace(log=early.log._replace(max_steps=log.max_steps))

        def second(early: Outcome) -> Outcome:
            start = self.method.init(problem, early.state.theta)
            late = self.method.run(problem, start, tol, early.log)
            end: Any = first.init(problem, late.state.theta)
            end = end._replace(objective=late.state.objective)
            late = late._replace(state=end, rests_on_gap=xp.asarray(self.rests_on_gap))
            kept = early._replace(log=late.log.amended(early.state.theta, early.state.objective))
            is_worse = late.residual > xp.maximum(early.residual, tol)
            return ops.select(is_worse & (late.status == early.status), kept, late)

        undecided = early.status == int(Status.MAX_STEPS)
        if self.confirms:
            assumed = assumes_curvature(problem, early.state.point)
            undecided |= (early.status == int(Status.CONVERGED)) & assumed
        return ops.only_if(undecided, second, early, early)
