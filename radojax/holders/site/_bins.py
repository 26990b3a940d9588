"""Coarsening values, so that no bin of a histogram is a small cell."""

import numpy as np
from numpy.typing import ArrayLike


def coarsened(
    values: np.ndarray, weights: np.ndarray, size: int, cuts: ArrayLike = ()
) -> np.ndarray:
    """(3, m): each value as the mean of its run of neighbours, with a lower and upper bound.

    A run counts as `size` rows or more, and crosses one of the `cuts` only if there are too few
    rows between two of them. The bounds are the means of the runs on either side, unless a run
    holds one value only.
    """
    if size == 1 or not len(values):
        return np.stack([values] * 3)
    order = np.argsort(values)
    values, weights = values[order], weights[order] / weights.max()
    parts = np.searchsorted(cuts, values)
    blocks = _runs(np.bincount(parts, weights), np.bincount(parts, weights**2), size)[parts]
    within = [_runs(w, w * w, size) for w in np.split(weights, np.flatnonzero(np.diff(blocks)) + 1)]
    is_first = np.concatenate([np.diff(own, prepend=-1) > 0 for own in within])
    runs, first, last = np.cumsum(is_first) - 1, values[is_first], values[np.roll(is_first, -1)]
    means = (np.bincount(runs, values * weights) / np.bincount(runs, weights)).clip(first, last)
    beside = np.stack([means, np.append(-np.inf, means[:-1]), np.append(means[1:], np.inf)])
    return np.where(first == last, means, beside)[:, runs[np.argsort(order)]]


def _runs(totals: np.ndarray, squares: np.ndarray, size: int) -> np.ndarray:
    """Numbers consecutive runs of parts that each count as `size` rows, from their Σ w and Σ w²."""

    def is_enough(total: float, square: float) -> bool:
        return total > 0 and total * total * (1 + 1e-10) >= size * square

    starts, total, square = [0], 0.0, 0.0
    for part, (a, b) in enumerate(zip(totals.tolist(), squares.tolist(), strict=True)):
        if is_enough(total := total + a, square := square + b):
            starts.append(part + 1)
            total = square = 0.0
    while len(starts) > 1 and not is_enough(*(v[starts[-1] :].sum() for v in (totals, squares))):
        starts.pop()
    return np.searchsorted(starts, np.arange(len(totals)), "right") - 1
