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
    """It is set up only if the first method has no verdict within so many steps.

    Attributes:
        confirms: whether it also judges a success that rests on `assumes_curvature`.
        rests_on_gap: as in `Outcome`.
    """

    method: Method
    after_steps: int
    confirms: bool = False
    rests_on_gap: bool = False

    def behind(self, first: Method, problem: Problem, state: Any, tol: Array, log: Log) -> Outcome:
        """Runs both. The state that comes back is the first method's, at the last θ."""
        limited = log._replace(max_steps=xp.minimum(log.max_steps // 2, self.after_steps))
        early = first.run(problem, state, tol, limited)
        early = early._replace(log=early.log._replace(max_steps=log.max_steps))

        def second(early: Outcome) -> Outcome:
            start = self.method.init(problem, early.state.theta)
            late = self.method.run(problem, start, tol, early.log)
            end: Any = first.init(problem, late.state.theta)
            late = late._replace(state=end._replace(objective=late.state.objective))
            late = late._replace(rests_on_gap=xp.asarray(self.rests_on_gap))
            is_worse = (late.status == early.status) & (
                late.residual > xp.maximum(early.residual, tol)
            )
            return ops.select(
                is_worse,
                early._replace(log=late.log.amended(early.state.theta, early.state.objective)),
                late,
            )

        undecided = early.status == int(Status.MAX_STEPS)
        if self.confirms:
            assumed = assumes_curvature(problem, early.state.point)
            undecided |= (early.status == int(Status.CONVERGED)) & assumed
        return ops.only_if(undecided, second, early, early)
