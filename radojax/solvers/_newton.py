"""Proximal Newton with a backtracking line search."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._pytree import select
from radojax.solvers._model import Step, newton_step
from radojax.solvers._problem import Problem, recedes
from radojax.solvers._solution import RUNNING, Log, Solution, Status, verdict


class Progress(NamedTuple):
    """Counts the steps in a row that improved neither the objective nor the residual."""

    best_residual: Array
    idle: Array

    @classmethod
    def start(cls, dtype: jnp.dtype) -> "Progress":
        return cls(jnp.array(jnp.inf, dtype), jnp.int32(0))

    def after(self, residual: Array, objective_fell: Array) -> "Progress":
        better = objective_fell | (residual < 0.9 * self.best_residual)
        return Progress(jnp.where(better, residual, self.best_residual), ~better * (self.idle + 1))

    @property
    def stalled(self) -> Array:
        return self.idle >= 8


class _State(NamedTuple):
    theta: Array
    z: Array
    objective: Array
    step: Step
    blocks: Array
    progress: Progress
    status: Array
    log: Log


def newton(problem: Problem, theta: Array, tol: Array, log: Log) -> Solution:
    """Runs from `theta`. Gradients are exact; the Hessian uses a share of the rows while it can."""
    loss = problem.loss

    def advance(state: _State) -> _State:
        theta, z, objective = state[:3]
        derivatives = loss.pull(loss.slopes(z)), loss.hessian(z, state.blocks)
        scale = problem.scale(objective)
        step = newton_step(theta, *derivatives, problem.penalty, loss.reference, scale, tol)
        target_z = loss.margins(step.target)
        status = verdict(
            finite=jnp.isfinite(objective + step.residual),
            hopeless=problem.falls_along(step.target, target_z),
            converged=step.residual <= tol,
            exhausted=state.log.full | state.progress.stalled,
        )
        noise = problem.noise(theta, objective)
        length, point = _search(problem, state, step, target_z, noise)
        running = status == RUNNING
        theta, z, value = select(running & (length > 0), point, (theta, z, objective))
        # A short step or slow progress suggests that the rows left out of the Hessian matter.
        slow = (length < 1) | (step.residual > 0.6 * state.step.residual)
        blocks = jnp.where(length < 0.2, loss.num_blocks, state.blocks * (1 + slow))
        blocks = jnp.minimum(blocks, loss.num_blocks).astype(jnp.int32)
        progress = state.progress.after(step.residual, value < objective - noise)
        log = state.log.append(theta, value, when=running)
        return _State(theta, z, value, step, blocks, progress, status, log)

    z = loss.margins(theta)
    unknown = jnp.array(jnp.inf, theta.dtype)
    start = _State(
        theta,
        z,
        problem.objective(theta, z),
        Step(theta, unknown, unknown),
        jnp.int32(loss.enough_blocks),
        Progress.start(theta.dtype),
        jnp.int32(RUNNING),
        log,
    )
    end = jax.lax.while_loop(lambda state: state.status == RUNNING, advance, start)
    endless = recedes(loss, problem.penalty, end.theta, end.step.target - end.theta)
    return conclude(end.log, end.theta, end.objective, end.step.residual, end.status, endless)


def conclude(
    log: Log, theta: Array, objective: Array, residual: Array, status: Array, endless: Array
) -> Solution:
    """The solution of a finished loop; `endless` overrules it if there is no minimiser."""
    endless &= status != int(Status.NON_FINITE)
    status = jnp.where(endless, int(Status.UNBOUNDED), status)
    return log.solution(theta, objective, residual, status)


def _search(
    problem: Problem, state: _State, step: Step, target_z: Array, noise: Array
) -> tuple[Array, tuple[Array, Array, Array]]:
    """The step length that Armijo's rule accepts, or 0, and the θ, margins and objective there."""
    shortest = jnp.finfo(noise.dtype).eps ** 3

    def at(length: Array) -> tuple[Array, Array, Array]:
        # Written so that a whole step lands on the target exactly, zeros included.
        theta = (1 - length) * state.theta + length * step.target
        z = (1 - length) * state.z + length * target_z
        return theta, z, problem.objective(theta, z)

    def rejected(trial: tuple[Array, Array]) -> Array:
        length, value = trial
        allowed = state.objective + 1e-2 * length * jnp.minimum(step.slope, 0) + noise
        return ~(value <= allowed) & (length > shortest)

    def shorten(trial: tuple[Array, Array]) -> tuple[Array, Array]:
        length = trial[0] / jnp.where(trial[0] > 1e-2, 2, 4)
        return length, at(length)[2]

    start = (jnp.full_like(noise, 2), jnp.full_like(noise, jnp.nan))
    length, value = jax.lax.while_loop(rejected, shorten, start)
    return jnp.where(length > shortest, length, 0), (*at(length)[:2], value)
