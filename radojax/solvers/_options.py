"""Reading the options that every fit takes."""

from typing import NamedTuple, TypedDict, cast

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import AnyArray, Backend, Shaped, ops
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
from radojax.solvers.methods import Hints, Solver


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
    max_steps: Array | None
    entry_rounding: Array | None = None


class Plan(NamedTuple):
    """What shapes a compiled fit. With no `log_capacity`, the route sets the number of steps."""

    hints: Hints
    log_capacity: int | None
    keep_path: bool

    def with_minimiser(self, has_minimiser: bool) -> "Plan":
        return self._replace(hints=self.hints._replace(has_minimiser=has_minimiser))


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
) -> tuple[Options, Plan]:
    """Checks the options that every fit takes.

    Args:
        data: has θ's width along its last axis, and its dtype.
        names: those of the columns, for arguments that are given by name.
        entry_rounding: as in `Problem`.
        standardized: as in `Hints`.
    """
    d, dtype = data.shape[-1], data.dtype
    is_svm = has_margin and check_pair(pair).facts.smoothed is not None
    _check_solver(solver, check_pair(pair), is_svm)
    if tol is None:
        tol = 1e-4 if is_svm else default_tol(dtype)
    capacity = None
    if max_steps is not None:
        max_steps = checks.count("max_steps", max_steps, most=checks.MAX_STEPS)
        capacity = LogSize.for_steps(max_steps, keep_path).capacity
    init = frames.by_name("init", init, names)
    start: AnyArray = np.zeros(d) if init is None else checks.floats_in_place("init", init)
    checks.check_vector("init", start, size=d)
    options = Options(
        with_closure_as_leaves(bind(regularizer, d, dtype, names), d, dtype),
        checks.cast(start, dtype),
        checks.cast(checks.non_negative("tol", tol), dtype),
        None if max_steps is None else cast(Array, np.int32(max_steps)),
        None if entry_rounding is None else checks.cast(entry_rounding, dtype),
    )
    bound = options.regularizer
    is_zero = (
        bound is not None and not checks.is_traced(bound.omega) and np.asarray(bound.omega) == 0
    )
    hints = Hints(
        solver,
        grows_everywhere(bound),
        standardized,
        bool(is_zero),
        ops.compiles and checks.is_tracing(),
    )
    return options, Plan(hints, capacity, bool(keep_path))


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
