"""From shapes and kinds to a route: whether to use the rows' span, and which method."""

from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from radojax._backend import ops, xp
from radojax._data import DenseDesign, Repeated
from radojax._problems import (
    DataFit,
    ExampleFit,
    HingeFit,
    LinearSolve,
    MarginFit,
    Problem,
    RowFit,
)
from radojax._utils import checks
from radojax.pairs import LOG_EXP, SQUARE_MEAN_VARIANCE, LossPair
from radojax.regularizers import Regularizer, column_ridge, unpenalized_columns
from radojax.solvers.core import Method
from radojax.solvers.methods._fista import Fista
from radojax.solvers.methods._interior_point import InteriorPoint
from radojax.solvers.methods._lbfgs import Lbfgs
from radojax.solvers.methods._multipliers import Multipliers
from radojax.solvers.methods._newton import Newton
from radojax.solvers.methods._optimizer import Optimizer
from radojax.solvers.methods._ridge_newton import RidgeNewton
from radojax.solvers.methods._stages import WarmStarted, WithFallback
from radojax.solvers.methods._svm import AtZero, Smoothing
from radojax.solvers.methods._working_set import WorkingSet
from radojax.solvers.stopping import SMALL_MATRIX

if TYPE_CHECKING:
    import optax

# Finding the span costs m²·d. Past these numbers of rows it is faster to iterate on X itself. The
# first limit is the logistic loss's, and the second that of the losses whose small problem is
# solved by a few factorisations.
_MOST_SPANNING_ROWS, _MOST_ROWS_SOLVED_DIRECTLY = 512, 2048
# The span's basis is a dense copy of X, which may have so many entries if X is dense, or sparse.
_LARGEST_DENSE_COPY, _LARGEST_SPARSE_COPY = 2**27, 2**20
LARGEST_MATRIX = 2048
_TALL = 1000  # Past this many rows, the method of multipliers is faster than the interior point.


def uses_span(
    fit: DataFit,
    regularizer: Regularizer | None,
    solver: "str | optax.GradientTransformation",
    is_cautious: bool,
) -> bool:
    """Whether to choose a method for the small problem in the `Span` of the rows."""
    if not isinstance(fit, RowFit) or fit.layout.axes or fit.hessian_is_sampled:
        return False
    (m, d), count = fit.design.shape, fit.num_scores
    if is_cautious or column_ridge(regularizer, count) is None:
        return False
    if solver != "auto" and fit.pair.smooth:
        return False
    is_svm = fit.pair.facts.smoothed is not None
    is_direct = is_svm or fit.pair.facts.quadratic
    most_rows = _MOST_ROWS_SOLVED_DIRECTLY if is_direct else _MOST_SPANNING_ROWS
    most_entries = _LARGEST_SPARSE_COPY * (is_svm and not isinstance(fit.design, Repeated))
    if isinstance(fit.design, DenseDesign):
        most_entries = _LARGEST_DENSE_COPY
    is_wide = m < (~unpenalized_columns(regularizer, d * count, count)).sum()
    return is_wide and m <= most_rows and m * d <= most_entries


def suits_newton(pair: LossPair, rows: int, d: int) -> bool:
    """Newton's d³ pays while it is no larger than the cost of forming the Hessian."""
    return pair.smooth and (d <= SMALL_MATRIX or d <= min(rows, LARGEST_MATRIX))


def require_room_for_hessian(d: int, dtype: DTypeLike, advice: str) -> None:
    """Refuses a d×d matrix past the size limit."""
    checks.require_room(f"Newton's Hessian of {d:,} features", (d, d), dtype, advice)


