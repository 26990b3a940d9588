"""A user's optax optimizer as a method."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
from jax import Array

from radojax._backend import FALSE, TRUE, dot, ops, xp
from radojax._problems import Point, Problem
from radojax.solvers.methods._descent import Descent, DescentState
from radojax.solvers.stopping import NewtonStep, Optimality

if TYPE_CHECKING:
    import optax

T = TypeVar("T")


class _Memory(NamedTuple):
    """θ and the gradient in the user's units, the optimizer's state, and any ray that was found."""

    theta: Array
    gradient: Array
    inner: "optax.OptState"
    ray: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(Descent):
    """A user's optimizer. It sees θ and the objective in the user's own units.

    Where the objective has no minimiser it still takes its steps, so that they can be plotted.
    """

    optimizer: "optax.GradientTransformation"

    # A user's learning-rate schedule may make no progress for a long time, so it never counts as
    # stalled.
    patience = 2**30

    name = "optax"

    def fresh_memory(self, problem: Problem, point: Point) -> _Memory:
        theta = problem.scaling.outward(point.theta)
        gradient = jax.grad(_objective, 1)(problem, theta)
        inner = jax.tree.map(xp.asarray, self.optimizer.init(theta))
        return _Memory(theta, gradient, inner, xp.zeros_like(theta))

    def check(
        self, problem: Problem, state: DescentState, tol: Array
    ) -> tuple[Optimality, DescentState]:
        check, state = super().check(problem, state, tol)
        ray = xp.where(state.memory.ray.any(), state.memory.ray, check.ray)
        one = xp.ones_like(tol)
        unbounded = Optimality(one, FALSE, TRUE, one, check.noise, ray, improvable=TRUE)
        state = state._replace(memory=state.memory._replace(ray=ray))
        return ops.select(ray.any(), unbounded, check), state

    def rescaled(
        self, problem: Problem, state: DescentState, step: NewtonStep, goal: Array
    ) -> DescentState:
        return state._replace(
            curvature=step.model.curvature, goal=xp.where(state.guess < xp.inf, state.goal, goal)
        )

    def exact_point(self, problem: Problem, state: DescentState) -> Point:
        return problem.fit.at(state.theta)

    def step(self, problem: Problem, state: DescentState) -> DescentState:
        import optax  # Whoever passes an optimizer has loaded it; nobody else need wait for it.

        theta, gradient, inner, ray = state.memory
        known = {"value": state.objective, "grad": gradient}
        with jax.default_matmul_precision("highest"):
            change, new_inner = optax.with_extra_args_support(self.optimizer).update(
                gradient, inner, theta, value_fn=lambda x: _objective(problem, x), **known
            )
        theta = optax.apply_updates(theta, change)
        objective, gradient = jax.value_and_grad(_objective, 1)(problem, theta)
        scaled = gradient * problem.scaling.factors
        moved = state._replace(
            point=state.point._replace(theta=problem.scaling.inward(theta)),
            objective=objective,
            guess=dot(scaled, scaled / state.curvature),
            memory=_Memory(theta, gradient, _like(new_inner, inner), ray),
        )
        # Far along a ray the objective overflows, which is no fault of the data.
        return ops.select(ray.any() & ~xp.isfinite(objective), state, moved)


def _objective(problem: Problem, theta: Array) -> Array:
    # θ is replicated, so its mean over devices is θ itself. Differentiating that mean sums the
    # devices' shares of the gradient.
    theta = problem.margin_fit.layout.total(theta) / problem.margin_fit.layout.size
    return problem.objective(problem.fit.at(problem.scaling.inward(theta)))


def _like(new: T, old: T) -> T:
    """While x64 is on, optax widens some of its state, which a loop's carry may not do."""
    return jax.tree.map(lambda new, old: xp.asarray(new, old.dtype), new, old)
