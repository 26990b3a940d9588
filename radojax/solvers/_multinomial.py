"""The entry point for K classes."""

import jax
from jax import Array

from radojax._backend import compiled, replace
from radojax._data import read_examples, require_room_for_classes
from radojax._utils import Data, Scalar, as_jax_arrays, checks, frames
from radojax.pairs import LOG_EXP, LossPair, class_forms, margin_of, read_margin
from radojax.regularizers import Regularizer, for_classes, unpenalized_columns
from radojax.solvers._examples import solve_examples
from radojax.solvers._options import FitOptions, Solver, backend_for, read_options
from radojax.solvers._solution import Solution
from radojax.solvers._tasks import Multinomial


def fit_multinomial(
    X: Data,
    labels: Data,
    num_classes: int,
    *,
    pair: LossPair = LOG_EXP,
    regularizer: Regularizer | None = None,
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
    """Minimises the sum of `multiclass_loss(X @ θ.T, labels)` plus ω·Ω(θ), for θ of shape (K, d).

    By default this is multinomial logistic regression. `SQUARE_MEAN_VARIANCE` gives least squares
    on one-hot targets, and `HINGE_MAX` Crammer and Singer's support vector machine. The smooth
    pairs, and that machine with `Ridge`, are differentiable in ω, the margin, the weights, X and
    soft labels. Adding one vector to every θ_k changes no loss, so where Ω leaves a column free,
    its weights sum to 0. The other arguments are those of `fit_examples`.

    Args:
        X: (m, d) features, dense or sparse.
        labels: (m,) integers from 0 to K − 1, or (m, K) probabilities q.
        num_classes: K; static under `jit`.
        pair: one of the four pairs.
        regularizer: ω·Ω on all K·d weights as one vector, `theta.T.ravel()`. What is given for
            each feature, such as unpenalised indices, factors or groups, holds for all its classes.
        margin: κ, which is added to every score but the true class's. By default it is 1 for
            `HINGE_MAX`, and 0 for the other pairs.
        init: (K, d), the starting point; zeros by default.

    Example:
        >>> fit = rj.fit_multinomial(np.ones((4, 1)), [0, 1, 2, 2], 3)
        >>> print(jax.nn.softmax(fit.theta[:, 0]).round(2))
        [0.25 0.25 0.5 ]
    """
    count = checks.count("num_classes", num_classes, least=2)
    class_forms(pair)
    data = (X, labels, mask, sample_weight)
    chosen = backend_for(
        backend, *data, init, tol, margin, pair=pair, regularizer=regularizer, solver=solver
    )
    with chosen.activated():
        examples = read_examples(*data, sparse=True, num_classes=count)
        (m, d), dtype = examples.design.shape, examples.design.dtype
        require_room_for_classes(count, max(m, d), dtype)
        kappa = read_margin(margin_of(pair, margin), dtype)
        if kappa is not None and examples.labels.ndim == 2:
            require_room_for_classes(count, m * count, dtype)
        names = frames.column_names(X)
        if init is not None:
            init = checks.floats_in_place("init", frames.by_name("init", init, names))
            if init.shape != (count, d):
                raise ValueError(f"init must have shape ({count}, {d}), got {init.shape}.")
            init = init.T.ravel()
        given = FitOptions(init=init, tol=tol, max_steps=max_steps, keep_path=keep_path)
        options, plan = read_options(
            jax.ShapeDtypeStruct((m, d * count), dtype),
            pair,
            has_margin=kappa is not None,
            regularizer=for_classes(regularizer, count, d, names),
            solver=solver,
            **given,
        )
        solution = solve_examples(Multinomial(count, pair, kappa), examples, options, plan, X)
        return as_jax_arrays(by_class(solution, options.regularizer, count), backend)


@compiled(2)
def by_class(solution: Solution, regularizer: Regularizer | None, count: int) -> Solution:
    """A multinomial solution with weights of shape (K, d), which sum to 0 in each free column."""
    is_free = unpenalized_columns(regularizer, len(solution.theta), count)
    shares = (is_free / count).astype(solution.theta.dtype)

    def reshaped(flat: Array) -> Array:
        matrix = flat.reshape(*flat.shape[:-1], -1, count).swapaxes(-1, -2)
        shape = (1,) * (matrix.ndim - 1) + (-1,)
        return matrix - shares.reshape(shape) * matrix.sum(-2, keepdims=True)

    stored = {name: vars(solution)[name] for name in ("theta", "ray", "iterates")}
    return replace(solution, **jax.tree.map(reshaped, stored))
