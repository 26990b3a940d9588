"""Choosing ω along a warm path, by approximate leave-one-out or by folds."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
from jax import Array

from radojax._backend import Factor, xp
from radojax._data import NUM_FOLDS, Fold
from radojax._inference._rows import Source
from radojax._problems import Penalty
from radojax.regularizers import Regularizer
from radojax.solvers import Solution

P = TypeVar("P")

Solve = Callable[[int | None, Fold | None, float, Array | None], Solution]
"""Fits a class, on a fold's training rows or on all, at an ω, from a start."""

PATH_TOLERANCE = 3e-3  # It leaves an objective within 5e-6, far finer than the choice of ω needs.
_MOST_VALUES = 24

# A loss must be lower by this share to count as better, and higher by this to stop early.
_BETTER, _FAR_WORSE = 1e-4, 0.03


class Path(NamedTuple):
    """The values of ω that were tried, in decreasing order, and the mean held-out loss at each.

    Attributes:
        start: the weights of each separator at the best, or near them.
    """

    omegas: np.ndarray
    losses: np.ndarray
    start: list[Array | None]

    @property
    def best(self) -> float:
        return float(self.omegas[self.losses.argmin()])


class Range(NamedTuple):
    """Where the path runs, for a regularizer that `is_sparse` or for a ridge.

    Attributes:
        top: its largest ω, at which every weight is 0 or nearly so.
        released: below this ω, no column is kept at 0 by its scale alone, so a rise in the held-out
            loss may end the path.
        least: below this ω, a plateau may end it too.
    """

    top: float
    released: float
    least: float
    is_sparse: bool

    @classmethod
    def of(
        cls,
        regularizer: Callable[[float], Regularizer],
        width: int,
        null_gradients: Callable[[], list[np.ndarray]],
        sizes: np.ndarray,
        total: float,
        num_rows: float,
    ) -> Self:
        """From the loss's gradients at the empty model, and the sizes of the penalised columns."""
        low, high = (sizes[sizes > 0].min(), sizes.max()) if sizes.any() else (1.0, 1.0)
        mean_weight = total / num_rows  # Scaling every weight scales the best ω alike.
        unit = regularizer(1.0).bind(width, np.float64)
        rest = unit.split(np.ones(width))[1]  # type: ignore[arg-type]
        if rest is not None and (top := max(_emptying(rest, g) for g in null_gradients())):
            # The path reaches well below the gradient that pure noise would give the smallest
            # column.
            return cls(top, top * low / high, mean_weight * num_rows**0.5 * low / 16, True)
        # The best ridge does not grow with the rows. This range holds scikit-learn's default.
        top = mean_weight * min(num_rows / 16, 16)
        return cls(top * high**2, top * low**2, mean_weight * low**2 / 4, False)


def _emptying(norm: Regularizer, gradient: np.ndarray) -> float:
    """A gradient's dual norm, found as the least ω whose prox takes it to 0; 0 if there is none."""
    held = np.ones(len(gradient), bool)
    held[norm.unpenalized_indices(len(gradient))] = False
    size = np.abs(gradient[held]).max()
    low, high = -8.0, 24.0  # In powers of two, about the largest entry.
    for _ in range(12):
        middle = (low + high) / 2
        shrunk = np.asarray(norm.prox(gradient / (size or 1), 2**middle))[held]
        low, high = (middle, high) if np.abs(shrunk).max() > 1e-6 else (low, middle)
    return float(size * 2**high) if high < 24 else 0.0


def choose_omega(
    source: Source,
    solve: Solve,
    positives: Sequence[int | None],
    regularizer: Callable[[float], Regularizer],
    span: Range,
    leaves_one_out: bool,
) -> Path:
    """The path on a source's rows, with the weights of each separator."""
    folds = [None] if leaves_one_out else [Fold(number, False) for number in range(NUM_FOLDS)]

    def held_out_loss(part: tuple[int | None, Fold | None], omega: float, theta: Array) -> Array:
        positive, fold = part
        if fold is None:
            return _leave_one_out_loss(source, positive, theta, regularizer(omega))
        return source.data_fit(positive, fold._replace(held_out=True)).loss_only(theta)

    parts = [(positive, fold) for positive in positives for fold in folds]
    total = source.class_totals.sum()
    path = walk_path(parts, lambda part, *at: solve(*part, *at), held_out_loss, span, total)
    return path._replace(start=path.start[:: len(folds)])


def walk_path(
    parts: Sequence[P],
    solve: Callable[[P, float, Array | None], Solution],
    held_out_loss: Callable[[P, float, Array], Array | float],
    span: Range,
    total: float,
) -> Path:
    """Walks down from a strong ω until the held-out loss has stopped falling, or up if it must.

    At each ω, every part is fitted and judged. Their losses are added, and divided by `total`.
    """
    top, released, least, is_sparse = span
    ratio = 2.0 if is_sparse else 4.0
    tried: dict[int, tuple[float, list[Array | None]]] = {}

    def visit(step: int, neighbour: int) -> None:
        omega, thetas, loss = top / ratio**step, [], 0.0
        for number, part in enumerate(parts):
            run = solve(part, omega, tried[neighbour][1][number] if tried else None)
            thetas.append(run.theta if np.isfinite(run.theta).all() else None)
            loss += float(held_out_loss(part, omega, run.theta)) if run.converged else math.inf
        tried[step] = (loss / total, thetas)

    def has_stopped(steps: list[int], share: float) -> bool:
        """Whether the last two losses are both above the best before them, times 1 + share."""
        losses = [tried[step][0] for step in steps]
        return len(losses) > 2 and min(losses[-2:]) >= min(losses[:-2]) * (1 + share)

    for step in range(_MOST_VALUES + int(math.log(top / released, ratio))):
        visit(step, step - 1)
        share = -_BETTER if top / ratio**step <= least else _FAR_WORSE
        if top / ratio**step <= released and has_stopped(sorted(tried), share):
            break
    while min(tried, key=lambda step: (tried[step][0], -step)) == min(tried) > -_MOST_VALUES // 2:
        visit(min(tried) - 1, min(tried))
        if tried[min(tried)][0] >= tried[min(tried) + 1][0] * (1 - _BETTER):
            break
    steps = sorted(tried)
    losses = np.array([tried[step][0] for step in steps])
    return Path(top / ratio ** np.array(steps), losses, tried[steps[losses.argmin()]][1])


def _leave_one_out_loss(
    source: Source, positive: int | None, theta: Array, regularizer: Regularizer
) -> Array:
    fit, width = source.leave_one_out_fit(positive), len(theta)
    point, ones = fit.at(theta), xp.ones(width, theta.dtype)
    penalty = Penalty.of(regularizer.bind(width, theta.dtype), ones)
    hessian = penalty.added_to(fit.derivatives(point, ones[0], xp.int32(0)).hessian)
    # Leaving an example out does not move a weight that a norm holds at 0.
    has_kink = np.full(width, penalty.rest is not None)
    has_kink[regularizer.unpenalized_indices(width)] = False
    moves = (theta != 0) | ~has_kink
    moves &= np.diagonal(hessian) > 0
    root = np.zeros((width, max(int(moves.sum()), 1)), theta.dtype)
    if moves.any():
        factor = Factor.of(hessian[np.ix_(moves, moves)], xp.zeros(moves.sum(), theta.dtype))
        root[moves] = factor.whitening().T
    return fit.leave_one_out_loss(point, root, has_kink.astype(theta.dtype))  # type: ignore[arg-type]
