"""Logistic regression from rounds of tilted rados, in one compiled loop."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from radojax._data import Design, read_examples
from radojax._ground import STATIC, Data, Layout, Scalar, checks
from radojax._problems import Centring, TiltedFit
from radojax.pairs import LOG_EXP
from radojax.rados import TiltedPlan
from radojax.regularizers import Regularizer
from radojax.solvers._examples import Task, solve_examples
from radojax.solvers._minimise import minimise
from radojax.solvers._plan import Plan, Request, read_options
from radojax.solvers._rounds import TOLERANCE
from radojax.solvers._solution import Solution


class _Rounds(Task):
    key: Array
    sampling: TiltedPlan = dataclasses.field(metadata=STATIC)

    is_sharded = True

    def repeats(self) -> int:
        return max(self.sampling.n // 256, 1)

    def solve(
        self,
        rows: tuple[Design, Array, Array],
        layout: Layout,
        request: Request,
        plan: Plan,
        centring: Centring | None,
    ) -> Solution:
        mu = jnp.ones_like(request.tol)
        fit = TiltedFit(LOG_EXP, mu, *rows, layout=layout, key=self.key, plan=self.sampling)
        return minimise(fit, request, plan, centring)


def fit_tilted(
    key: Array,
    X: Data,
    y: Data,
    *,
    regularizer: Regularizer | None = None,
    n: int | None = None,
    mask: Data | None = None,
    sample_weight: Data | None = None,
    init: Data | None = None,
    tol: Scalar = TOLERANCE,
    max_steps: int = 100,
    keep_path: bool = False,
) -> Solution:
    """Reaches the optimum of regularized logistic regression through rounds of tilted rados.

    Each round is a Newton step, with the rados' center as the gradient and their covariance as the
    Hessian. A sample can miss a rare example, so the verdict rests on the exact covariance, which
    also takes over if a sample has misled. The fit is differentiable as `fit_examples` is.

    If X is sharded by rows, only rado-sized arrays cross between devices. With all the examples in
    one place `fit_examples` is faster, and for several places there is `fit_holders`.

    Args:
        key: a JAX key.
        X: (m, d) features, dense or sparse.
        y: (m,) labels: ±1, 0/1 or booleans.
        regularizer: ω·Ω, or None.
        n: the rados per round; max(256, 8d) by default.
        mask: (m,) booleans; rows where it is False are left out.
        sample_weight: (m,); a weight of k is k copies of the row.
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
    key, examples = checks.key(key), read_examples(X, y, mask, sample_weight, sparse=True)
    task = _Rounds(key, TiltedPlan.choose(n, examples.design))
    request, plan = read_options(
        examples.design,
        LOG_EXP,
        regularizer=regularizer,
        solver="newton",
        init=init,
        tol=tol,
        max_steps=max_steps,
        keep_path=keep_path,
        inputs=(task, examples),
    )
    return solve_examples(task, examples, request, plan, X)
