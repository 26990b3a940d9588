"""A head start for wide problems with sparse solutions: FISTA on the columns that matter most.

It only proposes a starting point. The solver on all the columns then judges that point, and goes on
from it if need be, so no status depends on the choice of columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax.solvers._first_order import Iterate
from radojax.solvers._fista import fista
from radojax.solvers._problem import Problem
from radojax.solvers._solution import Log

_ROUNDS, _STEPS_PER_ROUND = 12, 300


class _State(NamedTuple):
    theta: Array
    rounds: Array
    gained: Array
    log: Log


def head_start(problem: Problem, theta: Array, tol: Array, log: Log) -> tuple[Array, Log]:
    """Works on `problem.working_size` columns at a time, until θ fills them or gains stop."""
    loss, size = problem.loss, problem.working_size
    assert problem.penalty.whole is not None
    regularizer = problem.penalty.whole.on_subset(size)

    def negligible(iterate: Iterate) -> Array:
        return tol**2 * problem.scale(iterate.objective) / 16

    def one_round(state: _State) -> _State:
        gradient = loss.pull(loss.slopes(loss.margins(state.theta)))
        # The last column is always kept, and stays last, since it may be a free intercept.
        priority = jnp.where(state.theta != 0, jnp.inf, jnp.abs(gradient)).at[-1].set(jnp.inf)
        columns = jnp.sort(jax.lax.top_k(priority, size)[1])
        start, update = fista(Problem(loss.narrowed(columns), regularizer), state.theta[columns])

        def widened(iterate: Iterate) -> Array:
            return jnp.zeros_like(theta).at[columns].set(iterate.theta)

        def continues(carry: tuple[Iterate, Array, Log]) -> Array:
            iterate, first_gain, log = carry
            taken, goal = log.steps - state.log.steps, 1e-4 * first_gain + negligible(iterate)
            return ((taken == 0) | (iterate.gain > goal)) & (taken < _STEPS_PER_ROUND) & ~log.full

        def take_step(carry: tuple[Iterate, Array, Log]) -> tuple[Iterate, Array, Log]:
            iterate, log = update(carry[0]), carry[2]
            first_gain = jnp.where(log.steps == state.log.steps, iterate.gain, carry[1])
            return iterate, first_gain, log.append(widened(iterate), iterate.objective)

        end, first_gain, log = jax.lax.while_loop(continues, take_step, (start, tol, state.log))
        return _State(widened(end), state.rounds + 1, first_gain > 4 * negligible(end), log)

    def useful(state: _State) -> Array:
        room = jnp.count_nonzero(state.theta) < 0.95 * size
        return state.gained & room & (state.rounds < _ROUNDS) & ~state.log.full

    end = jax.lax.while_loop(useful, one_round, _State(theta, jnp.int32(0), jnp.array(True), log))
    return end.theta, end.log
