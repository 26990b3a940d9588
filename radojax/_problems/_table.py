"""The training data as the estimators hand it to the functions: weighted, scaled and padded."""

from typing import NamedTuple

import numpy as np

from radojax._backend import Backend, HostMatrix
from radojax._data import ColumnSummary, canonical, is_sparse, padded_length
from radojax._problems._scaling import Scaling


class Table(NamedTuple):
    """An estimator's raw rows of positive weight, with their class numbers and their scaling.

    The weights are the sample weights times the `class_weights`, of which each class has one.
    """

    X: HostMatrix
    labels: np.ndarray
    weights: np.ndarray
    class_weights: np.ndarray
    columns: ColumnSummary
    scaling: Scaling
    backend: Backend

    @property
    def positives(self) -> tuple[int, ...]:
        """The classes that get a separator against the rest."""
        count = int(self.labels.max()) + 1
        return (1,) if count == 2 else tuple(range(count))

    def padded(self) -> tuple[HostMatrix, np.ndarray, np.ndarray]:
        """The scaled rows, labels and weights; padded on JAX, so that folds share a compilation."""
        m = len(self.labels)
        with self.backend.activated():
            extra = padded_length(m) - m
        labels, weights = (np.pad(values, (0, extra)) for values in (self.labels, self.weights))
        return self.scaling.apply(self.X, m + extra), labels, weights

    def merged(self) -> "Table":
        """Each distinct example once, with its copies' total weight, in an order set by its values.

        A random fit of this depends neither on the order of the rows, nor on whether a weight of k
        was given as k copies.
        """
        keys = _row_hashes(self.X) + self.labels.astype(np.uint64)
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(groups, self.weights)
        return self._replace(X=self.X[firsts], labels=self.labels[firsts], weights=weights)


def _row_hashes(X: HostMatrix) -> np.ndarray:
    """64 bits for each row, to which zeros add nothing, so that sparse and dense rows agree."""
    # A fixed odd multiplier for each column.
    columns = np.asarray(np.random.default_rng(0).bit_generator.random_raw(X.shape[1])) | np.uint64(
        1
    )

    def mixed(values: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 turns −0 into 0.
        for _ in range(2):
            bits = (bits ^ (bits >> np.uint64(32))) * multipliers
        return bits

    if is_sparse(X):
        rows = canonical(X)
        sums = np.cumsum(np.append(np.uint64(0), mixed(rows.data, columns[rows.indices])))
        return np.diff(sums[rows.indptr])
    blocks = np.array_split(X, max(X.size // 2**16, 1))
    return np.concatenate([mixed(block, columns).sum(1) for block in blocks])