def choose_method(
    problem: Problem,
    solver: "str | optax.GradientTransformation",
    has_minimiser: bool,
    standardized: bool,
    is_cautious: bool,
) -> Method:
    """The method that `solver` names, or the one that suits the problem. See `Plan`."""
    fit, d = problem.fit, problem.scaling.width
    needs_prox = problem.penalty.rest is not None
    seeks_rays = not (has_minimiser and (fit.non_negative or not needs_prox))

    def newton(dense: bool = True) -> Newton:
        if dense:
            advice = "Use fit_examples with solver='auto', and a smooth pair or Ridge."
            require_room_for_hessian(d, fit.mu.dtype, advice)
        return Newton(dense, seeks_rays)

    def matrix_free() -> Method:
        if fit.pair.smooth and not needs_prox:
            return Lbfgs(seeks_rays=seeks_rays)
        fista = Fista(seeks_rays=seeks_rays, working_size=_working_size(problem))
        return WarmStarted(WorkingSet(fista.working_size), fista) if fista.working_size else fista

    if fit.pair.facts.smoothed is not None:
        if getattr(fit, "margin", None) is None:
            return AtZero()
        if not is_cautious and (method := _for_ridge_svm(problem, solver == "newton")):
            return method
        if solver == "auto" and (program := _program(problem)):
            return program
        if isinstance(fit, HingeFit) and not fit.hessian_is_sampled:
            return Multipliers(
                LinearSolve.WHOLE if needs_prox or d <= LARGEST_MATRIX else LinearSolve.ITERATIVE,
                None,
            )
        return Smoothing(newton(solver == "newton" or needs_prox or d <= LARGEST_MATRIX))
    if not isinstance(solver, str):
        return Optimizer(optimizer=solver, seeks_rays=seeks_rays)
    if solver == "lbfgs" and needs_prox:
        raise ValueError(
            "solver 'lbfgs' needs a smooth regularizer (Ridge, or none), got "
            f"{type(problem.penalty.whole).__name__}. Use 'newton' or 'fista'."
        )
    if solver != "auto":
        methods = {"fista": Fista, "lbfgs": Lbfgs}
        return methods[solver](seeks_rays=seeks_rays) if solver in methods else newton()
    assert isinstance(fit, MarginFit)
    if not is_cautious and _suits_ridge_newton(problem):
        return RidgeNewton(seeks_rays, _direct(problem))
    is_square = fit.pair is SQUARE_MEAN_VARIANCE and getattr(fit, "margin", None) is None
    if is_square and (program := _program(problem)):
        first = newton() if suits_newton(fit.pair, fit.design.shape[0], d) else matrix_free()
        return WithFallback(first, program, 1000)
    if not suits_newton(fit.pair, fit.design.shape[0] * fit.layout.size, d):
        return matrix_free()
    if d > SMALL_MATRIX and (standardized or (fit.num_scores > 1 and not needs_prox)):
        # On standardised columns, or with K classes, a matrix-free method usually converges in less
        # time than one Hessian takes to form. It gets the time of a few Hessians, and then Newton's
        # method takes over.
        return WithFallback(matrix_free(), newton(), d // 2, confirms=not standardized)
    return newton()


def _suits_ridge_newton(problem: Problem) -> bool:
    """Whether there is a ridge on all columns but one at most, and an exact Hessian is cheap."""
    fit, regularizer, width = problem.fit, problem.penalty.whole, problem.scaling.width
    if not (isinstance(fit, RowFit) and fit.pair in (LOG_EXP, SQUARE_MEAN_VARIANCE)):
        return False
    if column_ridge(regularizer, fit.num_scores) is None or fit.hessian_is_sampled:
        return False
    if unpenalized_columns(regularizer, width, fit.num_scores).sum() > 1:
        return False
    if fit.pair is LOG_EXP:
        is_few_shot = splits_by_class(problem) and max(fit.design.shape) <= SMALL_MATRIX // 2
        return (width <= SMALL_MATRIX or is_few_shot) and fit.first_sample_share() == 1
    m, d = fit.design.shape
    is_small = d <= SMALL_MATRIX or (isinstance(fit.design, DenseDesign) and d <= LARGEST_MATRIX)
    return (
        is_small
        and suits_newton(fit.pair, m * fit.layout.size + 1, d)
        and fit.first_sample_share() == 1
    )


def _for_ridge_svm(problem: Problem, asks_for_newton: bool) -> Method | None:
    """The method for a support vector machine with a ridge alone, and its rows in one place."""
    fit, (whole, _, rest, _), width = problem.fit, problem.penalty, problem.scaling.width
    if not isinstance(fit, HingeFit) or fit.hessian_is_sampled or fit.layout.axes:
        return None
    if whole is None or rest is not None:
        return None
    m, count, can_factor = (
        fit.design.shape[0],
        fit.num_scores,
        width <= LARGEST_MATRIX or splits_by_class(problem),
    )
    how = _direct(problem) if can_factor else LinearSolve.ITERATIVE
    # The multipliers' bound on the gap needs a diagonal ridge on all columns but an intercept.
    num_free = unpenalized_columns(whole, width, count).sum()
    has_bound = problem.penalty.quadratic.ndim == 1 and num_free <= 1
    has_bound &= count == 1 or column_ridge(whole, count) is not None
    is_dense = isinstance(fit.design, DenseDesign)
    is_large = m > max(_TALL, width // count) or (width > SMALL_MATRIX and not is_dense)
    if can_factor and not (has_bound and (asks_for_newton or is_large)):
        return (
            None
            if asks_for_newton
            else InteriorPoint(how, 4 * (width > SMALL_MATRIX and how is LinearSolve.WHOLE))
        )
    if not has_bound:
        return None
    factors = can_factor and (width <= SMALL_MATRIX or (is_dense and count == 1) or asks_for_newton)
    seeks_support = ops.differentiates and (can_factor or m <= _MOST_ROWS_SOLVED_DIRECTLY)
    return Multipliers(how if factors else LinearSolve.ITERATIVE, how if seeks_support else None)


def splits_by_class(problem: Problem) -> bool:
    fit, regularizer = problem.margin_fit, problem.penalty.whole
    count, width = fit.num_scores, problem.scaling.width
    has_few_rows = count > 2 and 2 * fit.design.shape[0] <= width and not fit.layout.axes
    is_ridge = column_ridge(regularizer, count) is not None
    is_affordable = count * max(fit.design.shape) ** 3 <= 2**31
    return has_few_rows and is_affordable and is_ridge and isinstance(fit.design, DenseDesign)


def _direct(problem: Problem) -> LinearSolve:
    if problem.fit.pair.facts.quadratic:
        return LinearSolve.SHARED
    return LinearSolve.BY_CLASS if splits_by_class(problem) else LinearSolve.WHOLE


def _program(problem: Problem) -> Method | None:
    """The interior point, if the problem is wide and nearly a linear program."""
    fit, width = problem.fit, problem.scaling.width
    if not isinstance(fit, RowFit) or fit.layout.axes or not problem.penalty.dual_exponent():
        return None
    if fit.num_scores == 1 and width > fit.design.shape[0]:
        return InteriorPoint(LinearSolve.BY_ROWS)
    is_small = fit.design.shape[0] <= _TALL and not fit.pair.smooth
    is_wide = 2 * width >= fit.design.shape[0]
    return (
        InteriorPoint(LinearSolve.WHOLE)
        if (is_small or is_wide) and width <= LARGEST_MATRIX
        else None
    )


def _working_size(problem: Problem) -> int:
    """The size of the working set for a warm start, or 0 for none. It needs a non-negative loss."""
    fit, regularizer = problem.fit, problem.penalty.whole
    if not (
        isinstance(fit, ExampleFit) and isinstance(fit.design, DenseDesign) and fit.non_negative
    ):
        return 0
    m, d = fit.design.shape
    # With under a fifth of the columns, a step is five times cheaper. A lasso solution has at most
    # about m non-zero weights, and a SLOPE solution a few times that.
    size = min(4 * d // 25, 8 * m)
    if regularizer is None or len(regularizer.unpenalized_indices(d)) > size // 2:
        return 0
    return size if regularizer.on_columns(xp.arange(size)) is not None else 0
