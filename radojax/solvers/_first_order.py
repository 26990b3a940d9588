"""The loop that drives FISTA and the optax optimizers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax.solvers._model import Step, matrix_free_step, newton_step
from radojax.solvers._newton import conclude
from radojax.solvers._problem import Problem, recedes
from radojax.solvers._solution import RUNNING, Log, Solution, verdict

SMALL_MATRIX = 256
"""Up to this many features, a d×d matrix is cheap whatever the number of rows."""


class Iterate(NamedTuple):
    """A method's state. `gain` is its cheap guess at twice the decrease that is left."""

    theta: Array
    objective: Array
    gain: Array
    memory: Any


Method = tuple[Iterate, Callable[[Iterate], Iterate]]


class _State(NamedTuple):
    iterate: Iterate
    step: Step
    status: Array
    log: Log


def descend(problem: Problem, method: Method, tol: Array, log: Log) -> Solution:
    """Steps a method in stretches, and computes the true residual between them.

    A stretch ends when the method's own guess has fallen by the factor that the residual still
    has to, or when it has doubled the step count. Nested loops, unlike a `cond`, keep the costly
    check out of each step under `vmap` too.
    """
    loss, earlier_steps = problem.loss, log.steps
    start, update = method

    def examine(iterate: Iterate) -> tuple[Step, Array]:
        theta, z = iterate.theta, loss.margins(iterate.theta)
        scale = problem.scale(iterate.objective)
        if len(theta) > SMALL_MATRIX:
            step = matrix_free_step(problem, theta, z, scale, tol)
        else:
            derivatives = loss.pull(loss.slopes(z)), loss.hessian(z, loss.num_blocks)
            step = newton_step(theta, *derivatives, problem.penalty, loss.reference, scale, tol)
        return step, problem.falls_along(theta, z)

    def stretch(state: _State) -> _State:
        iterate, log = state.iterate, state.log
        step, hopeless = examine(iterate)
        status = verdict(
            finite=jnp.isfinite(iterate.objective + step.residual),
            hopeless=hopeless,
            converged=step.residual <= tol,
            exhausted=log.full,
        )
        fresh = log.steps == earlier_steps
        goal = jnp.where(fresh, problem.scale(iterate.objective), iterate.gain)
        goal *= jnp.where(fresh, tol**2, jnp.square(tol / step.residual) / 2)
        least, most = log.steps + 1 + log.steps // 16, 2 * log.steps + 32

        def continues(carry: tuple[Iterate, Log]) -> Array:
            iterate, log = carry
            wanted = (log.steps < least) | (iterate.gain > goal) & (log.steps < most)
            return wanted & (status == RUNNING) & ~log.full & jnp.isfinite(iterate.objective)

        def take_step(carry: tuple[Iterate, Log]) -> tuple[Iterate, Log]:
            iterate = update(carry[0])
            return iterate, carry[1].append(iterate.theta, iterate.objective)

        iterate, log = jax.lax.while_loop(continues, take_step, (iterate, log))
        return _State(iterate, step, status, log)

    unknown = Step(start.theta, start.gain, start.gain)
    end = jax.lax.while_loop(
        lambda state: state.status == RUNNING,
        stretch,
        _State(start, unknown, jnp.int32(RUNNING), log),
    )
    theta, objective = end.iterate[:2]
    endless = recedes(loss, problem.penalty, theta, end.step.target - theta)
    return conclude(end.log, theta, objective, end.step.residual, end.status, endless)
