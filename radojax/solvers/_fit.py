"""The entry points that minimise an objective on examples or on rados."""

from typing import Any

from jax import Array

from radojax._data import Design, read_examples
from radojax._ground import Data, Layout, Scalar, checks, compiled, replace
from radojax._problems import Centring, ExampleFit, MomentFit, RadoFit
from radojax.objectives import check_aggregates
from radojax.pairs import LossPair
from radojax.rados import Moments, Rados
from radojax.regularizers import Regularizer, grows_everywhere
from radojax.solvers._driver import trimmed
from radojax.solvers._examples import Task, solve_examples
from radojax.solvers._minimise import minimise
from radojax.solvers._plan import Plan, Request, Solver, read_options
from radojax.solvers._solution import Solution


class _TwoClasses(Task):
    """One fit, or one for each of the `omegas`."""

    mu: Any
    margin: Any
    omegas: Any

    def repeats(self) -> int:
        return 1 if self.omegas is None else len(self.omegas)

    def solve(
        self,
        rows: tuple[Design, Array, Array],
        layout: Layout,
        request: Request,
        plan: Plan,
        centring: Centring | None,
    ) -> Solution:
        fit = ExampleFit(plan.pair, self.mu, *rows, self.margin)
        return minimise(fit, request, plan, centring, self.omegas)


def fit_examples(
    X: Data,
    y: Data,
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: Scalar = 1.0,
    margin: Scalar = 0.0,
    mask: Data | None = None,
    sample_weight: Data | None = None,
    solver: Solver = "auto",
    init: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
) -> Solution:
    """Minimises `example_objective`. Batches under `vmap`, over ω or over masks for folds.

    For a smooth pair, `theta` and `objective` are differentiable in X, μ, the weights and the
    regularizer's parameters. The derivatives come from the optimality condition, and are NaN unless
    the fit has reached a minimiser.

    Args:
        X: (m, d) features, dense or sparse.
        y: (m,) labels: ±1, 0/1 or booleans.
        pair: the pair whose example loss to minimise.
        regularizer: ω·Ω, or None.
        mu: the scale μ > 0 that divides the margins.
        margin: κ, which is taken off every margin. `HINGE_MAX` with `margin=1.0` is the support
            vector machine, whose residual is a relative duality gap. With none, θ = 0 minimises it.
        mask: (m,) booleans; rows where it is False are left out.
        sample_weight: (m,); a weight of k is k copies of the row.
        solver: "newton" (smooth pairs), "fista", "lbfgs" (smooth pairs, with ridge or no
            regularizer), an optax optimizer, or "auto": Newton where a d×d matrix pays.
        init: (d,), the starting point; zeros by default.
        tol: the residual at which to stop. The objective is then within about tol²/2 of its
            optimum, relatively, whatever the features' scales. The default is 1e-4 in float32 and
            1e-7 in float64; for the support vector machine, 1e-4.
        max_steps: static; by default 200 for Newton and 10,000 for the others.
        keep_path: whether to keep each iterate, for `Solution.path`.

    Example:
        >>> def weight(omega):
        ...     X, y, square = [[1.0], [3.0]], [1, 1], rj.SQUARE_MEAN_VARIANCE
        ...     return rj.fit_examples(X, y, square, regularizer=rj.Ridge(omega)).theta[0]
        >>> print(f"{weight(6.0):.4f} {jax.grad(weight)(6.0):.4f}")
        0.2500 -0.0156
    """
    options = {"solver": solver, "init": init, "tol": tol, "max_steps": max_steps}
    data = (X, y, mask, sample_weight)
    return _fit(data, pair, regularizer, mu, margin, None, keep_path=keep_path, **options)


