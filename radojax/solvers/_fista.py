"""FISTA in a diagonal metric, with backtracking and restarts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._linalg import dot
from radojax.solvers._first_order import Iterate, Method
from radojax.solvers._problem import Problem


class _Memory(NamedTuple):
    z: Array
    ahead: Array
    ahead_z: Array
    momentum: Array
    lipschitz: Array


class _Trial(NamedTuple):
    lipschitz: Array
    theta: Array
    z: Array
    loss: Array
    accepted: Array


def fista(problem: Problem, theta: Array) -> Method:
    """Each step costs two passes over the data: the margins are extrapolated along with θ."""
    loss, penalty = problem.loss, problem.penalty
    curvature = problem.curvature(problem.origin)
    metric = penalty.metric(curvature)

    def update(iterate: Iterate) -> Iterate:
        z, ahead, ahead_z, momentum, lipschitz = iterate.memory
        value, slopes = jax.value_and_grad(loss.value)(ahead_z)
        gradient = loss.pull(slopes) + penalty.apply(ahead)
        noise = problem.noise(ahead, value)

        def attempt(trial: _Trial) -> _Trial:
            lipschitz = 2 * trial.lipschitz
            theta = penalty.prox(ahead - gradient / (lipschitz * metric), lipschitz * metric)
            new_z = loss.margins(theta)
            new_value, new_slopes = jax.value_and_grad(loss.value)(new_z)
            step, change = theta - ahead, new_z - ahead_z
            room = dot(step, lipschitz * metric * step - penalty.apply(step))
            # Near the optimum the values differ only by rounding, but the slopes still tell.
            accepted = (new_value <= value + dot(slopes, change) + room / 2 + noise) & (
                dot(new_slopes - slopes, change) <= room + jnp.square(noise) / jnp.abs(value)
            )
            return _Trial(lipschitz, theta, new_z, new_value, accepted | ~step.any())

        # Each step first tries a longer stride than the last, since curvature is local.
        first = _Trial(0.45 * lipschitz, ahead, ahead_z, value, jnp.array(False))
        trial = jax.lax.while_loop(lambda t: ~t.accepted & (t.lipschitz < 1e30), attempt, first)
        mapping = trial.lipschitz * metric * (ahead - trial.theta)
        # Restart when the momentum points uphill (O'Donoghue and Candès).
        momentum = jnp.where(dot(mapping, trial.theta - iterate.theta) > 0, 1, momentum)
        following = (1 + jnp.sqrt(1 + 4 * momentum**2)) / 2
        beta = (momentum - 1) / following
        memory = _Memory(
            trial.z,
            trial.theta + beta * (trial.theta - iterate.theta),
            trial.z + beta * (trial.z - z),
            following,
            jnp.maximum(trial.lipschitz, 1e-12),
        )
        gain = dot(mapping, mapping / curvature)
        return Iterate(trial.theta, trial.loss + penalty(trial.theta), gain, memory)

    z, one = loss.margins(theta), jnp.ones((), theta.dtype)
    start = Iterate(theta, problem.objective(theta, z), one, _Memory(z, theta, z, one, one))
    return start, update
