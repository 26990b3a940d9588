"""The entry point that learns from rados or their moments alone."""

import jax
import numpy as np
from jax import Array

from radojax._backend import compiled, eps, replace
from radojax._problems import MomentFit, NormalFit, RadoFit, Scaling
from radojax._utils import Data, Scalar, as_jax_arrays, checks
from radojax.objectives import check_aggregates, check_uniform
from radojax.pairs import LossPair, check_pair, margin_of, read_margin, with_closure_as_leaves
from radojax.rados import Moments, Rados, with_named_intercept
from radojax.regularizers import Regularizer
from radojax.solvers._api import fit_examples
from radojax.solvers._minimise import minimise
from radojax.solvers._options import FitOptions, Options, Plan, Solver, backend_for, read_options
from radojax.solvers._solution import Solution, Status
from radojax.solvers.core import trimmed


def fit_rados(
    rados: Rados | Moments,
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
    estimated from the rados' mean and covariance, as if each class's margins were normal, and the
    result's `is_estimate` is true. Append a column of ones to X before sampling: it gives the
    estimate the classes' shares and means, as well as an intercept.

    The other arguments are those of `fit_examples`, and the fit is as differentiable.

    Args:
        rados: uniform `Rados` or `Moments`.
        pair: the pair whose loss to minimise.
        over: "all", or "given" to minimise `rado_objective`: the paper's formula on exactly these
            rados, with no margin. On a sample, its exp and max losses say little about the
            examples.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(4000, 2)).astype(np.float32)
        >>> y = X @ [1.0, -0.5] + np.random.default_rng(1).logistic(size=4000) > 0
        >>> fit = rj.fit_rados(rj.rado_moments(X, y), rj.LOG_EXP)
        >>> print(fit.is_estimate, np.round(fit.theta.tolist(), 1))
        True [ 0.9 -0.5]
    """
    is_given = checks.choice("over", over, ("all", "given")) == "given"
    data = check_aggregates(rados, pair) if is_given else check_uniform(rados)
    kappa = 0.0 if is_given and margin is None else margin_of(pair, margin)
    has_margin = checks.is_traced(kappa) or kappa != 0
    if is_given and has_margin:
        raise ValueError("over='given' is the paper's formula, which takes no margin. Use 'all'.")
    given = FitOptions(init=init, tol=tol, max_steps=max_steps, keep_path=keep_path)
    is_direct = is_given or (not has_margin and _gives_the_whole_loss(rados, check_pair(pair)))
    if not is_direct and isinstance(rados, Rados) and rados.is_complete:
        edges = _edges(rados)
        return fit_examples(
            edges,
            np.ones(len(edges)),
            pair,
            regularizer=regularizer,
            mu=mu,
            margin=kappa,
            solver=solver,
            backend=backend,
            **given,
        )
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
        _require_digits(rados, solution)
    is_exact = is_direct or (isinstance(rados, Moments) and pair.facts.quadratic)
    solution = replace(solution, is_estimate=not is_exact)
    return as_jax_arrays(trimmed(solution, int(options.max_steps)), backend)


def _gives_the_whole_loss(rados: Rados | Moments, pair: LossPair) -> bool:
    """Whether the pair's formula on these rados is its loss over all 2^m of them."""
    if isinstance(rados, Moments):
        return pair.facts.from_moments is not None
    if not pair.has_rado_side:
        return False
    if rados.is_complete or checks.is_traced(rados.offsets) or checks.is_traced(rados.num_examples):
        return bool(rados.is_complete)
    n, m = len(rados.offsets), int(rados.num_examples)
    if m >= n.bit_length() or n % 2**m or rados.total_weight is not None:
        return False
    # Every subset occurs equally often, unless this is a random sample of the same size.
    offsets = np.asarray(rados.offsets)
    rounding = 16 * eps(offsets) * np.abs(offsets).max(0)
    return bool((np.abs(offsets.mean(0, np.float64)) <= rounding).all())


def _edges(rados: Rados) -> Array:
    """The examples behind `all_rados`, whose row 2^i holds example i alone."""
    alone = 2 ** np.arange(len(rados.offsets).bit_length() - 1)
    return rados.offsets[alone] - rados.offsets[:1]


def _require_digits(rados: Rados | Moments, solution: Solution) -> None:
    """Finite moments give NaN before the first step only if they have lost a column's spread."""
    if not isinstance(rados, Moments) or checks.is_traced(solution.status):
        return
    if solution.status == int(Status.NON_FINITE) and solution.num_steps == 0:
        raise ValueError(
            f"In {rados.center.dtype}, these moments have no digits left for the spread of some "
            "column. Subtract the columns' means before taking moments, or use float64."
        )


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
    return minimise(NormalFit.of(rados, pair, mu, margin), options, plan)
