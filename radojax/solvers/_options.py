"""Reading the options that every fit takes."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypedDict, cast

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import AnyArray, Backend, Shaped
from radojax._utils import Data, Scalar, checks, choose_backend, frames
from radojax.pairs import PAIRS, LossPair, check_pair
from radojax.regularizers import (
    Lq,
    Regularizer,
    bind,
    grows_everywhere,
    is_built_in,
    with_closure_as_leaves,
)
from radojax.solvers.core import LogSize
from radojax.solvers.methods import suits_newton

if TYPE_CHECKING:
    import optax

Solver: TypeAlias = "str | optax.GradientTransformation"
"""A name, or an optax optimizer."""


class FitOptions(TypedDict, total=False):
    """What users may say about a fit, before `read_options` has checked it."""

    init: Data | None
    tol: Scalar | None
    max_steps: int | None
    keep_path: bool


class SolveOptions(FitOptions, total=False):
    """The same with the regularizer, and with what is known of the columns."""

    regularizer: Regularizer | None
    names: frames.Names
    entry_rounding: np.ndarray | None


class Options(NamedTuple):
    """The values, other than data, that a compiled fit takes."""

    regularizer: Regularizer | None
    init: Array
    tol: Array
    max_steps: Array
    entry_rounding: Array | None = None


class Plan(NamedTuple):
    """The choices that shape a compiled fit.

    Attributes:
        has_minimiser: whether the penalty grows in every direction, so that a non-negative loss has
            a minimiser and no unbounded direction need be sought.
        standardized: whether the columns are known to be centred and of one size.
        is_cautious: whether to use the general methods, even where a ridge allows cheaper ones.
    """

    solver: Solver
    log_size: LogSize
    has_minimiser: bool
    standardized: bool = False
    is_cautious: bool = False


def backend_for(
    name: str,
    X: object,
    *others: object,
    pair: LossPair,
    regularizer: Regularizer | None,
    solver: Solver = "auto",
) -> Backend:
    """The back end of a fit. `others` are its other arguments that may hold arrays."""
    needs_jax = None
    if check_pair(pair) not in PAIRS:
        needs_jax = f"pair {pair.name!r}, which is your own and needs autodiff"
    elif not isinstance(solver, str):
        needs_jax = "an optax optimizer"
    elif isinstance(regularizer, Regularizer):
        kind = type(regularizer._innermost())
        if not is_built_in(regularizer):
            needs_jax = f"{kind.__name__}, a regularizer of your own"
        elif kind is Lq:
            needs_jax = "Lq, whose prox is a compiled iteration"
    return choose_backend(name, X, regularizer, *others, needs_jax=needs_jax)


def default_tol(dtype: DTypeLike) -> float:
    """About the square root of the precision, since the residual's square is a relative gain."""
    return 1e-4 if dtype == np.float32 else 1e-7


def read_options(
    data: Shaped,
    pair: LossPair,
    *,
    regularizer: Regularizer | None,
    init: Data | None,
    tol: Scalar | None,
    max_steps: int | None,
    keep_path: bool,
    solver: Solver = "auto",
    has_margin: bool = False,
    names: frames.Names = None,
    entry_rounding: np.ndarray | None = None,
    standardized: bool = False,
    has_classes: bool = False,
) -> tuple[Options, Plan]:
    """Checks the options that every fit takes.

    Args:
        data: has the shape (rows, d) and the dtype of the problem.
        names: those of the columns, for arguments that are given by name.
        entry_rounding: as in `Problem`.
        standardized: as in `Plan`.
        has_classes: whether each column has a weight for each of K classes.
    """
    (rows, d), dtype = data.shape, data.dtype
    is_svm = has_margin and check_pair(pair).facts.smoothed is not None
    _check_solver(solver, check_pair(pair), is_svm)
    if tol is None:
        tol = 1e-4 if is_svm else default_tol(dtype)
    if max_steps is None:
        is_newton = solver == "newton" or (solver == "auto" and suits_newton(pair, rows, d))
        max_steps = 500 if is_svm else 200 if is_newton else 10_000
        if standardized or has_classes:  # A gradient method may take d/2 steps before Newton's.
            max_steps = max(max_steps, min(d, 10_000))
    max_steps = checks.count("max_steps", max_steps, most=checks.MAX_STEPS)
    init = frames.by_name("init", init, names)
    start: AnyArray = np.zeros(d) if init is None else checks.floats_in_place("init", init)
    checks.check_vector("init", start, size=d)
    options = Options(
        with_closure_as_leaves(bind(regularizer, d, dtype, names), d, dtype),
        checks.cast(start, dtype),
        checks.cast(checks.non_negative("tol", tol), dtype),
        cast(Array, np.int32(max_steps)),
        None if entry_rounding is None else checks.cast(entry_rounding, dtype),
    )
    log_size = LogSize.for_steps(max_steps, keep_path, data, not checks.is_tracing())
    bound = options.regularizer
    is_cautious = (
        bound is not None
        and not checks.is_traced(bound.omega)
        and bool(np.asarray(bound.omega) == 0)
    )
    return options, Plan(solver, log_size, grows_everywhere(bound), standardized, is_cautious)


def _check_solver(solver: Solver, pair: LossPair, is_svm: bool) -> None:
    if isinstance(solver, str):
        checks.choice("solver", solver, ("auto", "newton", "fista", "lbfgs"))
    elif not (hasattr(solver, "init") and hasattr(solver, "update")):
        raise TypeError(
            f"solver must be a name or an optax optimizer such as optax.adam(0.1), got {solver!r}."
        )
    if is_svm and solver not in ("auto", "newton"):
        raise ValueError(
            f"With a margin, pair {pair.name!r} is fitted by Newton rounds, got solver {solver!r}. "
            "Use solver='auto'."
        )
    if solver in ("newton", "lbfgs") and not (pair.smooth or is_svm):
        raise ValueError(
            f"solver {solver!r} needs a smooth pair, got {pair.name!r}. Use solver='auto'."
        )
