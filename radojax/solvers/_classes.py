"""Fits to any number of classes, for the estimators."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._data import Design, Examples
from radojax._ground import STATIC, Layout
from radojax._problems import Centring, ExampleFit, MultinomialFit
from radojax.pairs import LossPair
from radojax.regularizers import Regularizer
from radojax.solvers._descent import SMALL_MATRIX
from radojax.solvers._examples import Task, solve_examples
from radojax.solvers._fit import read_margin
from radojax.solvers._minimise import minimise
from radojax.solvers._plan import MATRIX_FREE, Plan, Request, read_options, suits_newton
from radojax.solvers._solution import Solution, Status


class _Classes(Task):
    """Each of the `classes` against the rest, all at once; or the multinomial loss."""

    margin: Any
    classes: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    multinomial: bool = dataclasses.field(metadata=STATIC)

    def columns_per_feature(self) -> int:
        return len(self.classes) if self.multinomial else 1

    def repeats(self) -> int:
        return len(self.classes)

    def signs(self, examples: Examples) -> Array:
        members = examples.labels[:, None] == np.array([self.classes], examples.labels.dtype)
        return jnp.where(members, 1, -1).astype(examples.design.dtype)

    def solve(
        self,
        rows: tuple[Design, Array, Array],
        layout: Layout,
        request: Request,
        plan: Plan,
        centring: Centring | None,
    ) -> Solution:
        (design, signs, weights), mu = rows, jnp.ones_like(request.tol)

        def one(signs: Array, init: Array) -> Solution:
            fit: Any = ExampleFit(plan.pair, mu, design, signs, weights, self.margin)
            if self.multinomial:
                fit = MultinomialFit(plan.pair, mu, design, signs > 0, weights)
            return minimise(fit, request._replace(init=init), plan)

        if len(request.init) > 1:
            return jax.vmap(one)(signs.T, request.init)
        solution = one(signs if self.multinomial else signs[:, 0], request.init[0])
        return jax.tree.map(lambda leaf: leaf[None], solution)


def fit_classes(
    examples: Examples,
    classes: tuple[int, ...],
    pair: LossPair,
    *,
    multinomial: bool,
    regularizer: Regularizer | None,
    has_minimiser: bool,
    margin: float,
    init: np.ndarray | None,
    tol: float,
    max_steps: int | None,
) -> Solution:
    """Fits checked examples, which need no centring, and whose labels number their classes.

    The solution has a run for each of the `classes`. The multinomial loss has one run, whose θ is a
    (d, classes) matrix, flattened. `init` has the shape of the solution's θ.
    """
    (m, d), dtype = examples.design.shape, examples.design.dtype
    task = _Classes(read_margin(margin, dtype), classes, multinomial)
    width = d * task.columns_per_feature()
    request, plan = read_options(
        jax.ShapeDtypeStruct((m, width), dtype),
        pair,
        regularizer=regularizer,
        init=None,
        tol=tol,
        max_steps=max_steps,
        keep_path=False,
        has_margin=task.margin is not None,
    )
    starts = np.zeros((1 if multinomial else len(classes), width)) if init is None else init
    request = request._replace(init=starts.astype(dtype))
    plan = plan._replace(has_minimiser=has_minimiser)
    if width > SMALL_MATRIX and suits_newton(pair, m, width):
        # On standardised columns a gradient method mostly ends before Newton's first Hessian would.
        # If it has not done so in the time of a few Hessians, Newton takes over.
        steps = np.int32(min(width // 2, request.max_steps))
        first = request._replace(max_steps=steps), plan._replace(solver=MATRIX_FREE)
        solution = solve_examples(task, examples, *first, None, centre=False)
        if not (np.asarray(solution.status) == Status.MAX_STEPS).any():
            return solution
        request = request._replace(init=np.asarray(solution.theta))
    return solve_examples(task, examples, request, plan, None, centre=False)