def fit_path(
    X: Data,
    y: Data,
    pair: LossPair,
    regularizer: Regularizer,
    omegas: Data,
    *,
    mu: Scalar = 1.0,
    margin: Scalar = 0.0,
    mask: Data | None = None,
    sample_weight: Data | None = None,
    solver: Solver = "auto",
    init: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
) -> Solution:
    """`fit_examples` for each ω in turn, in one compiled loop. Each fit starts from the one before.

    The other arguments are those of `fit_examples`, and `max_steps` applies to each fit.

    Args:
        regularizer: gives Ω; its own ω is ignored.
        omegas: (k,), taken in the order given. From the largest down is fastest.

    Returns:
        A `Solution` with a leading axis of length k.

    Example:
        >>> X, y = [[1.0], [3.0]], [1, 1]
        >>> path = rj.fit_path(X, y, rj.SQUARE_MEAN_VARIANCE, rj.Lasso(1.0), [9.0, 4.0, 0.0])
        >>> print(path.theta.round(3).ravel())
        [0.  0.2 0.4]
    """
    if regularizer is None:
        raise TypeError("regularizer must be one such as radojax.Lasso(1.0), got None.")
    options = {"solver": solver, "init": init, "tol": tol, "max_steps": max_steps}
    data = (X, y, mask, sample_weight)
    omegas = checks.non_negative_vector("omegas", omegas)
    return _fit(data, pair, regularizer, mu, margin, omegas, keep_path=keep_path, **options)


def _fit(
    data: tuple[Data, ...],
    pair: LossPair,
    regularizer: Regularizer | None,
    mu: Scalar,
    margin: Scalar,
    omegas: Any,
    **options: Any,
) -> Solution:
    examples = read_examples(*data, sparse=True)
    dtype = examples.design.dtype
    task = _TwoClasses(
        checks.cast(checks.positive("mu", mu), dtype),
        read_margin(margin, dtype),
        None if omegas is None else checks.cast(omegas, dtype),
    )
    request, plan = read_options(
        examples.design,
        pair,
        regularizer=regularizer,
        has_margin=task.margin is not None,
        inputs=(task, examples),
        **options,
    )
    if request.regularizer is not None and omegas is not None:
        weakest = request.regularizer.with_omega(task.omegas.min())
        plan = plan._replace(has_minimiser=grows_everywhere(weakest))
    return solve_examples(task, examples, request, plan, data[0])


def read_margin(margin: Scalar, dtype: Any) -> Any:
    """A checked margin, or None if it is known to be 0."""
    margin = checks.finite("margin", margin)
    return checks.cast(margin, dtype) if checks.is_traced(margin) or margin else None


def fit_rados(
    rados: Rados | Moments,
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: Scalar = 1.0,
    solver: Solver = "auto",
    init: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
) -> Solution:
    """Minimises `rado_objective`, with the options of `fit_examples`, and as differentiable.

    Mean-variance on uniform `Moments` is exactly least squares on the examples, and on n ≥ 8d
    sampled rados it is nearly so. The sampled exp loss is a poor stand-in for the logistic loss,
    and without ridge it usually has no minimiser, which is reported as `Status.UNBOUNDED`; use
    `fit_holders` or `boost` instead.

    Example:
        >>> X, y = [[1.0], [3.0]], [1, 1]
        >>> print(rj.fit_rados(rj.rado_moments(X, y), rj.SQUARE_MEAN_VARIANCE).theta.round(3))
        [0.4]
        >>> print(rj.Status(rj.fit_rados(rj.all_rados(X, y), rj.LOG_EXP).status).name)
        UNBOUNDED
    """
    data = check_aggregates(rados, pair)
    mu = checks.cast(checks.positive("mu", mu), data.dtype)
    options: dict[str, Any] = {"init": init, "tol": tol, "max_steps": max_steps, "solver": solver}
    request, plan = read_options(
        data, pair, regularizer=regularizer, keep_path=keep_path, inputs=(rados, mu), **options
    )
    solution = _solve(replace(rados, feature_names=None), mu, request, plan)
    rados.explain(solution.objective)
    return trimmed(solution, int(request.max_steps))


@compiled(3)
def _solve(rados: Any, mu: Array, request: Request, plan: Plan) -> Solution:
    kind = MomentFit if isinstance(rados, Moments) else RadoFit
    return minimise(kind.of(rados, plan.pair, mu), request, plan)
