"""The entry points that minimise an objective on examples of two classes."""

from jax import Array

from radojax._data import read_examples
from radojax._utils import Data, Scalar, as_jax_arrays, checks, frames
from radojax.pairs import LOG_EXP, LossPair, margin_of, read_margin, with_closure_as_leaves
from radojax.rados import TiltedPlan
from radojax.regularizers import Regularizer, grows_everywhere
from radojax.solvers._examples import solve_examples
from radojax.solvers._options import FitOptions, Solver, backend_for, read_options
from radojax.solvers._solution import Solution
from radojax.solvers._tasks import SampledRounds, TwoClasses

ROUNDS_TOLERANCE = 1e-4


def fit_examples(
    X: Data,
    y: Data,
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: Scalar = 1.0,
    margin: Scalar | None = None,
    mask: Data | None = None,
    sample_weight: Data | None = None,
    solver: Solver = "auto",
    init: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
    backend: str = "auto",
) -> Solution:
    """Minimises `example_objective`. Batches under `vmap`, over ω or over masks for folds.

    For a smooth pair and for the ridge support vector machine, `theta` and `objective` are
    differentiable in X, μ, the margin, the weights, the regularizer's parameters, and any array
    that your own pair or regularizer closes over. The derivatives come from the optimality
    condition, and are NaN unless the fit reached a minimiser.

    Args:
        X: (m, d) features, dense or sparse.
        y: (m,) labels: ±1, 0/1 or booleans.
        pair: the pair whose example loss to minimise.
        regularizer: ω·Ω, or None.
        mu: the scale μ > 0 that divides the margins.
        margin: κ, which is taken off every margin. By default it is 1 for `HINGE_MAX`, which gives
            the support vector machine, and 0 for the other pairs.
        mask: (m,) booleans; rows where it is False are left out.
        sample_weight: (m,); a weight of k is k copies of the row.
        solver: "newton" (smooth pairs), "fista", "lbfgs" (smooth pairs, with ridge or no
            regularizer), an optax optimizer, or "auto": Newton where a d×d matrix pays.
        init: (d,), the starting point; zeros by default.
        tol: the residual at which to stop. The objective is then within about tol²/2 of its
            optimum, relatively, whatever the features' scales. The default is 1e-4 in float32 and
            1e-7 in float64; for the support vector machine, 1e-4.
        max_steps: static; by default 200 for Newton, 500 for the hinge, and else 10,000.
        keep_path: whether to keep each iterate, for `Solution.path`.
        backend: "numpy" compiles nothing, starts no device, and returns NumPy arrays. "jax"
            differentiates, batches and uses accelerators. "auto" takes JAX under a transformation,
            for arrays on an accelerator or a mesh, and for whatever else needs it.

    Example:
        >>> def weight(omega):
        ...     X, y, square = [[1.0], [3.0]], [1, 1], rj.SQUARE_MEAN_VARIANCE
        ...     return rj.fit_examples(X, y, square, regularizer=rj.Ridge(omega)).theta[0]
        >>> print(f"{weight(6.0):.4f} {jax.grad(weight)(6.0):.4f}")
        0.2500 -0.0156
    """
    options = FitOptions(init=init, tol=tol, max_steps=max_steps, keep_path=keep_path)
    data = (X, y, mask, sample_weight)
    return _fit(data, pair, regularizer, mu, margin, None, solver, backend, options)


def fit_path(
    X: Data,
    y: Data,
    pair: LossPair,
    regularizer: Regularizer,
    omegas: Data,
    *,
    mu: Scalar = 1.0,
    margin: Scalar | None = None,
    mask: Data | None = None,
    sample_weight: Data | None = None,
    solver: Solver = "auto",
    init: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
    backend: str = "auto",
) -> Solution:
    """`fit_examples` for each ω in turn. Each fit starts from the one before.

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
    options = FitOptions(init=init, tol=tol, max_steps=max_steps, keep_path=keep_path)
    data = (X, y, mask, sample_weight)
    return _fit(data, pair, regularizer, mu, margin, omegas, solver, backend, options)


def _fit(
    data: tuple[Data, ...],
    pair: LossPair,
    regularizer: Regularizer | None,
    mu: Scalar,
    margin: Scalar | None,
    omegas: Data,
    solver: Solver,
    backend: str,
    given: FitOptions,
) -> Solution:
    arrays = (mu, margin, omegas, given["init"], given["tol"])
    chosen = backend_for(backend, *data, arrays, pair=pair, regularizer=regularizer, solver=solver)
    with chosen.activated():
        examples = read_examples(*data, sparse=True)
        dtype = examples.design.dtype
        if omegas is not None:
            omegas = checks.cast(checks.non_negative_vector("omegas", omegas), dtype)
        mu = checks.cast(checks.positive("mu", mu), dtype)
        kappa = read_margin(margin_of(pair, margin), dtype)
        task = TwoClasses(with_closure_as_leaves(pair, dtype), mu, kappa, omegas=omegas)
        options, plan = read_options(
            examples.design,
            pair,
            regularizer=regularizer,
            solver=solver,
            has_margin=kappa is not None,
            names=frames.column_names(data[0]),
            **given,
        )
        if options.regularizer is not None and omegas is not None:
            weakest = options.regularizer.with_omega(omegas.min())
            hints = plan.hints._replace(
                has_minimiser=grows_everywhere(weakest), is_unpenalized=False
            )
            plan = plan._replace(hints=hints)
        return as_jax_arrays(solve_examples(task, examples, options, plan, data[0]), backend)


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
    tol: Scalar = ROUNDS_TOLERANCE,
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
    one = checks.cast(1, examples.design.dtype)
    task = SampledRounds(LOG_EXP, one, None, key, TiltedPlan.choose(n, examples.design))
    given = FitOptions(init=init, tol=tol, max_steps=max_steps, keep_path=keep_path)
    options, plan = read_options(
        examples.design,
        LOG_EXP,
        regularizer=regularizer,
        solver="newton",
        names=frames.column_names(X),
        **given,
    )
    return solve_examples(task, examples, options, plan, X)
