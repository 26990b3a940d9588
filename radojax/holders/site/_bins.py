"""Coarsening values, so that no bin of a histogram is a small cell."""

import numpy as np
from numpy.typing import ArrayLike


def coarsened(
    values: np.ndarray, weights: np.ndarray, size: int, cuts: ArrayLike = ()
) -> np.ndarray:
    """Each value as the mean of a run of neighbours that counts as `size` rows or more.

    A run crosses one of the `cuts` only if there are too few rows between two of them.
    """
    if size == 1 or not len(values):
        return values
    order, result = np.argsort(values), np.empty(len(values))
    values, weights = values[order], weights[order] / weights.max()
    parts = np.searchsorted(cuts, values)
    blocks = _runs(np.bincount(parts, weights), np.bincount(parts, weights**2), size)[parts]
    for block in np.unique(blocks):
        x, w = values[blocks == block], weights[blocks == block]
        runs = _runs(w, w * w, size)
        result[order[blocks == block]] = (np.bincount(runs, x * w) / np.bincount(runs, w))[runs]
    return result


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
