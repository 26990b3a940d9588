"""One method that starts where another has stopped."""

import dataclasses

from jax import Array

from radojax._backend import ops, xp
from radojax._problems import Problem
from radojax.solvers._solution import Status
from radojax.solvers.core import Log, Method, Outcome, State
from radojax.solvers.methods._descent import Descent
from radojax.solvers.stopping import Optimality, assumes_curvature


@dataclasses.dataclass(frozen=True)
class _Staged(Method[Problem, State]):
    """Two methods in sequence. The state is that of the second."""

    first: Method
    second: Method

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.second.name

    def init(self, problem: Problem, theta: Array) -> State:
        return self.second.init(problem, theta)

    def check(self, problem: Problem, state: State, tol: Array) -> tuple[Optimality, State]:
        return self.second.check(problem, state, tol)

    def step(self, problem: Problem, state: State) -> State:
        return self.second.step(problem, state)

    def _run_first(self, problem: Problem, state: State, tol: Array, log: Log) -> Outcome:
        early = self.first.run(problem, self.first.init(problem, state.theta), tol, log)
        state = self.second.init(problem, early.state.theta)._replace(
            objective=early.state.objective
        )
        return early._replace(state=state)


@dataclasses.dataclass(frozen=True)
class WarmStarted(_Staged):
    """The first method only proposes a starting point, and the second gives the verdict."""

    def run(self, problem: Problem, state: State, tol: Array, log: Log) -> Outcome:
        def both(problem: Problem, state: State, tol: Array, log: Log) -> Outcome:
            early = self._run_first(problem, state, tol, log)
            return self.second.run(problem, early.state, tol, early.log)

        # Under vmap, working sets would copy columns for every run. Without them the runs share
        # the data, and their products become one matrix product.
        assert isinstance(self.second, Descent)
        plain = dataclasses.replace(self.second, working_size=0)
        return ops.unless_batched(both, plain.run, problem, state, tol, log)


@dataclasses.dataclass(frozen=True)
class WithFallback(_Staged):
    """The second method runs only if the first has no verdict within so many steps.

    Attributes:
        confirms: whether the second also judges a success that rests on `assumes_curvature`.
    """

    first_steps: int
    confirms: bool = False

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.first.name}, then {self.second.name}"

    def run(self, problem: Problem, state: State, tol: Array, log: Log) -> Outcome:
        limited = log._replace(max_steps=xp.minimum(log.max_steps // 2, self.first_steps))
        early = self._run_first(problem, state, tol, limited)
        early = early._replace(log=early.log._replace(max_steps=log.max_steps))

        def second(early: Outcome) -> Outcome:
            return self.second.run(problem, early.state, tol, early.log)

        undecided = early.status == int(Status.MAX_STEPS)
        if self.confirms:
            assumed = assumes_curvature(problem, early.state.point)
            undecided |= (early.status == int(Status.CONVERGED)) & assumed
        return ops.only_if(undecided, second, early, early)
