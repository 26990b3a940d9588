"""The holder and the learner joined in one compiled loop."""

import functools
import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from radojax import _checks, _examples
from radojax._checks import Data
from radojax._examples import Examples
from radojax._pytree import select
from radojax._sharding import Layout, layout_of, over_rows
from radojax.pairs import LOG_EXP
from radojax.regularizers import Regularizer
from radojax.solvers import _holder, _learner
from radojax.solvers._fit import Inputs, read_inputs
from radojax.solvers._losses import ExampleLoss
from radojax.solvers._newton import Progress, conclude
from radojax.solvers._problem import Penalty, recedes
from radojax.solvers._solution import RUNNING, Log, Solution, verdict


def fit_tilted(
    key: Array,
    X: Data,
    y: Data,
    *,
    regularizer: Regularizer | None = None,
    n: int | None = None,
    mask: Data | None = None,
    init: Data | None = None,
    tol: chex.Numeric = _learner.TOLERANCE,
    max_steps: int = 100,
    keep_path: bool = False,
) -> Solution:
    """Reaches the optimum of regularized logistic regression through rounds of tilted rados.

    Each round joins `sample_tilted_rados`, `tilted_proposal`, `trial_losses` and `tilted_accept`.
    If X is sharded by rows, only rado-sized arrays cross between devices. With all the examples in
    one place and no reason to hide them from the solver, `fit_examples` is faster.

    Args:
        key: a JAX key.
        X: (m, d) features.
        y: (m,) labels: ±1, 0/1 or booleans.
        regularizer: ω·Ω, or None.
        n: the rados per round; max(256, 8d) by default.
        mask: (m,) booleans; rows where it is False are left out.
        init: (d,), the starting point; zeros by default.
        tol: the residual at which to stop, as in `fit_examples`.
        max_steps: the most rounds; static.
        keep_path: whether to keep each iterate, for `Solution.path`.

    Example:
        >>> X, y = [[1.0], [2.0], [3.0]], [0, 1, 1]
        >>> fit = rj.fit_tilted(jax.random.key(0), X, y, regularizer=rj.Ridge(0.5))
        >>> print(fit.converged, f"{fit.theta[0]:.2f}")
        True 0.49
    """
    key, examples = _checks.key(key), _examples.read(X, y, mask)
    solution = _fit(
        key,
        examples,
        read_inputs(examples.X, regularizer, init, tol),
        _holder.num_tilted(n, examples.X.shape[1]),
        _checks.count("max_steps", max_steps),
        bool(keep_path),
        layout_of(examples.X),
    )
    examples.explain(solution.objective, X)
    return solution


class _State(NamedTuple):
    theta: Array
    flattest: tuple[Array, Array]  # The step that went furthest for its gain, and that ratio.
    objective: Array
    residual: Array
    progress: Progress
    status: Array
    log: Log


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _fit(
    key: Array,
    examples: Examples,
    inputs: Inputs,
    n: int,
    max_steps: int,
    keep_path: bool,
    layout: Layout,
) -> Solution:
    def local(shared: tuple[Array, Inputs], X: Array, signs: Array) -> Solution:
        key, (regularizer, init, tol) = shared
        penalty = Penalty(regularizer, init)
        loss = ExampleLoss(X, signs, LOG_EXP, jnp.ones_like(tol), True, layout)

        def one_round(state: _State) -> _State:
            round_key = jax.random.fold_in(key, state.log.steps)
            rados = _holder.draw(round_key, state.theta, X, signs, n, layout)
            proposal = _learner.propose(rados, regularizer, tol)
            losses = _holder.loss_changes(state.theta, proposal.points, X, signs, layout)
            status = verdict(
                finite=jnp.isfinite(proposal.objective + proposal.residual),
                # A loss under log 2 leaves no example on the wrong side, so θ separates them.
                hopeless=(rados.loss < 0.99 * math.log(2)) & (penalty.growth(state.theta) == 0),
                converged=proposal.residual <= tol,
                exhausted=state.log.full | state.progress.stalled,
            )
            running = status == RUNNING
            stay = (state.theta, jnp.zeros_like(tol))
            theta, change = select(running, _learner.choose(proposal, losses), stay)
            value = proposal.objective + change
            fell = change < -(tol**2) * proposal.objective / 8
            progress = state.progress.after(proposal.residual, fell)
            log = state.log.append(theta, value, when=running)
            step = proposal.points[0] - state.theta
            flatness = jnp.sqrt((loss.reference * step * step).sum()) / proposal.residual
            flattest = select(flatness > state.flattest[1], (step, flatness), state.flattest)
            return _State(theta, flattest, value, proposal.residual, progress, status, log)

        log, progress = Log.empty(init, max_steps, keep_path), Progress.start(init.dtype)
        start = _State(init, (init, 0 * tol), tol, tol, progress, jnp.int32(RUNNING), log)
        end = jax.lax.while_loop(lambda state: state.status == RUNNING, one_round, start)
        endless = recedes(loss, penalty, end.theta, end.flattest[0])
        return conclude(end.log, end.theta, end.objective, end.residual, end.status, endless)

    return over_rows(local, layout, (key, inputs), examples.rows(), examples.signs())
