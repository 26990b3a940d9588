"""A fit of a wide table with the lasso or ℓ∞, as a program for the interior point.

Such a problem is nearly a linear program. With far more columns than rows its loss is flat in most
directions, where Newton's method and gradient methods both converge slowly.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import FALSE, TRUE, eps, norm, ops, ratio, xp
from radojax._data import dense_design
from radojax._problems import ExampleFit, Problem
from radojax.regularizers import Lasso, LInf, is_built_in
from radojax.solvers.core import Method
from radojax.solvers.methods._interior_point import InteriorPoint, InteriorState
from radojax.solvers.methods._primal_dual import Program
from radojax.solvers.stopping import Optimality


class _State(NamedTuple):
    """`program`'s weights times `units` are θ, and its objective times `size` is the problem's."""

    theta: Array
    objective: Array
    program: Program
    units: Array
    size: Array
    inner: InteriorState
    rests_on_gap: Array


def example_norm(problem: Problem) -> float | None:
    """The p that is dual to the problem's norm, if the interior point suits it; else None."""
    fit, regularizer, d = problem.fit, problem.penalty.whole, problem.scaling.width
    if type(fit) is not ExampleFit or fit.layout.axes or regularizer is None:
        return None
    if 2 * d < fit.design.shape[0] or len(regularizer.unpenalized_indices(d)) > 1:
        return None
    kind = type(regularizer._innermost())
    return {Lasso: math.inf, LInf: 1.0}.get(kind) if is_built_in(regularizer) else None


@dataclasses.dataclass(frozen=True)
class NormProgram(Method[Problem, _State]):
    """For the hinge with a margin, or the square loss with none. Its residual is a duality gap."""

    interior: InteriorPoint

    name = "interior point"

    patience = InteriorPoint.patience

    def init(self, problem: Problem, theta: Array) -> _State:
        fit, regularizer, is_square = problem.fit, problem.regularizer, problem.fit.pair.smooth
        assert isinstance(fit, ExampleFit)
        held, free = _partition(problem)
        margin = xp.ones_like(fit.mu) if fit.margin is None else fit.margin / fit.mu
        edges = fit.design.transpose_times(xp.diag(fit.signs * xp.sign(fit.weights))).T
        units = problem.scaling.units
        if (factors := getattr(regularizer._innermost(), "weights", None)) is not None:
            units = ops.set_at(units, held, units[held] / factors)
        # The dual's allowance for rounding assumes rows no longer than 1.
        length = norm((edges * units[None])[:, held], self.interior.p).max()
        units = ops.set_at(units / length, free, 1)
        size, edges = margin * regularizer.omega / length, edges * units[None]
        # Use the widest float type available, since the normal equations square the condition
        # number.
        edges, costs = (xp.asarray(v, float) for v in (edges, fit.weights * margin / size))
        program = Program.of(
            dense_design(edges[:, np.append(held, free)]), bool(len(free)), costs, is_square
        )
        inner = self.interior.init(program, 0 * edges[0])
        objective = problem.objective(fit.at(theta))
        return _State(theta, objective, program, margin * units, size, inner, FALSE)

    def check(self, problem: Problem, state: _State, tol: Array) -> tuple[Optimality, _State]:
        inner = state.inner

        def gap(state: _State) -> Array:
            lower = (state.size * inner.lower_bound).astype(tol.dtype)
            return ratio(xp.abs(state.objective - lower), state.objective)

        # An interior point has no exact zeros. By complementarity, a weight is 0 if its dual
        # constraint has slack.
        slack = xp.pad(
            1 - xp.abs(state.program.transpose_times(inner.dual)), (0, state.program.bias.shape[1])
        )
        is_zero = xp.abs(inner.theta) < 0.1 * slack * xp.abs(inner.theta).max()
        if self.interior.p > 1:
            sparse = _moved(problem, state, xp.where(is_zero, 0, inner.theta))
            state = ops.select(gap(sparse) <= tol, sparse, state)
        # Steps are cheap, and those zeros and a smooth loss both need a far smaller gap than tol.
        goal = xp.maximum(xp.asarray(tol**2, inner.dual.dtype), 100 * eps(inner.dual))
        check, _ = self.interior.check(state.program, inner, goal)
        estimate, noise = (v.astype(tol.dtype) for v in (check.estimate, check.noise))
        verdict = {"residual": gap(state), "converged": gap(state) <= tol}
        return check._replace(**verdict, estimate=estimate, noise=noise), state

    def step(self, problem: Problem, state: _State) -> _State:
        state = state._replace(inner=self.interior.step(state.program, state.inner))
        moved = _moved(problem, state, state.inner.theta)
        return ops.select(moved.objective < state.objective, moved, state)


def _moved(problem: Problem, state: _State, weights: Array) -> _State:
    order = np.argsort(np.concatenate(_partition(problem)))
    theta = (weights[order] * state.units).astype(state.theta.dtype)
    objective = problem.objective(problem.fit.at(theta))
    return state._replace(theta=theta, objective=objective, rests_on_gap=TRUE)


def _partition(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The penalised columns, and the free one if there is any."""
    free = problem.regularizer.unpenalized_indices(problem.scaling.width)
    return np.setdiff1d(np.arange(problem.scaling.width), free), free
