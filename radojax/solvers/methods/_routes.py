"""From shapes and kinds to a route. Nothing else chooses, and the manual's table follows this."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from numpy.typing import DTypeLike

from radojax._backend import xp
from radojax._data import DenseDesign, Repeated
from radojax._problems import (
    DataFit,
    ExampleFit,
    LinearSolve,
    MarginFit,
    Penalty,
    RowFit,
    kronecker_rows,
)
from radojax._utils import checks
from radojax.pairs import LOG_EXP, SQUARE_MEAN_VARIANCE, LossPair
from radojax.regularizers import Regularizer, column_ridge, unpenalized_columns
from radojax.solvers.core import Method
from radojax.solvers.methods._fallback import Fallback
from radojax.solvers.methods._fista import Fista
from radojax.solvers.methods._interior_point import InteriorPoint
from radojax.solvers.methods._lbfgs import Lbfgs
from radojax.solvers.methods._multipliers import Multipliers
from radojax.solvers.methods._newton import Newton
from radojax.solvers.methods._optimizer import Optimizer
from radojax.solvers.methods._smoothing import Smoothing
from radojax.solvers.methods._working_set import WarmFista
from radojax.solvers.methods._zero import AtZero
from radojax.solvers.stopping import RaySearch

if TYPE_CHECKING:
    import optax

Solver: TypeAlias = "str | optax.GradientTransformation"
"""A name, or an optax optimizer."""

# A matrix with a side of the first size is cheap whatever the number of rows. None past the second
# is formed, unless the user asks for it or a prox leaves no other way.
_SMALL_MATRIX, _LARGEST_MATRIX = 256, 2048
# The span costs m²·d to find. Past this many rows, the logistic loss is faster on X itself.
_MOST_SPANNING_ROWS = 512
# The span's basis is a dense copy of X, which may have so many entries if X is dense, or sparse.
_LARGEST_DENSE_COPY, _LARGEST_SPARSE_COPY = 2**27, 2**20
_MOST_WORK_BY_CLASS = 2**31  # Of K factorisations of d×d, and the products that join them.
_TALL = 1000  # Past this many rows, the method of multipliers is faster than the interior point.
_KRONECKER_STEPS = 12  # That preconditioner may cost as much as so many gradient steps.
_ADVICE = "Use fit_examples with solver='auto', and a smooth pair or Ridge."
_NEWTON_STEPS, _HINGE_STEPS, _GRADIENT_STEPS = 200, 500, 10_000


class Route(NamedTuple):
    """A method, which holds its linear solve and its derivative, and what goes around it."""

    method: Method
    max_steps: int
    in_span: bool = False
    fallback: Fallback | None = None

    @property
    def name(self) -> str:
        return self.method.name + " in the span" * self.in_span


class Hints(NamedTuple):
    """What an entry point knows, beyond shapes and kinds.

    Attributes:
        has_minimiser: whether the penalty grows in every direction, so that a non-negative loss has
            a minimiser and no unbounded direction need be sought.
        standardized: whether the columns are known to be centred and of one size.
        is_unpenalized: whether ω is known to be 0.
        is_traced: whether the call is under a transformation, and so may be differentiated.
    """

    solver: Solver
    has_minimiser: bool
    standardized: bool
    is_unpenalized: bool
    is_traced: bool


class _Case(NamedTuple):
    """The shapes and kinds of a problem.

    Attributes:
        m: the rows on all devices.
        scores: the weights for each of the d columns.
        has_rows: whether the loss is a sum over rows that are at hand, with an exact Hessian.
        is_spread: whether they are on several devices.
        has_ridge: whether the penalty is a diagonal ridge, alike for all classes, on those rows.
        has_norm: whether it is an ℓ1 or ℓ∞ norm, with or without a ridge.
    """

    pair: LossPair
    m: int
    d: int
    scores: int
    num_free: int
    is_dense: bool
    has_rows: bool
    is_spread: bool
    needs_prox: bool
    has_ridge: bool
    has_norm: bool

    @property
    def width(self) -> int:
        return self.d * self.scores

    @property
    def is_small(self) -> bool:
        return self.width <= _SMALL_MATRIX


def choose_route(fit: DataFit, regularizer: Regularizer | None, width: int, hints: Hints) -> Route:
    """The route that `hints.solver` names, or the one that suits the problem."""
    penalty, scores = Penalty.of(regularizer, xp.ones(width, fit.mu.dtype)), fit.num_scores
    has_rows = isinstance(fit, RowFit) and not fit.hessian_is_sampled
    case = _Case(
        fit.pair,
        m=fit.design.shape[0] * fit.layout.size if isinstance(fit, MarginFit) else width,
        d=width // scores,
        scores=scores,
        num_free=int(unpenalized_columns(regularizer, width, scores).sum()),
        is_dense=isinstance(fit, MarginFit) and isinstance(fit.design, DenseDesign),
        has_rows=has_rows,
        is_spread=isinstance(fit, MarginFit) and bool(fit.layout.axes),
        needs_prox=penalty.rest is not None,
        has_ridge=has_rows
        and not hints.is_unpenalized
        and column_ridge(regularizer, scores) is not None,
        has_norm=penalty.dual_exponent() is not None,
    )
    if fit.pair.facts.smoothed is None:
        return _for_other_losses(fit, regularizer, case, hints)
    if getattr(fit, "margin", None) is None:
        return Route(AtZero(), _GRADIENT_STEPS)
    if not has_rows:
        require_room_for_hessian(width, fit.mu.dtype, _ADVICE)
        return Route(Smoothing(), _HINGE_STEPS)
    return _for_svm(fit, regularizer, case, hints)


def _for_svm(fit: DataFit, regularizer: Regularizer | None, case: _Case, hints: Hints) -> Route:
    is_auto, span = hints.solver == "auto", _span(fit, case, hints, _LARGEST_MATRIX)
    case = span if span and _direct(span) else case
    is_ridge = not (
        regularizer is None or case.needs_prox or hints.is_unpenalized or case.is_spread
    )
    how, program = _direct(case), _as_program(case, _TALL) if is_auto else None
    is_large = case.m > max(_TALL, case.d) or not (case.is_small or case.is_dense)
    if is_auto and is_ridge and not is_large:
        program = how

    is_factored = case.is_small or not is_auto or (case.is_dense and case.scores == 1)
    steps = (
        LinearSolve.WHOLE
        if case.needs_prox
        else how
        if how and is_factored
        else LinearSolve.ITERATIVE
    )
    seeks_support = is_ridge and hints.is_traced and (bool(how) or case.m <= _LARGEST_MATRIX)
    multipliers = Multipliers(
        steps, (how or LinearSolve.ITERATIVE) if is_ridge else None, seeks_support
    )
    if program is None:
        if case.needs_prox:
            require_room_for_hessian(case.width, fit.mu.dtype, _ADVICE)
        return Route(multipliers, _HINGE_STEPS)
    if program is LinearSolve.BY_ROWS:
        checks.require_room(f"A factor of {case.m:,} rows", (case.m,) * 2, fit.mu.dtype, _ADVICE)
    # An extreme outlier can stall the interior point. A fallback would double a head's program.
    fallback = Fallback(multipliers, (100, 100)) if how and not hints.is_traced else None
    recentrings = 4 if program is LinearSolve.WHOLE and not case.is_small else 0
    return Route(
        InteriorPoint(program, recentrings, seeks_support), _HINGE_STEPS, case is span, fallback
    )


def _for_other_losses(
    fit: DataFit, regularizer: Regularizer | None, case: _Case, hints: Hints
) -> Route:
    has_minimiser = hints.has_minimiser and (fit.non_negative or not case.needs_prox)
    rays = RaySearch.NOWHERE if has_minimiser else RaySearch.EVERYWHERE
    if hints.solver == "newton":
        require_room_for_hessian(case.width, fit.mu.dtype, _ADVICE)
        return Route(Newton(rays), _NEWTON_STEPS)
    if hints.solver != "auto" or not case.pair.smooth:
        return Route(_gradient_method(fit, regularizer, case, hints.solver, rays), _GRADIENT_STEPS)

    span = _span(
        fit, case, hints, _LARGEST_MATRIX if case.pair.facts.quadratic else _MOST_SPANNING_ROWS
    )
    if fit.first_sample_share() == 1 and (how := _under_ridge(span or case)):
        rays = rays if has_minimiser else RaySearch.IN_FREE_WEIGHTS
        return Route(Newton(rays, how, hints.is_traced), _NEWTON_STEPS, bool(span))
    if span and (span.is_small or span.scores == 1):
        return Route(Newton(rays), _NEWTON_STEPS, True)
    gradient = _gradient_method(fit, regularizer, span or case, hints.solver, rays)
    if span:
        return Route(gradient, _GRADIENT_STEPS, True)

    fallback = None
    is_square = case.pair is SQUARE_MEAN_VARIANCE and getattr(fit, "margin", None) is None
    if is_square and case.m * case.d <= _LARGEST_DENSE_COPY and (how := _as_program(case, 0)):
        # Only the first method gives a derivative, so it gets longer where one may be asked for.
        most = 5000 if hints.is_traced else 1000
        fallback = Fallback(InteriorPoint(how), (100, most), rests_on_gap=True)
    # Newton's d³ pays while it costs no more than forming the Hessian. But with K classes
    # or standardised columns, a gradient method usually needs less time than one Hessian.
    suits_newton = case.width <= min(case.m, _LARGEST_MATRIX)
    is_easy = hints.standardized or (case.scores > 1 and not case.needs_prox)
    if case.is_small or (suits_newton and not is_easy):
        return Route(Newton(rays), _NEWTON_STEPS, fallback=fallback)
    if suits_newton:
        fallback = Fallback(Newton(rays), (0, case.width // 2), confirms=not hints.standardized)
    return Route(gradient, _GRADIENT_STEPS, fallback=fallback)


def _gradient_method(
    fit: DataFit, regularizer: Regularizer | None, case: _Case, solver: Solver, rays: RaySearch
) -> Method:
    m, d, scores = case.m, case.d, case.scores
    how = LinearSolve.WHOLE if case.is_small else LinearSolve.ITERATIVE
    if not isinstance(solver, str):
        return Optimizer(optimizer=solver, rays=rays, linear_solve=how)
    if solver == "lbfgs" and case.needs_prox:
        raise ValueError(
            "solver 'lbfgs' needs a smooth regularizer (Ridge, or none), got "
            f"{type(regularizer).__name__}. Use 'newton' or 'fista'."
        )
    if solver != "fista" and case.pair.smooth and not case.needs_prox:
        # In multiplications: a step has two products with X, and passes over the scores.
        making = kronecker_rows(m, d) * d * d / 2 + 8 * d**3 + 8 * scores**3
        pays = (
            scores > 1 and case.is_dense and making <= _KRONECKER_STEPS * m * scores * (2 * d + 100)
        )
        return Lbfgs(rays=rays, linear_solve=how, uses_kronecker=pays)
    # With under a fifth of the columns, a step is five times cheaper. A lasso solution has at most
    # about m non-zero weights, and a SLOPE solution a few times that.
    size = min(4 * d // 25, 8 * m)
    can_narrow = (
        solver == "auto" and isinstance(fit, ExampleFit) and case.is_dense and fit.non_negative
    )
    if (
        can_narrow
        and regularizer
        and 2 * case.num_free < size
        and regularizer.on_columns(xp.arange(size))
    ):
        return WarmFista(rays=rays, linear_solve=how, working_size=size)
    return Fista(rays=rays, linear_solve=how)


def _span(fit: DataFit, case: _Case, hints: Hints, most_rows: int) -> _Case | None:
    """The small problem in the `Span` of the rows, if X is wide and there is a ridge."""
    if not case.has_ridge or case.is_spread or hints.solver != "auto":
        return None
    may_copy = not (case.pair.smooth or isinstance(getattr(fit, "design", None), Repeated))
    most_entries = _LARGEST_DENSE_COPY if case.is_dense else _LARGEST_SPARSE_COPY * may_copy
    if case.m >= case.d - case.num_free or case.m > most_rows or case.m * case.d > most_entries:
        return None
    return case._replace(d=case.m + case.num_free, is_dense=True)


def _direct(case: _Case) -> LinearSolve | None:
    """The cheapest factor of a softmax's or a hinge's Hessian, or None if all cost too much."""
    has_few_rows = case.scores > 2 and 2 * case.m <= case.width and not case.is_spread
    is_affordable = case.scores * max(case.m, case.d) ** 3 <= _MOST_WORK_BY_CLASS
    if has_few_rows and is_affordable and case.has_ridge and case.is_dense:
        return LinearSolve.BY_CLASS
    return LinearSolve.WHOLE if case.width <= _LARGEST_MATRIX else None


def _under_ridge(case: _Case) -> LinearSolve | None:
    """Newton's linear solve, if a ridge holds all columns but one and the Hessian is cheap."""
    if not case.has_ridge or case.num_free > 1:
        return None
    if case.pair is SQUARE_MEAN_VARIANCE:
        is_tall = case.is_dense and case.d <= min(case.m, _LARGEST_MATRIX) + 1
        return LinearSolve.SHARED if case.d <= _SMALL_MATRIX or is_tall else None
    how = _direct(case)
    is_few_shot = how is LinearSolve.BY_CLASS and max(case.m, case.d) <= _SMALL_MATRIX // 2
    return how if case.pair is LOG_EXP and (case.is_small or is_few_shot) else None


def _as_program(case: _Case, most_rows: int) -> LinearSolve | None:
    """The interior point's linear solve, for a norm on a wide table or one of so few rows."""
    if not (case.has_rows and case.has_norm) or case.is_spread:
        return None
    if case.scores == 1 and case.d > case.m:
        return LinearSolve.BY_ROWS
    return _direct(case) if case.m <= max(most_rows, 2 * case.width) else None


def require_room_for_hessian(d: int, dtype: DTypeLike, advice: str) -> None:
    """Refuses a d×d matrix past the size limit."""
    checks.require_room(f"Newton's Hessian of {d:,} features", (d, d), dtype, advice)
