"""The means and spreads of columns, on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from radojax._backend import HostMatrix, SparseMatrix
from radojax._data._host import over_blocks
from radojax._data._sparse import canonical, is_sparse


class ColumnSummary(NamedTuple):
    """The rows' total weight, and each column's mean and centred sum of squares, in float64."""

    total_weight: float
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def merged(cls, parts: Sequence["ColumnSummary"]) -> "ColumnSummary":
        """The summary of all the parts' rows (Chan, Golub and LeVeque)."""
        weights = np.array([part.total_weight for part in parts])
        # Means are taken relative to the first part's, so that a constant column keeps a scatter of
        # exactly 0.
        gaps = np.array([part.mean - parts[0].mean for part in parts])
        move = weights @ gaps / weights.sum()
        scatter = sum(part.scatter for part in parts) + weights @ (gaps - move) ** 2
        return cls(weights.sum(), parts[0].mean + move, scatter)

    def times(self, factor: float) -> "ColumnSummary":
        """The summary if every row's weight were multiplied by a factor."""
        return ColumnSummary(factor * self.total_weight, self.mean, factor * self.scatter)

    @property
    def spread(self) -> np.ndarray:
        """The standard deviations; 0 for a column that varies by no more than its rounding."""
        spread = np.sqrt(self.scatter / self.total_weight)
        return np.where(spread > 4 * np.finfo(float).eps * np.abs(self.mean), spread, 0)


def summarize_columns(X: HostMatrix, weights: np.ndarray | None) -> ColumnSummary:
    """The summary of a NumPy array or a SciPy sparse matrix."""
    weights = np.ones(X.shape[0]) if weights is None else np.asarray(weights, np.float64)
    if is_sparse(X):
        return _summarize_sparse(X, weights)

    def summarize(block: slice) -> ColumnSummary | None:
        if not (total := weights[block].sum()):
            return None
        # Differences from one of the rows do not cancel, however large the mean is.
        origin = X[block][weights[block].argmax()].astype(np.float64)
        rows = X[block] - origin
        move = weights[block] @ rows / total
        rows -= move
        return ColumnSummary(total, origin + move, weights[block] @ np.square(rows, rows))

    return ColumnSummary.merged([part for part in over_blocks(summarize, X) if part is not None])


def _summarize_sparse(X: SparseMatrix, weights: np.ndarray) -> ColumnSummary:
    X, total = canonical(X), weights.sum()
    entry_weights = np.repeat(weights, np.diff(X.indptr))

    def by_column(values: np.ndarray) -> np.ndarray:
        return np.bincount(X.indices, values, X.shape[1])

    mean, stored = weights @ X / total, by_column(entry_weights)
    deviations = X.data - mean[X.indices]
    # Each implicit zero deviates from the mean by −mean. In a fully stored column their total
    # weight would be a rounding error, so it is set to 0.
    missing = np.where(stored < total * (1 - 1e-12), total - stored, 0)
    drift = (by_column(entry_weights * deviations) - missing * mean) / total
    scatter = by_column(entry_weights * deviations**2) + missing * mean**2 - total * drift**2
    return ColumnSummary(total, mean + drift, np.maximum(scatter, 0))
