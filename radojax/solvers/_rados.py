"""The entry point that learns from rados or their moments alone."""

from typing import Any

import jax
import numpy as np
from jax import Array

from radojax._backend import compiled, replace
from radojax._problems import (
    AggregateLoss,
    EstimateFit,
    MomentFit,
    RadoFit,
    Scaling,
    as_table,
    stand_in_rows,
)
from radojax._utils import Data, Scalar, as_jax_arrays, checks, frames
from radojax.pairs import LossPair, read_margin, with_closure_as_leaves
from radojax.rados import (
    GroupRados,
    Moments,
    Rados,
    require_sound,
    with_enough_rados,
    with_named_intercept,
)
from radojax.regularizers import Regularizer, in_order
from radojax.solvers._api import fit_examples
from radojax.solvers._minimise import minimise
from radojax.solvers._multinomial import fit_multinomial
from radojax.solvers._options import FitOptions, Options, Plan, Solver, backend_for, read_options
from radojax.solvers._solution import Solution
from radojax.solvers.core import trimmed


def fit_rados(
    rados: Rados | Moments | GroupRados,
    pair: LossPair,
    *,
    over: str = "all",
    regularizer: Regularizer | None = None,
    mu: Scalar = 1.0,
    margin: Scalar | None = None,
    solver: Solver = "auto",
    init: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
    backend: str = "auto",
) -> Solution:
    """Learns a linear classifier from rados alone, for any pair.

    By default it minimises the loss over all 2^m rados, which is the loss on the examples. That is
    exact on `all_rados`, and on `Moments` for the square and linear losses. Otherwise the loss is
    estimated from each class's mean and covariance, and the result's `is_estimate` is true. For an
    intercept, append a column of ones to X before sampling. Rados that lack the samplers' notes on
    the classes are refused if their noise would swamp the result; under `jit` they give NaN.

    The other arguments are those of `fit_examples`, and the fit is as differentiable.

    Args:
        rados: uniform `Rados` or `Moments`; or `GroupRados`, for which θ is (K, d) if K > 2. They
            need 64 in all, and two for each column, or up to eight if a class is rare.
        pair: the pair whose loss to minimise.
        over: "all", or "given" to minimise `rado_objective`: the paper's formula on exactly these
            rados, with no margin. On a sample, its exp and max losses say little about the
            examples.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(4000, 2)).astype(np.float32)
        >>> y = X @ [1.0, -0.5] + np.random.default_rng(1).logistic(size=4000) > 0
        >>> fit = rj.fit_rados(rj.rado_moments(X, y), rj.LOG_EXP)
        >>> print(fit.is_estimate, np.round(fit.theta.tolist(), 1))
        True [ 1.1 -0.6]
    """
    kind, kappa = AggregateLoss.of(rados, pair, over, margin)
    given = FitOptions(init=init, tol=tol, max_steps=max_steps, keep_path=keep_path)
    if isinstance(rados, GroupRados) or kind == "rows":
        return _fit_rows(rados, pair, regularizer, mu, kappa, solver, backend, given)
    is_direct, data = kind == "formula", as_table(rados)
    arrays = (rados, mu, kappa, init, tol)
    chosen = backend_for(backend, None, arrays, pair=pair, regularizer=regularizer, solver=solver)
    # Taking the expectation smooths a kink, so every solver applies.
    solved = pair if is_direct else pair.facts.smoothed or pair
    with chosen.activated():
        options, plan = read_options(
            data, solved, regularizer=regularizer, solver=solver, names=rados.feature_names, **given
        )
        mu = checks.cast(checks.positive("mu", mu), data.dtype)
        unnamed = jax.tree.map(chosen.xp.asarray, replace(rados, feature_names=None))
        closed = with_closure_as_leaves(pair, data.dtype, on_rados=is_direct)
        if is_direct:
            solution = solve_aggregates(unnamed, closed, mu, options, None, plan)
        else:
            named = with_named_intercept(unnamed, regularizer)
            solution = _estimate(named, closed, mu, read_margin(kappa, data.dtype), options, plan)
    rados.explain(solution.objective)
    if not is_direct:
        require_sound(named, solution.objective)
    is_exact = is_direct or (isinstance(rados, Moments) and pair.facts.quadratic)
    solution = replace(solution, is_estimate=not is_exact)
    return as_jax_arrays(trimmed(solution, options.max_steps), backend)


def _fit_rows(
    rados: Any,
    pair: LossPair,
    regularizer: Regularizer | None,
    mu: Scalar,
    margin: Scalar,
    solver: Solver,
    backend: str,
    given: FitOptions,
) -> Solution:
    """The fit to the rows that `all_rados` or rados of groups stand for."""
    rados.explain(np.nan)
    if is_estimate := isinstance(rados, GroupRados):
        rados = with_enough_rados(rados)
    arrays = (rados, mu, margin, given["init"], given["tol"])
    chosen = backend_for(backend, None, arrays, pair=pair, regularizer=regularizer, solver=solver)
    with chosen.activated():
        X, labels, weights = stand_in_rows(jax.tree.map(chosen.xp.asarray, rados))
    names, count = rados.feature_names, getattr(rados, "num_classes", 2)
    options: dict[str, Any] = {**given, "sample_weight": weights, "solver": solver}
    options["init"] = frames.by_name("init", given["init"], names)
    options |= {"regularizer": in_order(regularizer, names, X.shape[1]), "backend": chosen.name}
    if count == 2:
        solution = fit_examples(X, labels, pair, mu=mu, margin=margin, **options)
    else:  # Dividing the scores and the margin by μ is all that it does.
        mu = checks.positive("mu", mu)
        solution = fit_multinomial(X / mu, labels, count, pair=pair, margin=margin / mu, **options)
    return as_jax_arrays(replace(solution, is_estimate=is_estimate), backend)


@compiled(5)
def solve_aggregates(
    rados: Rados | Moments,
    pair: LossPair,
    mu: Array,
    options: Options,
    centring: Scaling | None,
    plan: Plan,
) -> Solution:
    """Minimises the pair's formula on checked `Rados` or `Moments`."""
    fit = (
        MomentFit.of(rados, pair, mu) if isinstance(rados, Moments) else RadoFit.of(rados, pair, mu)
    )
    return minimise(fit, options, plan, centring)


@compiled(5)
def _estimate(
    rados: Rados | Moments,
    pair: LossPair,
    mu: Array,
    margin: Array | None,
    options: Options,
    plan: Plan,
) -> Solution:
    return minimise(EstimateFit.of(rados, pair, mu, margin), options, plan)
