"""Standardising columns on the host, from summaries that merge exactly across holders."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from radojax._data._sparse import canonical, is_sparse
from radojax._ground import aligned_empty

_BLOCK = 2**16  # Numbers in a block of rows that stays in the cache.


class ColumnSummary(NamedTuple):
    """The rows' total weight, and each column's mean and centred sum of squares, in float64."""

    total_weight: float
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def merged(cls, parts: Sequence["ColumnSummary"]) -> "ColumnSummary":
        """The summary of all the parts' rows (Chan, Golub and LeVeque)."""
        weights = np.array([part.total_weight for part in parts])
        # Measured from the first part, a column that is constant everywhere stays exactly so.
        gaps = np.array([part.mean - parts[0].mean for part in parts])
        move = weights @ gaps / weights.sum()
        scatter = sum(part.scatter for part in parts) + weights @ (gaps - move) ** 2
        return cls(weights.sum(), parts[0].mean + move, scatter)

    @property
    def spread(self) -> np.ndarray:
        """The standard deviations; 0 for a column that varies by no more than its rounding."""
        spread = np.sqrt(self.scatter / self.total_weight)
        return np.where(spread > 4 * np.finfo(float).eps * np.abs(self.mean), spread, 0)


def summarize_columns(X: Any, weights: np.ndarray | None) -> ColumnSummary:
    """The summary of a NumPy array or a SciPy sparse matrix."""
    weights = np.ones(X.shape[0]) if weights is None else np.asarray(weights, np.float64)
    if is_sparse(X):
        return _summarize_sparse(X, weights)
    parts = []
    for block in _blocks(X):
        if total := weights[block].sum():
            # Differences from one of the rows do not cancel, however large the mean is.
            origin = X[block][weights[block].argmax()].astype(np.float64)
            rows = X[block] - origin
            move = weights[block] @ rows / total
            rows -= move
            parts.append(
                ColumnSummary(total, origin + move, weights[block] @ np.square(rows, rows))
            )
    return ColumnSummary.merged(parts)


def _summarize_sparse(X: Any, weights: np.ndarray) -> ColumnSummary:
    X, total = canonical(X), weights.sum()
    entry_weights = np.repeat(weights, np.diff(X.indptr))

    def by_column(values: np.ndarray) -> np.ndarray:
        return np.bincount(X.indices, values, X.shape[1])

    mean, stored = weights @ X / total, by_column(entry_weights)
    deviations = X.data - mean[X.indices]
    # The zeros that are not stored lie `mean` away. In a full column their weight is rounding.
    missing = np.where(stored < total * (1 - 1e-12), total - stored, 0)
    drift = (by_column(entry_weights * deviations) - missing * mean) / total
    scatter = by_column(entry_weights * deviations**2) + missing * mean**2 - total * drift**2
    return ColumnSummary(total, mean + drift, np.maximum(scatter, 0))


def _blocks(X: np.ndarray) -> Iterator[slice]:
    size = max(_BLOCK // X.shape[1], 64)
    return (slice(start, min(start + size, len(X))) for start in range(0, len(X), size))


class Scaling(NamedTuple):
    """Maps x to (x − center)·factors, followed by a 1 if there is an intercept."""

    center: np.ndarray
    factors: np.ndarray
    intercept: bool

    @classmethod
    def identity(cls, num_features: int, intercept: bool) -> "Scaling":
        """Changes no feature."""
        return cls(np.zeros(num_features), np.ones(num_features), intercept)

    @classmethod
    def fitted(
        cls, summary: ColumnSummary, *, standardize: bool, intercept: bool, sparse: bool
    ) -> "Scaling":
        """The scaling that an estimator uses. Centring never changes the model, only its rounding.

        It needs an intercept to absorb the mean, and would fill a sparse matrix.
        """
        spread = summary.spread
        center = summary.mean * (intercept and not sparse)
        factors = 1 / np.where((spread > 0) & standardize, spread, 1)
        # Beside an intercept, a constant column says nothing.
        return cls(center, np.where((spread == 0) & intercept, 0, factors), intercept)

    @property
    def width(self) -> int:
        """The number of scaled columns."""
        return len(self.factors) + self.intercept

    def apply(self, X: Any, num_rows: int | None = None) -> Any:
        """The scaled rows in X's own dtype, followed by rows of zeros up to `num_rows`."""
        m, d = X.shape
        num_rows, factors = num_rows or m, self.factors
        if is_sparse(X):
            import scipy.sparse

            X = canonical(X)
            values = (X.data * factors[X.indices]).astype(X.dtype, copy=False)
            scaled = scipy.sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)
            if self.intercept:
                ones = scipy.sparse.csr_array(np.ones((m, 1), X.dtype))
                scaled = scipy.sparse.hstack([scaled, ones], format="csr")
            scaled.resize(num_rows, scaled.shape[1])
            return scaled
        rows = aligned_empty((num_rows, d + self.intercept), X.dtype)
        # The center is the one thing that float32 cannot hold: what it rounds off is put back.
        center = self.center.astype(X.dtype)
        factors, rest = (v.astype(X.dtype) for v in (factors, (self.center - center) * factors))
        for block in _blocks(X):
            scaled = X[block] - center
            scaled *= factors
            np.subtract(scaled, rest, out=rows[block, :d])
        rows[:m, d:], rows[m:] = 1, 0
        return rows

    def matrix(self) -> np.ndarray:
        """The A with which weights on scaled rows become A·θ: coefficients, then the intercept."""
        return np.column_stack(self.to_user(np.eye(self.width))).T

    def to_user(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and the intercept on raw rows, from (..., width) weights."""
        coef = theta[..., : len(self.factors)] * self.factors
        return coef, theta[..., len(self.factors) :].sum(-1) - coef @ self.center

    def from_user(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """The inverse of `to_user`."""
        theta = coef / np.where(self.factors == 0, np.inf, self.factors)
        bias = (intercept + coef @ self.center)[..., None]
        return np.concatenate([theta, bias], -1) if self.intercept else theta
